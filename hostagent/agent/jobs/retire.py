"""Drain a machine that is about to be wiped, and mark it, so that it is not taken for its successor."""

from contextlib import suppress

from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.base.sysfs import boot_id, machine_id
from hostagent.health.workers import Workers
from hostagent.store.fleet import Fleet
from hostagent.system.files import Files

from ..engine.events import RunEnded
from ..engine.named_workers import running_named_workers
from . import Retire, Session, drain


def run(job: Retire, session: Session) -> RunEnded:
    ending = drain.run(job, session)
    if ending.error:
        return ending
    workers = Workers()
    if strangers := set(running_named_workers(job.config)) - {worker.unit for worker in workers.all}:
        cause = f"{min(strangers)} is running, and is no worker here yet, so nothing tells whether it has a job."
        raise Failure(cause, "Run `hostagent provision` first, or stop the unit.")
    drain.vacate(session, workers)
    try:
        if fleet := Fleet.joined():
            fleet.leave()  # or its slots would wait for a machine that never comes back
    except Failure as failure:
        session.note(f"the fleet was not told that this machine ends: {failure}")
    mark = None
    with suppress(Failure, OSError):  # a disk that takes no writes is one reason to re-image
        Files().write(str(STATE / job.mark), "", mode=0o644)
        mark = job.mark
    session.attach("old_machine", {"id": machine_id(), "boot_id": boot_id(), "mark": mark})
    return ending
