"""Apply the steps, one run at a time, and keep a journal."""

import os
from contextlib import suppress
from typing import Any

from ...base.errors import Failure, explain
from ...base.paths import STATE
from ...engine.applied import Applied
from ...engine.events import RunEnded
from ...engine.journal import Journal
from ...engine.step_ids import Step, is_built_in, role_steps
from ...health import record_file
from ...system import commands, stored
from ...system.lock import run_lock
from ..metrics import write_metrics
from . import Provision, Session
from ._first_contact import first_contact
from .plan import walk

# Outside the agent's own unit or SSH session. The agent sends its last event, and exits, before the host goes down.
_REBOOT_AFTER = "timeout 60 tail --pid={agent} --sleep-interval=0.1 --follow /dev/null; sleep 1; systemctl reboot"


def run(job: Provision, session: Session) -> RunEnded:
    first_contact(job, session)
    STATE.mkdir(parents=True, exist_ok=True)
    with run_lock(STATE, f"provision of {job.config.config} by {job.by}", session.note, session.should_stop):
        if job.selection:
            _refuse_what_bootstrap_would_undo(job)
        is_news = (applied := Applied(STATE)).begin(job.config)
        journal = Journal(STATE, job.config.config, job.by, **_about(job, applied.configs[job.config.name]))
        session.events.listeners.insert(0, journal)
        try:
            if job.drain:
                from ._out_of_service import while_drained
            ending = while_drained(job, session, lambda: journal.rebooting) if job.drain else walk(job, session)
            if journal.rebooting:
                _schedule_reboot()
            elif not (ending.error or job.selection):
                applied.finish(job.config)
                _admit_workers(job)
        except Exception as failure:
            ending = RunEnded("failed", explain(failure))
        session.events.listeners.remove(journal)
        try:
            journal.close(ending, is_news=is_news)
        except OSError as failure:
            journal.trouble = explain(failure)
        write_metrics(session.note)
    if ending.status == "changed" and record_file.read().get("faults") and os.path.isdir("/run/systemd/system"):
        commands.run(["systemctl", "start", "--no-block", "hostagent-health.service"], check=False)  # it may be mended
    if journal.trouble and not ending.error:
        return RunEnded("failed", f"the steps are done, but the journal could not be written: {journal.trouble}")
    return ending


def _about(job: Provision, record: dict[str, Any]) -> dict[str, Any]:
    """Of --var only the names, since everyone may read this."""
    return {
        "revision": {key: record.get(key) for key in ("digest", "commit")},
        "prune": job.prune,
        "warning": job.warning,
        "var": sorted(job.config.identity.get("overrides", ())),
        **{flag: (job.selection or {}).get(flag) for flag in ("only", "skip")},
    }


def _admit_workers(job: Provision) -> None:
    """After the run that they wait for at a boot. Only its own step starts a Buildbot worker."""
    if job.unattended or any(_bootstrap_steps(job)):
        from ...health.settings import Settings
        from ...health.workers import Workers, _unit

        settings = Settings.installed() or Settings()
        for worker in Workers().all + settings.awaited:
            if worker.unit and not worker.is_called("buildbot"):
                _unit.admit(worker.unit)


def _bootstrap_steps(job: Provision) -> list[Step]:
    return [step for step in role_steps(job.config.steps) if is_built_in(step, "bootstrap")]


def _refuse_what_bootstrap_would_undo(job: Provision) -> None:
    from ...engine.bootstrap_copy import BootstrapCopy

    if job.selection and any(step["place"] in job.selection["candidates"] for step in _bootstrap_steps(job)):
        return
    with suppress(stored.Damaged):
        kept = BootstrapCopy(STATE).load()
        is_same_file = kept and kept.config.name == job.config.name
        if kept and is_same_file and kept.config.revision["digest"] != job.config.revision.get("digest"):
            cause = "`bootstrap` keeps another revision of this configuration, and its next run would undo this one."
            raise Failure(cause, "Run every step, or let the `bootstrap` step run too.")


def _schedule_reboot() -> None:
    script = _REBOOT_AFTER.format(agent=os.getpid())
    commands.run(["systemd-run", "--collect", "--no-block", "--description=hostagent's reboot", "sh", "-c", script])
