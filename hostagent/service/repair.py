"""The repair's own unit: it waits for the jobs, runs the remedy, and verifies it. The gate decides each step."""

import logging
import time
from contextlib import suppress

from hostagent.agent.engine.secrets.past_secrets import PastSecrets
from hostagent.base.errors import Failure, explain
from hostagent.base.paths import STATE
from hostagent.bench.measurement import measurements_in
from hostagent.health.finding import reason_of
from hostagent.health.floors import judge
from hostagent.health.gate import record, repairs
from hostagent.health.gate.checking import check_and_act, forget_messages
from hostagent.health.gate.events import GpusProbed, RemedyAsked, RemedyEnded, TimePassed
from hostagent.health.gate.gate import Gate, open_gate
from hostagent.health.gate.state import Repair, Stage
from hostagent.health.ladder import Impact
from hostagent.health.remedies import remedy_named
from hostagent.health.settings import GPU_PROBES, Settings
from hostagent.health.workers import Workers, may_be_busy
from hostagent.system.lock import run_lock

from .tell import tell

log = logging.getLogger(__name__)
_LONGEST_PAUSE, _SECONDS_TO_ASK_AGAIN = 5, 20
_SECONDS_FOR_PROBES = 600


def repair() -> None:
    """It goes up the ladder, until the host is well or nothing is left to try."""
    pause = 0.2
    while (settings := Settings.installed()) and not repairs.is_going_down(state := record.load()):
        if not state.repair or state.stage is Stage.WAITING:
            return
        if state.stage is Stage.RUNNING:
            with open_gate() as gate:
                gate.handle(RemedyEnded("it was cut short"))
        elif state.stage is Stage.VERIFYING:
            _verify(settings)
        elif Workers().where(may_be_busy):
            pause = min(pause * 1.2, _LONGEST_PAUSE)  # a thousand nodes may be asking one controller
            time.sleep(pause)
        elif not _try(state.repair, settings):
            time.sleep(min(settings.interval, _SECONDS_TO_ASK_AGAIN))


def _try(planned: Repair, settings: Settings) -> bool:
    """False if it has to wait."""
    with run_lock(STATE, "repair", log.info, lambda: False):
        with open_gate() as gate:
            gate.holds_the_run_lock = True
            check_and_act(gate)  # the trouble may have ended with the job
            if _has_room_for(planned, gate):
                gate.handle(RemedyAsked())
        if not (begun := gate.state.repair) or begun.stage is not Stage.RUNNING:
            return gate.state.stage is not Stage.DRAINING
        if begun.impact >= Impact.REBOOT:
            tell()  # the host may never come back
        error = _run(begun, settings)
    with open_gate() as gate:
        if not error:
            forget_messages(gate, begun.troubles)
        gate.handle(RemedyEnded(error))
    with suppress(Exception):  # a remedy that cannot be loaded has said so
        time.sleep(remedy_named(begun.remedy, settings).seconds_to_settle)
    return True


def _has_room_for(planned: Repair, gate: Gate) -> bool:
    seen = gate.handle(TimePassed())
    if not (gate.state.repair and repairs.is_ready(gate.state, seen, gate.policy)):
        return False
    if gate.state.repair.remedy != planned.remedy:
        return False
    gated = gate.observer.gated
    return planned.impact < Impact.GPU or gate.workers.where(lambda worker: worker.vacate(), gated) == gated


def _run(begun: Repair, settings: Settings) -> str:
    """Gives its error, as every user may read it."""
    log.info("Trying %s.", begun.remedy)
    try:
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
        error = _probe_gpus(settings)
        with open_gate() as gate:
            gate.handle(GpusProbed(error))
    with open_gate() as gate:
        check_and_act(gate, after=repairs.UNIT)


def _probe_gpus(settings: Settings) -> str:
    """Empty if they pass. One that cannot run proves nothing."""
    from hostagent.bench.suite_process import Suite, run_apart  # only a GPU host needs the benchmark
    from hostagent.health.full import require_idle

    try:
        require_idle("had work")
        measurements = measurements_in(run_apart(Suite(list(GPU_PROBES), []), log.info, _SECONDS_FOR_PROBES))
    except Failure as failure:
        return failure.cause.splitlines()[0]
    floors = {name: least for name, least in settings.floor.items() if name in GPU_PROBES}
    # Beside itself, a figure under its floor fails at once.
    findings = judge(measurements, measurements, floors)
    return reason_of(each for each in findings if not each.passes) if findings else "they found no GPU"
