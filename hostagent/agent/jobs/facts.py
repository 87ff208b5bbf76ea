"""Host information."""

from hostagent.system.facts import Facts, as_json

from . import Job, Session


def run(job: Job, session: Session) -> None:
    session.attach("facts", as_json(Facts()))
