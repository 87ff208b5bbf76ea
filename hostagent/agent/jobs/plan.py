"""Say what `provision` would change."""

from contextlib import nullcontext

from hostagent.base.paths import STATE
from hostagent.system.lock import run_lock

from ..engine.events import RunEnded
from ..engine.run import Run
from ..engine.selection import Selection
from ..engine.walk import Engine
from . import Plan, Session


def run(job: Plan, session: Session) -> RunEnded:
    # A host that is half-way through a run would show drift that is not there.
    lock = run_lock(STATE, f"plan by {job.by}", session.note, session.should_stop)
    with lock if (STATE / "lock").exists() else nullcontext():
        return walk(job, session, applying=False)


def walk(job: Plan, session: Session, *, applying: bool = True) -> RunEnded:
    run = Run(job.config, session.bundle, STATE, session.events, applying, job.unattended, session.should_stop)
    run.pruning, run.guards_login = job.prune, True
    if job.selection:
        run.selection = Selection(**job.selection)
    return Engine(run).run()
