"""Past runs, and each time that the host was out."""

import os

from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.health.gate import record
from hostagent.health.gate.status import episodes_of

from ..engine.history import past_runs
from ..engine.journal import KILLED, last_run
from . import History, Session


def run(job: History, session: Session) -> None:
    if os.geteuid():
        raise Failure("only root may read a host's history.", "Run this with sudo, or give --hosts.")
    runs = past_runs(STATE, job.most, session.note)
    is_under_way = bool(runs) and runs[0]["status"] == "running" and (last_run(STATE) or {}).get("status") == "running"
    for each in runs[is_under_way:]:
        each |= {"status": "failed", "error": KILLED} if each["status"] == "running" else {}
    session.attach("runs", runs)
    session.attach("episodes", episodes_of(record.load()))
