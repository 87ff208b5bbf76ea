"""Look at the host, and change nothing."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from hostagent.base.paths import LAST_GOOD, STATE, TRIAL_PAUSED
from hostagent.base.sysfs import read_line
from hostagent.system import units
from hostagent.system.lock import is_locked

from .. import conditions
from ..settings import Settings, damaged_files
from ..workers import WORKERS, Worker, Workers, _marks, kubernetes
from ..workers._unit import UnitWorker
from .budget import budget_of, has_store
from .observation import Observation, SeenWorker, WorkerState
from .state import State


class Observer:
    def __init__(self, settings: Settings | None) -> None:
        self.settings, self.workers, self.has_store = settings, Workers(), bool(settings) and has_store()
        self._named = (settings and settings.gate) or []
        self.missing = [name for name in self._named if not any(it.is_called(name) for it in self.workers.all)]
        # One that is no kind of worker may be a slip, for a worker that is here.
        self._slips = [name for name in self.missing if name not in WORKERS.names()]
        self.gated = [worker for worker in self.workers.all if settings and self._is_gated(worker, settings)]
        self.awaited = [worker for worker in (settings.awaited if settings else ()) if worker not in self.gated]
        self.daemons = [worker for worker in self.gated + self.awaited if _is_daemon(worker)]

    def observe(self, state: State, own_units: Collection[str] = (), *, is_unfit: bool = False) -> Observation:
        """What costs a question to a runner or to the cluster is asked only where the answer could count."""
        seen: dict[str, SeenWorker] = {}
        is_unfit = is_unfit or bool(state.all_faults or state.chores)

        def see(worker: Worker) -> None:
            seen[worker.name] = self._see(worker, state, bool(own_units or state.troubles), is_unfit)

        self.workers.where(see)
        for name in self.workers.errors:
            is_gated = any(worker.name == name for worker in self.gated)
            is_daemon = any(worker.name == name for worker in self.daemons)
            seen[name] = SeenWorker(name, WorkerState.UNKNOWN, is_gated, is_daemon=is_daemon)
        gpu_processes = state.last_check.found.get("gpu_processes", {}) if state.last_check else {}
        has_refused_daemon = any(_marks.path(daemon.unit).exists() for daemon in self.daemons)
        return Observation(
            now=time.time(),
            uptime=time.monotonic(),
            workers=tuple(seen.values()),
            unknown_workers=tuple(self._unknown_workers()) if is_unfit else (),
            is_gate_open=conditions.MAY_WORK.exists(),
            closed_for=read_line(conditions.REASON),
            daemons_wait=has_refused_daemon or not conditions.CHECKED.exists(),
            awaits_a_daemon=bool(self.awaited),
            is_provisioning=is_locked(STATE),
            is_on_trial=LAST_GOOD.exists() and not TRIAL_PAUSED.exists(),
            gpus_in_use=any(gpu_processes.values()),
            units_under_way=frozenset(filter(_is_under_way, own_units)),
            missing_units=frozenset(unit for unit in own_units if not (conditions.UNITS / unit).exists()),
        )

    def _is_gated(self, worker: Worker, settings: Settings) -> bool:
        if settings.gates(worker) or (self._slips and Settings().gates(worker)):
            return True
        # Its unit's drop-in still says so when a damaged file has lost its name, or the settings.
        return bool(damaged_files()) and conditions.is_gated(worker.unit)

    def _unknown_workers(self) -> Iterator[str]:
        yield from self._slips
        if kubernetes.NAME not in self._named and kubernetes.running_kubelet():
            yield kubernetes.NAME

    def _see(self, worker: Worker, state: State, wants_it_idle: bool, is_unfit: bool) -> SeenWorker:
        is_gated, is_daemon = worker in self.gated, _is_daemon(worker)
        seen = SeenWorker(worker.name, WorkerState(worker.state()), is_gated, isinstance(worker, UnitWorker), is_daemon)
        if wants_it_idle or seen.state is not WorkerState.RUNNING:
            busy = worker.busy()
            seen = replace(seen, busy=None if busy is None else bool(busy))
        if seen.state is WorkerState.DRAINED:
            keeps_reasons = type(worker).reason is not Worker.reason
            reason = worker.reason() if keeps_reasons else state.drained.get(worker.name)
            seen = replace(seen, reason=reason, keeps_its_drain=worker.keeps_its_drain())
        if is_unfit and (is_daemon or seen.state is WorkerState.STOPPED):
            seen = replace(seen, has_died=worker.needs_restart())
        if self.settings and is_gated and is_unfit and not self.has_store:
            seen = replace(seen, budget=budget_of(worker, self.settings.max_drained))
        return seen


def _is_daemon(worker: Worker) -> bool:
    return bool(worker.unit) and not isinstance(worker, UnitWorker)


def _is_under_way(unit: str) -> bool:
    live = units.show(unit, "ActiveState,Job")
    return bool(live["Job"]) or not units.is_down(live)
