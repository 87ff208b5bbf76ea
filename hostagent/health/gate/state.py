"""What the gate knows between its runs, and what the user has asked of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hostagent.base.word import Word

from ..finding import Finding, reason_of
from ..holds import MEASURING_FOR, PLACED, Hold, HoldKind
from ..ladder import Impact, Rung
from ..verdict import Health
from .episode import Episode, News, Notification

FLAPPING = Finding(
    "flapping",
    "fail",
    "it has gone out and come back more often within a day than `max_returns` allows",
    "Find the cause, then run `hostagent resume`.",
)


class Phase(Word):
    UNCHECKED = "unchecked"
    IN_SERVICE = "in_service"
    # Unfit, and still working because too much of its fleet is out.
    WAITING = "waiting"
    DRAINING = "draining"
    DRAINED = "drained"
    MEASURING = "measuring"
    REPAIRING = "repairing"
    VERIFYING = "verifying"
    QUARANTINED = "quarantined"


class Stage(Word):
    """Of a repair."""

    WAITING = "waiting"
    DRAINING = "draining"
    RUNNING = "running"
    VERIFYING = "verifying"


@dataclass
class Repair:
    remedy: str
    impact: Impact
    troubles: list[Finding]
    stage: Stage = Stage.WAITING
    # Whether what is no job has left the node. None until it has been asked to.
    is_vacated: bool | None = None


@dataclass
class Attempt:
    remedy: str
    impact: Impact
    codes: list[str]
    at: float
    error: str = ""


class Limit(Word):
    MAX_DRAINED = "max_drained"
    MAX_OUT = "max_out"


@dataclass
class Slot:
    """A place under one of the fleet's limits. It is noted before it is asked for, since the answer can be lost."""

    is_held: bool = False
    # Since the last check.
    is_answered: bool = False
    refusal: str = ""
    is_store_down: bool = False


@dataclass(frozen=True)
class Policy:
    # Without a `health` step, only the placed holds count.
    has_gate: bool
    ignored: frozenset[str]
    max_returns: int
    # After this long, a measurement that keeps the host out is made again.
    seconds_between_runs: float
    # The remedies that are switched on and may cure a finding, mildest first.
    ladder: Callable[[Finding], Sequence[Rung]] = lambda _: ()
    has_store: bool = False
    can_probe_gpus: bool = False
    # How long a fault must last before the host goes down for it.
    seconds_to_last: float = 0


@dataclass
class State:
    machine: str = ""
    boot: str = ""
    # The reason of each hold that was placed from outside.
    placed: dict[HoldKind, str] = field(default_factory=dict)
    # A fault stays here until its check is seen to pass.
    faults: list[Finding] = field(default_factory=list)
    # Warnings that a remedy may cure, such as a disk that is filling. They hold the workers only for that.
    chores: list[Finding] = field(default_factory=list)
    # The GPU faults that a remedy was tried on. They stand until the probes pass.
    unproven: list[Finding] = field(default_factory=list)
    # The faults that stand only because their checks cannot tell, and the checks that this machine has ever passed.
    in_doubt: list[str] = field(default_factory=list)
    has_passed: list[str] = field(default_factory=list)
    # When a fault took the working host out, and whether the faults of today are to count once they do.
    drains: list[float] = field(default_factory=list)
    is_drain_uncounted: bool = False
    is_quarantined: bool = False
    # What was tried, if it was the remedies that ran out.
    account: str = ""
    repair: Repair | None = None
    # Every recent reboot, and the other remedies that have not helped yet.
    attempts: list[Attempt] = field(default_factory=list)
    # Why the next remedy cannot be tried.
    obstacle: str = ""
    slots: dict[Limit, Slot] = field(default_factory=dict)
    # Its faults wait for a slot.
    is_waiting: bool = False
    # Oldest first.
    episodes: list[Episode] = field(default_factory=list)
    # What has been told of today's trouble, and what is yet to be sent.
    told: list[News] = field(default_factory=list)
    outbox: list[Notification] = field(default_factory=list)
    # For the metrics and the store: how often each remedy has run, and the phase at the last decision.
    tally: dict[str, int] = field(default_factory=dict)
    phase: Phase = Phase.UNCHECKED
    # The reason that each worker was given. Some cannot keep one themselves.
    drained: dict[str, str] = field(default_factory=dict)
    # The workers that have just taken a place in their cluster's budget, as others may have in that moment.
    claiming: list[str] = field(default_factory=list)
    # The units that wait to measure an idle host, and since when.
    due: dict[str, str] = field(default_factory=dict)
    # For the checks and for `status`: the last verdict, and the most that the host has had of each part.
    last_check: Health | None = None
    most: dict[str, int] = field(default_factory=dict)

    # The rest is of this boot only.
    is_checked: bool = False
    # How many times in a row each check has given no answer.
    timeouts: dict[str, int] = field(default_factory=dict)
    wrong_data: list[Finding] = field(default_factory=list)
    # The uptime since which each fault has stood.
    failing_since: dict[str, float] = field(default_factory=dict)
    # The due unit for which the workers are being drained, and the one that has the host to itself.
    making_room: str | None = None
    measuring: str | None = None
    # For each unit: its newest result when the gate last asked for a run, and when that was.
    asked: dict[str, tuple[str, float]] = field(default_factory=dict)
    # What each check keeps.
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def all_faults(self) -> list[Finding]:
        if not self.is_quarantined:
            return self.faults
        if self.account:
            return [*self.faults, replace(FLAPPING, name="repair", code="repair", detail=self.account)]
        return [*self.faults, FLAPPING]

    @property
    def troubles(self) -> list[Finding]:
        return [*self.faults, *self.chores]

    @property
    def stage(self) -> Stage | None:
        return self.repair.stage if self.repair else None

    @property
    def open_episode(self) -> Episode | None:
        return self.episodes[-1] if self.episodes and not self.episodes[-1].ended else None

    def has_slot(self, limit: Limit) -> bool:
        return limit in self.slots and self.slots[limit].is_held

    @property
    def holds(self) -> list[Hold]:
        """A fault is first, since the start of a reason says what a Slurm node is out for."""
        holds = []
        if self.all_faults and not self.is_waiting:
            holds.append(Hold(HoldKind.FAULT, reason_of(self.all_faults)))
        if self.repair and self.stage in (Stage.DRAINING, Stage.RUNNING):
            why = "" if holds else f"{reason_of(self.repair.troubles)}; "
            holds.append(Hold(HoldKind.REPAIR, f"{why}repairing with {self.repair.remedy}"))
        holds += [Hold(kind, self.placed[kind]) for kind in PLACED if kind in self.placed]
        if unit := self.measuring or self.making_room:
            holds.append(Hold(HoldKind.BENCHMARK, MEASURING_FOR + unit))
        return holds

    def carried_over(self, machine: str, boot: str) -> "State":
        """A clone of the disk starts clean."""
        if self.machine not in ("", machine):
            return State(machine, boot)
        if self.boot == boot:
            return replace(self, machine=machine)
        of_this_boot: dict[str, Any] = {"timeouts": {}, "wrong_data": [], "failing_since": {}}
        of_this_boot |= {"asked": {}, "memory": {}}
        of_this_boot |= {"is_checked": False, "making_room": None, "measuring": None, "phase": Phase.UNCHECKED}
        if self.repair and self.stage is Stage.RUNNING:
            of_this_boot["repair"] = replace(self.repair, stage=Stage.VERIFYING)
        return replace(self, machine=machine, boot=boot, **of_this_boot)
