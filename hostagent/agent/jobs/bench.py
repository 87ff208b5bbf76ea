"""Measure now."""

from hostagent.bench.suite_process import Suite, run_apart
from hostagent.health.full import require_idle

from . import Bench, Session

_SECONDS = 86400


def run(job: Bench, session: Session) -> None:
    require_idle("had work, or cannot tell, so nothing was measured")
    session.attach("benchmark", run_apart(Suite(**job.suite), session.progress, _SECONDS))
    require_idle("took work meanwhile, so the figures are not to be trusted")
