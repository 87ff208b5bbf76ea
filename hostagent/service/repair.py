"""The repair's own unit: it waits for the jobs, runs the remedy, and verifies it. The gate decides each step."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from hostagent.agent.engine.secrets.past_secrets import PastSecrets
from hostagent.base.errors import Failure, explain
from hostagent.base.paths import STATE
from hostagent.bench.measurement import measurements_in
from hostagent.health import holds
from hostagent.health.finding import reason_of
from hostagent.health.floors import judge
from hostagent.health.gate import record, repairs
from hostagent.health.gate.checking import check_and_act, forget_messages
from hostagent.health.gate.events import GpusProbed, RemedyAsked, RemedyEnded, TimePassed, Vacated
from hostagent.health.gate.gate import Gate, open_gate
from hostagent.health.gate.observe import Observer
from hostagent.health.gate.state import Repair, Stage
from hostagent.health.holds import HoldKind
from hostagent.health.ladder import Impact
from hostagent.health.remedies import remedy_named
from hostagent.health.settings import GPU_PROBES, Settings
from hostagent.health.workers import may_be_busy
from hostagent.store.fleet import Fleet
from hostagent.system.lock import run_lock

from .tell import tell

log = logging.getLogger(__name__)
_LONGEST_PAUSE, _SECONDS_TO_ASK_AGAIN = 5, 20
_SECONDS_FOR_PROBES = 600
_HOLDS = {
    Impact.REBOOT: (HoldKind.BOOT, "it reboots, to repair itself"),
    Impact.REPLACE: (HoldKind.ENDING, "it has asked for a new machine"),
}


def repair() -> None:
    """It goes up the ladder, until the host is well or nothing is left to try."""
    pause = 0.2
    while (settings := Settings.installed()) and not repairs.is_going_down(state := record.load()):
        if not state.repair or state.stage is Stage.WAITING:
            return
        if state.stage is Stage.RUNNING:
            with _run_lock(), open_gate() as gate:
                gate.handle(RemedyEnded("it was cut short"))
        elif state.stage is Stage.VERIFYING:
            _verify(settings)
        elif _has_jobs_to_wait_for(Observer(settings)):
            pause = min(pause * 1.2, _LONGEST_PAUSE)  # a thousand nodes may be asking one controller
            time.sleep(pause)
        elif not _try(settings):
            time.sleep(min(settings.interval, _SECONDS_TO_ASK_AGAIN))


def _run_lock() -> AbstractContextManager[object]:
    """No remedy runs beside a `provision`, or beside another."""
    return run_lock(STATE, "repair", log.info, lambda: False)


def _has_jobs_to_wait_for(host: Observer) -> bool:
    has_a_dead_daemon = host.workers.where(lambda daemon: daemon.needs_restart(), host.daemons)
    return not has_a_dead_daemon and bool(host.workers.where(may_be_busy))


def _try(settings: Settings) -> bool:
    """False if it has to wait."""
    with _run_lock():
        with open_gate() as gate:
            gate.holds_the_run_lock = True
            check_and_act(gate)  # the trouble may have ended with the job
            _vacate(gate)
            gate.handle(RemedyAsked())
        if not (begun := gate.state.repair) or begun.stage is not Stage.RUNNING:
            return gate.state.stage is not Stage.DRAINING
        error = _run(begun, settings)
    with open_gate() as gate:
        if not error:
            forget_messages(gate, begun.troubles)
        gate.handle(RemedyEnded(error))
    with suppress(Exception):  # a remedy that cannot be loaded has said so
        time.sleep(remedy_named(begun.remedy, settings).seconds_to_settle)
    return True


def _vacate(gate: Gate) -> None:
    seen, gated = gate.handle(TimePassed()), gate.observer.gated
    if gate.state.repair and gate.state.repair.impact >= Impact.GPU and repairs.is_due(gate.state, seen, gate.policy):
        gate.handle(Vacated(gate.workers.where(lambda worker: worker.vacate(), gated) == gated))


@contextmanager
def _going_down(impact: Impact) -> Iterator[None]:
    """No worker may return meanwhile, even if the fault seems gone."""
    if impact is Impact.REBOOT and not record.outlasts_a_boot():
        raise Failure(f"{record.FILE} cannot be written, so the reboots could not be counted.")
    tell()  # the host may never come back
    kind, reason = _HOLDS[impact]
    holds.place(kind, reason)
    try:
        if impact is Impact.REPLACE and (fleet := Fleet.joined()):
            fleet.leave(replaced=True)
        yield
    except Exception:
        holds.lift(kind)
        raise


def _run(begun: Repair, settings: Settings) -> str:
    """Gives its error, as every user may read it."""
    log.info("Trying %s.", begun.remedy)
    try:
        with _going_down(begun.impact) if begun.impact in _HOLDS else nullcontext():
            if begun.remedy != repairs.PROBES.remedy:
                remedy_named(begun.remedy, settings).run(begun.troubles)
    except (Exception, SystemExit) as error:
        lines = PastSecrets(STATE).masked(explain(error)).splitlines() or ["it failed"]
        log.warning("%s failed: %s", begun.remedy, "\n".join(lines))
        return " ".join(dict.fromkeys([lines[0], lines[-1]]))[:200]
    return ""


def _verify(settings: Settings) -> None:
    with open_gate() as gate:
        check_and_act(gate)
    state = gate.state
    if state.unproven and all(fault in state.unproven for fault in state.faults if fault.is_of_a_gpu):
        log.info("Running the GPU probes.")
        probed = _probe_gpus(settings)
        with open_gate() as gate:
            gate.handle(probed)
    with open_gate() as gate:
        check_and_act(gate, after=repairs.UNIT)


def _probe_gpus(settings: Settings) -> GpusProbed:
    """One that cannot run proves nothing, either way."""
    from hostagent.bench.suite_process import Suite, run_apart  # only a GPU host needs the benchmark
    from hostagent.health.full import require_idle

    try:
        require_idle("had work")
        measurements = measurements_in(run_apart(Suite(list(GPU_PROBES), []), log.info, _SECONDS_FOR_PROBES))
    except Failure as failure:
        return GpusProbed(failure.cause.splitlines()[0], could_run=False)
    floors = {name: least for name, least in settings.floor.items() if name in GPU_PROBES}
    # Beside itself, a figure under its floor fails at once.
    findings = judge(measurements, measurements, floors)
    error = reason_of(each for each in findings if not each.passes) if findings else "they found no GPU"
    return GpusProbed(error, could_run=any(each.status == "fail" for each in findings))
