"""The host, as the gate sees it at one moment."""

from collections.abc import Collection
from dataclasses import dataclass

from hostagent.base.word import Word
from hostagent.system import stored


class WorkerState(Word):
    RUNNING = "running"
    # From the moment of the drain, even while it is busy.
    DRAINED = "drained"
    # Out for a reason that is not hostagent's.
    STOPPED = "stopped"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Budget:
    """Of a worker's cluster: how many may be out for faults."""

    counts_as_out: bool
    has_room: bool


@dataclass(frozen=True)
class SeenWorker:
    name: str
    state: WorkerState
    is_gated: bool
    # A unit is drained by stopping it. A daemon keeps running, and is drained from elsewhere.
    is_unit: bool = False
    is_daemon: bool = False
    # None if it cannot tell, or was not asked.
    busy: bool | None = None
    # None unless hostagent drained it.
    reason: str | None = None
    keeps_its_drain: bool = True
    budget: Budget | None = None
    # Its unit is down because it crashed, and not because somebody stopped it.
    has_died: bool = False


@dataclass(frozen=True)
class Observation:
    # The Unix time, and the seconds since the boot.
    now: float
    uptime: float
    workers: tuple[SeenWorker, ...] = ()
    # They may have jobs, and nothing can ask them.
    unknown_workers: tuple[str, ...] = ()
    is_gate_open: bool = False
    closed_for: str = ""
    daemons_wait: bool = False
    # A gated daemon is not set up yet, so nothing could drain it.
    awaits_a_daemon: bool = False
    is_provisioning: bool = False
    # A new bundle has yet to soak, and the host goes back if it is unfit.
    is_on_trial: bool = False
    gpus_in_use: bool = False
    # Of the units that measure or repair: those that are running, and those that are no longer installed.
    units_under_way: frozenset[str] = frozenset()
    missing_units: frozenset[str] = frozenset()
    # The unit that waits for this decision before it measures.
    asking: str | None = None

    @property
    def is_idle(self) -> bool:
        return all(worker.busy is False for worker in self.workers)

    def has_yet_to_resume(self, drained: Collection[str]) -> bool:
        """Whether a worker that hostagent drained is still out, or may be."""
        unknown = {worker.name for worker in self.workers if worker.state is WorkerState.UNKNOWN}
        return any(worker.reason is not None for worker in self.workers) or not unknown.isdisjoint(drained)

    @property
    def date(self) -> str:
        return stored.when(self.now)
