"""Let the workers that were drained take work again, unless the host is unfit."""

from hostagent.base.paths import STATE
from hostagent.health import holds
from hostagent.health.gate.checking import check_and_act, forget_the_past
from hostagent.health.gate.events import Resumed
from hostagent.health.gate.gate import open_gate
from hostagent.health.settings import Settings
from hostagent.health.workers import Worker, Workers
from hostagent.system.lock import run_lock

from ..engine.events import RunEnded
from ..metrics import write_metrics
from . import Resume, Session
from .drain import conclude


def run(job: Resume, session: Session) -> RunEnded:
    has_gate, workers = bool(Settings.installed()), Workers()
    states = _in_state(workers, "running") | _in_state(workers, "drained")
    was_held = bool(holds.placed())
    if job.dry or not (workers.all or has_gate or was_held):
        return conclude(session, workers, states, was_held or "drained" in states.values())
    STATE.mkdir(parents=True, exist_ok=True)
    with run_lock(STATE, "resume", session.note, session.should_stop), open_gate() as gate:
        gate.holds_the_run_lock = True
        if job.mended:
            forget_the_past(gate)
        gate.handle(Resumed(job.mended))
        if has_gate:
            session.attach("health", check_and_act(gate).as_json())
        states |= _in_state(gate.workers, "drained") | dict.fromkeys(gate.resumed, "resumed")
    if has_gate:
        write_metrics(session.note)
    return conclude(session, gate.workers, states, was_held or bool(gate.resumed))


def _in_state(workers: Workers, state: str) -> dict[Worker, str]:
    return dict.fromkeys(workers.where(lambda worker: worker.state() == state), state)
