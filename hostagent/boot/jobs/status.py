"""The last run and the newest benchmark."""

from ...agent.journal import last_run
from ...agent.paths import RESULTS, STATE
from ...bench import results
from . import Job, Outcome, Session


def run(job: Job, session: Session) -> Outcome:
    session.attach("last_run", last_run(STATE))
    session.attach("benchmark", next(results.newest_first(RESULTS, session.note), None))
    return "ok", None
