"""The gate at work: observe, decide, save, apply. A run that is killed leaves nothing that the next does not finish."""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from hostagent.base.paths import RUN
from hostagent.bench import service_run
from hostagent.system import commands
from hostagent.system.files import Files
from hostagent.system.lock import lock_file

from .. import conditions, holds, news
from ..holds import HoldKind
from ..remedies import ladder_of
from ..settings import FULL_UNIT, Settings
from ..workers import Worker, _marks
from . import budget, migration, record, repairs
from .decide import decide
from .effects import AdmitDaemons, CloseGate, DrainWorker, Effect, FreeSlot, OpenGate, ResumeWorker, StartUnit, TakeSlot
from .events import Checked, Event, HoldPlaced, MeasurementAsked, RemedyAsked, TimePassed
from .observation import Observation
from .observe import Observer
from .state import Policy, State

log = logging.getLogger(__name__)
_CHECKS_BETWEEN_RUNS = 15
_SECONDS_TO_FALL_IDLE, _SECONDS_TO_LAST = 10, 15
# An effect can make room for another: a drain lets a daemon start, or shows that the budget is spent.
_MOST_STEPS = 8


@contextmanager
def open_gate() -> Iterator["Gate"]:
    """One at a time. A host with no `health` step has one too, for the holds that are placed on it."""
    with lock_file(RUN / "gate.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if record.is_damaged():
            record.keep_aside()
        gate = Gate(Settings.installed(), record.load())
        if migration.is_due():
            gate.migrate()
        yield gate
        if gate.settings:
            news.pass_on(gate.state, has_store=gate.observer.has_store)


def policy_of(settings: Settings | None) -> Policy:
    asked = settings or Settings()
    return Policy(
        has_gate=bool(settings),
        ignored=frozenset(asked.ignore),
        max_returns=asked.max_returns,
        seconds_between_runs=_CHECKS_BETWEEN_RUNS * asked.interval,
        seconds_to_last=min(asked.interval, _SECONDS_TO_LAST),
    )


def _what_is_observed(state: State) -> object:
    """When this changes, another look at the host may show more."""
    return state.placed, state.drained, {trouble.code for trouble in state.troubles}, state.stage


class Gate:
    def __init__(self, settings: Settings | None, state: State) -> None:
        self.settings, self.state, self.observer = settings, state, Observer(settings)
        self.workers = self.observer.workers
        self.resumed: list[Worker] = []
        self.policy = policy_of(settings)
        if settings:
            ladder, has_store = cache(partial(ladder_of, settings)), self.observer.has_store
            self.policy = replace(self.policy, ladder=ladder, has_store=has_store, can_probe_gpus=settings.measures)
        # The lock that keeps runs out is this process's own, so it says nothing of a run.
        self.holds_the_run_lock = False
        self._asking: str | None = None
        # Why systemd held each unit at the last step. It may have refused one just as that ended.
        self._why_held: dict[str, str | None] = {}

    def handle(self, event: Event) -> Observation:
        """Gives the host as it was last seen."""
        for _ in range(_MOST_STEPS):
            self.state.placed = holds.placed()  # a spot notice does not wait for the gate's lock
            self._update_marks()
            seen, before = self._observe(event), self.state
            self.state, effects = decide(self.state, event, seen, self.policy)
            self._save(before.placed)
            event = TimePassed()
            for effect in effects:
                if isinstance(effect, TakeSlot | FreeSlot):  # what follows it waits for the answer
                    event = budget.ask_the_store(effect, (self.settings or Settings()).max_drained)
                    break
                self._apply(effect)
            if not effects and _what_is_observed(self.state) == _what_is_observed(before):
                break
        return seen

    def wait_for_room(self) -> None:
        """A unit that has no job stops within moments, and the measurement can then start."""
        deadline = time.monotonic() + _SECONDS_TO_FALL_IDLE
        while self.state.making_room and time.monotonic() < deadline:
            time.sleep(0.2)
            self.handle(TimePassed())

    def make_room_for(self, unit: str) -> bool:
        """Whether `unit` has the host to itself now. If not, it is started when the host is idle."""
        self._asking = unit
        self.handle(MeasurementAsked(unit))
        self.wait_for_room()
        self._asking = None
        self.handle(TimePassed())
        return self.state.measuring == unit

    def migrate(self) -> None:
        self._update_marks()
        reason = migration.drain_by_hand(self.observer.observe(self.state))
        for unit in migration.units_to_leave_stopped():
            _marks.dismiss(unit)
        if reason and HoldKind.MANUAL not in self.state.placed:
            self.handle(HoldPlaced(HoldKind.MANUAL, reason))

    def _observe(self, event: Event) -> Observation:
        units, is_unfit = {*self.state.due, self.state.measuring, self._asking}, False
        if self.state.troubles or self.state.repair:
            units.add(repairs.UNIT)
        if isinstance(event, RemedyAsked):
            units |= {FULL_UNIT, service_run.UNIT}
        if isinstance(event, MeasurementAsked):
            units.add(event.unit)
        if isinstance(event, Checked):
            units |= {run.unit for run in event.wanted_runs}
            is_unfit = any(finding.is_a_chore or not finding.passes for finding in event.findings)
        seen = self.observer.observe(self.state, list(filter(None, units)), is_unfit=is_unfit)
        return replace(seen, asking=self._asking, is_provisioning=seen.is_provisioning and not self.holds_the_run_lock)

    def _update_marks(self) -> None:
        for unit in filter(None, (worker.unit for worker in self.workers.all + self.observer.awaited)):
            why_held = conditions.why_held(unit)
            _marks.update(unit, why_held or self._why_held.get(unit))
            self._why_held[unit] = why_held

    def _save(self, placed_before: dict[HoldKind, str]) -> None:
        record.save(self.state)
        for kind in holds.PLACED:
            reason = self.state.placed.get(kind)
            if reason and reason != placed_before.get(kind):
                holds.place(kind, reason)
            elif kind in placed_before and not reason:
                holds.lift(kind)

    def _apply(self, effect: Effect) -> None:
        match effect:
            case CloseGate():
                log.info("No worker may start: %s", effect.reason)
                Files().write(str(conditions.REASON), effect.reason)
                conditions.MAY_WORK.unlink(missing_ok=True)
            case OpenGate():
                conditions.MAY_WORK.touch()
            case DrainWorker(name, reason):
                log.info("Draining %s: %s", name, reason)
                self.workers.where(lambda worker: worker.drain(reason), self._named(name))
            case ResumeWorker(name):
                log.info("Resuming %s.", name)
                self.workers.where(lambda worker: worker.resume(), self._named(name))
                self.resumed += self._named(name)
            case AdmitDaemons():
                conditions.CHECKED.touch()
                for daemon in self.observer.daemons:
                    _marks.start_if_marked(daemon.unit)
            case StartUnit():  # if it cannot start, its hold ends at the next step
                log.info("Starting %s.", effect.unit)
                commands.run(["systemctl", "start", "--no-block", "--", effect.unit], check=False)

    def _named(self, name: str) -> list[Worker]:
        return [worker for worker in self.workers.all if worker.name == name]
