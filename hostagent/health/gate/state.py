"""What the gate knows between its runs, and what the user has asked of it."""

from dataclasses import dataclass, field, replace
from typing import Any

from hostagent.base.word import Word

from ..finding import Finding, reason_of
from ..holds import MEASURING_FOR, PLACED, Hold, HoldKind
from ..verdict import Health

FLAPPING = Finding(
    "flapping",
    "fail",
    "it has gone out and come back more often within a day than `max_returns` allows",
    "Find the cause, then run `hostagent resume`.",
)


class Phase(Word):
    UNCHECKED = "unchecked"
    IN_SERVICE = "in_service"
    # Unfit, and still working because too much of its cluster is out.
    WAITING = "waiting"
    DRAINING = "draining"
    DRAINED = "drained"
    MEASURING = "measuring"
    QUARANTINED = "quarantined"


@dataclass(frozen=True)
class Policy:
    # Without a `health` step, only the placed holds count.
    has_gate: bool
    ignored: frozenset[str]
    max_returns: int
    # After this long, a measurement that keeps the host out is made again.
    seconds_between_runs: float


@dataclass
class State:
    machine: str = ""
    boot: str = ""
    # The reason of each hold that was placed from outside.
    placed: dict[HoldKind, str] = field(default_factory=dict)
    # A fault stays here until its check is seen to pass.
    faults: list[Finding] = field(default_factory=list)
    # When a fault took the working host out, and whether the faults of today are to count once they do.
    episodes: list[float] = field(default_factory=list)
    is_episode_uncounted: bool = False
    is_quarantined: bool = False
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
    # The due unit for which the workers are being drained, and the one that has the host to itself.
    making_room: str | None = None
    measuring: str | None = None
    # For each unit: its newest result when the gate last asked for a run, and when that was.
    asked: dict[str, tuple[str, float]] = field(default_factory=dict)
    # What each check keeps.
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def all_faults(self) -> list[Finding]:
        return [*self.faults, FLAPPING] if self.is_quarantined else self.faults

    @property
    def holds(self) -> list[Hold]:
        """A fault is first, since the start of a reason says what a Slurm node is out for."""
        holds = []
        if self.all_faults:
            holds.append(Hold(HoldKind.FAULT, reason_of(self.all_faults)))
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
        of_this_boot: dict[str, Any] = {"timeouts": {}, "wrong_data": [], "asked": {}, "memory": {}}
        of_this_boot |= {"is_checked": False, "making_room": None, "measuring": None}
        return replace(self, machine=machine, boot=boot, **of_this_boot)
