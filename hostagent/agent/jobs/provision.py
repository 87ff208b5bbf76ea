"""Apply the steps, one run at a time, and keep a journal.

The gate is slow to import, and a run that changes nothing does not need it.
"""

import os
from contextlib import suppress
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import RUN, STATE
from hostagent.system import commands, stored
from hostagent.system.lock import run_lock

from ..engine.applied import Applied
from ..engine.bootstrap_copy import BootstrapCopy
from ..engine.events import RunEnded
from ..engine.journal import Journal, last_run
from ..engine.step_ids import Step, is_built_in, role_steps
from ..metrics import write_metrics
from . import Provision, Session, _first_boot
from ._first_contact import first_contact
from ._fitness import Fitness
from .plan import walk

# Outside the agent's own unit or SSH session. The agent sends its last event, and exits, before the host goes down.
_REBOOT_AFTER = "timeout 60 tail --pid={agent} --sleep-interval=0.1 --follow /dev/null; sleep 1; systemctl reboot"


def run(job: Provision, session: Session) -> RunEnded:
    first_contact(job, session)
    STATE.mkdir(parents=True, exist_ok=True)
    with run_lock(STATE, f"provision of {job.config.config} by {job.by}", session.note, session.should_stop):
        if job.selection:
            _refuse_what_bootstrap_would_undo(job)
        if any(RUN.glob("*.drained")):
            from ._workers import keep_an_earlier_releases_drain

            keep_an_earlier_releases_drain()
        ending = _run_with_journal(job, session)
        write_metrics(session.note)
    if ending.status == "changed":
        from ._workers import check_if_mended

        check_if_mended()
    return ending


def _run_with_journal(job: Provision, session: Session) -> RunEnded:
    applied, follows_a_reboot = Applied(STATE), _last_run_rebooted()
    fitness = Fitness(was_set_up=any(each.get("since") for each in applied.configs.values()), resumed=follows_a_reboot)
    is_judged = not (job.unattended or job.drain)
    if is_judged:
        session.events.listeners.append(fitness)
    is_news = applied.begin(job.config)
    journal = Journal(STATE, job.config.config, job.by, **_about(job, applied.configs[job.config.name]))
    session.events.listeners.insert(0, journal)
    try:
        if job.drain:
            from ._out_of_service import while_drained  # a startup script has no room for it

            ending = while_drained(job, session, lambda: journal.rebooting)
        else:
            ending = walk(job, session)
        if journal.rebooting:
            from ._workers import finish_jobs

            finish_jobs(job, session)
            _schedule_reboot()
        elif not (ending.error or job.selection):
            applied.finish(job.config)
            if _first_boot.finish() or job.unattended or _bootstrap_steps(job):
                from ._workers import admit

                admit()
        if follows_a_reboot and not (journal.rebooting or ending.error):
            from ._workers import resume_after_reboot

            resume_after_reboot()
        if is_judged and not ending.error:
            fitness.judge(is_rebooting=journal.rebooting)
    except Exception as failure:
        ending = RunEnded("failed", explain(failure))
    session.events.listeners.remove(journal)
    try:
        journal.close(ending, is_news=is_news)
    except OSError as failure:
        journal.error = explain(failure)
    if journal.error and not ending.error:
        return RunEnded("failed", f"the steps are done, but the journal could not be written: {journal.error}")
    return ending


def _last_run_rebooted() -> bool:
    with suppress(stored.Damaged):
        return bool((last_run(STATE) or {}).get("rebooting"))
    return False


def _about(job: Provision, record: dict[str, Any]) -> dict[str, Any]:
    """Of --var only the names, since everyone may read this."""
    return {
        "revision": {key: record.get(key) for key in ("digest", "commit")},
        "prune": job.prune,
        "warning": job.warning,
        "var": sorted(job.config.identity.get("overrides", ())),
        **{flag: (job.selection or {}).get(flag) for flag in ("only", "skip")},
    }


def _bootstrap_steps(job: Provision) -> list[Step]:
    return [step for step in role_steps(job.config.steps) if is_built_in(step, "bootstrap")]


def _refuse_what_bootstrap_would_undo(job: Provision) -> None:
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
