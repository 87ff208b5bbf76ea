"""The last run, the newest benchmark, and how the host stands with it."""

from hostagent.base.paths import RESULTS, STATE
from hostagent.bench import results
from hostagent.bench.request import Installed
from hostagent.bench.standing import standing
from hostagent.health.gate.status import last_word

from ..engine.applied import Applied
from ..engine.journal import last_run, with_output
from . import Job, Session


def run(job: Job, session: Session) -> None:
    session.attach("last_run", with_output(last_run(STATE)))
    session.attach("applied", Applied(STATE).configs)
    session.attach("benchmark", next(results.newest_first(RESULTS, session.note), None))
    if installed := Installed.load():
        session.attach("standing", standing(installed, lambda _: None).as_json())
    health, workers = last_word()
    session.attach("health", health)
    session.attach("workers", workers)
