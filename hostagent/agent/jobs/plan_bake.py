"""Say what `bake` would put into the image, and what it would leave."""

import os
from dataclasses import replace

from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers
from hostagent.system import units
from hostagent.system.mounts import mount_holding

from ..engine.baking import BakingEngine
from ..engine.events import RunEnded
from ..engine.named_workers import running_named_workers
from ..engine.run import Run
from ..engine.secrets.references import secret_files
from . import PlanBake, Session, _first_boot

# A bake writes none of these.
_SIGNS_OF_SERVICE = "last-run.json", "history.jsonl", "health.json"
_START_AGAIN = "Bake on a blank machine, or on one from the distribution's image."
_IF_IT_NEEDS_ONE = 'If it needs a step that is left for the first boot, give it when = "facts.machine_id".'


def run(job: PlanBake, session: Session) -> RunEnded:
    refuse_a_used_machine(job)
    return walk(job, session, applying=False)


def refuse_a_used_machine(job: PlanBake) -> None:
    for path in (STATE / name for name in _SIGNS_OF_SERVICE):
        if path.exists():
            cause = f"this machine has been in service ({path} exists), so its clones would share its past."
            raise Failure(cause, _START_AGAIN)
    refuse_a_running_worker(job)


def refuse_a_running_worker(job: PlanBake) -> None:
    """Also one that was set up by hand, and that only the configuration knows for a worker."""
    Settings.installed()  # for the host's own kinds of worker
    known = [each.unit for each in Workers().all if each.unit]
    running = [unit for unit in known if not units.is_down(units.show(unit, "ActiveState"))]
    if running := running or running_named_workers(job.config):
        raise Failure(f"{running[0]} is running, so this machine may have taken jobs.", _START_AGAIN)


def walk(job: PlanBake, session: Session, *, applying: bool) -> RunEnded:
    run = Run(job.config, session.bundle, STATE, session.events, applying, should_stop=session.should_stop)
    run.baking = run.guards_login = True
    engine = BakingEngine(run, job.host_variables, knows_groups=job.knows_groups)
    if applying:
        _first_boot.hold_back(engine.workers())
    with units.offline():
        ending = engine.run()
    left = [{"id": step, "reason": reason, "unproven": step in engine.unproven} for step, reason in engine.left.items()]
    session.attach("left", left)
    if not ending.error and (strays := engine.strays()):
        cause = f"an earlier bake applied `{strays[0]}` here, and this one does not. Clones would share what it made."
        raise Failure(cause, _START_AGAIN)
    if ending.error and engine.left:
        return replace(ending, error=str(Failure(ending.error, _IF_IT_NEEDS_ONE)))
    for path in filter(os.path.exists, secret_files(job.config)):
        if mount_holding(path).type != "tmpfs" and not ending.error:
            raise Failure(
                f"{path} holds a secret, which would be in the image.", "Remove it, and give it to each clone."
            )
    return ending
