"""The last run, the newest benchmark, and how the host stands with it."""

from contextlib import suppress

from hostagent.base.errors import Failure
from hostagent.base.paths import RESULTS, STATE
from hostagent.bench import results
from hostagent.bench.request import Installed
from hostagent.bench.standing import standing
from hostagent.health.gate.status import last_word
from hostagent.system import stored

from ..engine.applied import Applied
from ..engine.bootstrap_copy import SCHEMA, BootstrapCopy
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
    session.attach("bundle", _pulled_bundle())


def _pulled_bundle() -> dict[str, str | None] | None:
    """None if a push has replaced it. Only root can tell."""
    copy = BootstrapCopy(STATE)
    with suppress(Failure, OSError, LookupError, TypeError):
        kept, pulled = copy.load(), copy.last_pulled()
        if kept and pulled.bundle and pulled.digest == kept.config.revision["digest"]:
            trial = (stored.load(copy.trial_record, SCHEMA) or {}).get("trial")
            return {"id": pulled.bundle, "trial": trial and trial["stage"]}
    return None
