"""Stop the workers from taking work, and wait for what they have."""

import time
from collections.abc import Callable, Mapping

from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.health import holds
from hostagent.health.finding import one_line
from hostagent.health.gate import migration
from hostagent.health.gate.events import HoldPlaced
from hostagent.health.gate.gate import open_gate
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Worker, Workers, may_be_busy
from hostagent.system.lock import run_lock

from ..engine.events import Progress, RunEnded
from . import Drain, Session

# A worker with no job has stopped by then.
_SECONDS_BEFORE_TELLING = 4


def run(job: Drain, session: Session) -> RunEnded:
    Settings.installed()  # for the host's own kinds of worker
    workers, deadline = Workers(), time.monotonic() + (job.timeout or float("inf"))

    def give_up() -> bool:
        return time.monotonic() >= deadline or session.should_stop()

    if job.dry or not (workers.all or STATE.exists()):
        active = workers.where(at_work)
        return conclude(session, workers, dict.fromkeys(active, "running"), bool(active))
    reason = one_line(f"{holds.DRAIN_BY}{job.by}: {job.reason}".strip().removesuffix(":"))
    STATE.mkdir(parents=True, exist_ok=True)
    # A run that is under way could start a worker just after it was stopped.
    with run_lock(STATE, "drain", session.note, give_up):
        workers, active = place_hold(HoldKind.MANUAL, reason)
        if migration.has_older_gate():
            place_hold(HoldKind.ROLLOUT, reason)
    if not holds.outlasts_a_boot(HoldKind.MANUAL):
        session.note(f"{STATE} cannot be written, so this drain ends at the next boot")
    left, errors = wait_for_jobs(session, workers, active, give_up)
    states = dict.fromkeys(active, "drained") | dict.fromkeys(left, "draining")
    return conclude(session, workers, states, bool(active), *errors)


def at_work(worker: Worker) -> bool:
    return worker.state() == "running" or bool(worker.busy())


def place_hold(kind: HoldKind, reason: str) -> tuple[Workers, list[Worker]]:
    """Gives the host's workers, and those that were at work."""
    with open_gate() as gate:
        active = gate.workers.where(at_work)
        gate.handle(HoldPlaced(kind, reason))
    return gate.workers, active


def wait_for_jobs(
    session: Session, workers: Workers, active: list[Worker], give_up: Callable[[], bool]
) -> tuple[list[Worker], list[str]]:
    """Gives those that are still busy, and what went wrong."""
    left, pause, time_to_tell = active, 0.1, time.monotonic() + _SECONDS_BEFORE_TELLING
    if active:
        session.events.emit(Progress("wait for running builds"))
    while (left := workers.where(may_be_busy, left)) and not give_up():
        if time.monotonic() > time_to_tell:
            workers.where(lambda worker: session.note(_waiting_for(worker)), left)
            time_to_tell = float("inf")
        pause = min(pause * 1.1, 2)  # a thousand nodes may be asking one controller
        time.sleep(pause)
    errors: list[str] = []
    workers.where(lambda worker: errors.append(_still_at_work(worker)), left)
    for worker in workers.where(lambda worker: worker not in left and worker.lost_work(), active):
        errors.append(f"{worker.name} {worker.lost_work()}")
    return left, errors


def vacate(session: Session, workers: Workers) -> None:
    """Before the host goes down, once it has no job."""
    known_errors = workers.complaints()
    while staying := workers.where(lambda worker: not worker.vacate()):
        session.progress(f"wait for what is no job to leave {staying[0].name}")
        time.sleep(2)
    if errors := [error for error in workers.complaints() if error not in known_errors]:
        raise Failure(" ".join(errors))


def _still_at_work(worker: Worker) -> str:
    if error := worker.error():
        return f"{worker.name}: {error}."
    return f"{worker.name} is still building. It takes no new build, and stops when those end."


def _waiting_for(worker: Worker) -> str:
    if error := worker.error():
        return f"{worker.name}: {error}"
    return f"waiting for {worker.name} to finish {', '.join(worker.jobs()[:10]) or 'its work, or to exit'}"


def conclude(session: Session, workers: Workers, states: Mapping[Worker, str], changed: bool, *errors: str) -> RunEnded:
    named = {worker.name: states.get(worker, "stopped") for worker in workers.all}
    named |= dict.fromkeys(workers.errors, "unknown")
    units = {worker.name: worker.unit for worker in workers.all}
    rows = [{"name": name, "unit": units.get(name) or name, "state": state} for name, state in named.items()]
    session.attach("workers", rows)
    if error := " ".join([*errors, *workers.complaints()]):
        return RunEnded("failed", error)
    return RunEnded("changed" if changed else "ok")
