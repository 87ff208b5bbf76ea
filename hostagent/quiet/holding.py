"""A run by hand has the host to itself: the workers finish their jobs, and take no more."""

import time
from collections.abc import Callable

from hostagent.agent.jobs.drain import place_hold
from hostagent.base.errors import Failure
from hostagent.health import conditions
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers, may_be_busy

from .journal import Journal
from .undoing import Action, Step

_SECONDS_BEFORE_TELLING = 4


def has_workers_to_hold() -> bool:
    """Not from inside a job, which would wait for itself."""
    workers = Workers()
    return bool(workers.all or Settings.installed() is not None) and not workers.is_in_a_job()


def hold_workers(journal: Journal, who: str, tell: Callable[[str], None]) -> None:
    for worker in Workers().where(lambda it: it.unit and conditions.is_used(it.unit) and it.state() == "running"):
        cause = f"{worker.name} is a `one_job` worker, so holding it would use this machine up."
        raise Failure(cause, "Run `quiet` inside its job, or on another host.")
    journal.note(Step(Action.LIFT_HOLD))
    workers, left = place_hold(HoldKind.QUIET, f"measuring, for quiet by {who}")
    time_to_tell = time.monotonic() + _SECONDS_BEFORE_TELLING
    while left := workers.where(may_be_busy, left):
        if time.monotonic() > time_to_tell:
            tell(f"Waiting for the jobs of {', '.join(worker.name for worker in left)} to end.")
            time_to_tell = float("inf")
        time.sleep(0.5)
    if errors := workers.complaints():
        raise Failure(f"a worker could not be held: {' '.join(errors)}")
