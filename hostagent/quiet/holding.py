"""A run by hand has the host to itself: the workers finish their jobs, and take no more."""

import os
import time
from collections.abc import Callable

from hostagent.agent.jobs.drain import place_hold
from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers, may_be_busy
from hostagent.system import processes

from .journal import Journal
from .undoing import Action, Step

_SECONDS_BEFORE_TELLING = 4


def has_workers_to_hold() -> bool:
    """Not from inside a job, which would wait for itself."""
    has_gate = Settings.installed() is not None
    workers, ancestors = Workers().all, processes.ancestors()
    if any(process.name == "slurmstepd" for process in ancestors):
        return False
    # `su` may have moved this process into a session of its own.
    lines = [read_line(f"/proc/{pid}/cgroup") for pid in (os.getpid(), *(each.pid for each in ancestors))]
    groups = "/".join(lines).replace("\n", "/").split("/")
    if any(worker.unit in groups for worker in workers if worker.unit):
        return False
    return has_gate or bool(workers)


def hold_workers(journal: Journal, who: str, tell: Callable[[str], None]) -> None:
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
