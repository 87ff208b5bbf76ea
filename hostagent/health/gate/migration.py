"""Hosts that 0.1.0 or 0.2.0 set up. There a drain by hand was only a reason that each worker was given."""

from pathlib import Path

from hostagent.base.paths import RUN
from hostagent.base.sysfs import read_line

from .. import holds, settings
from . import record
from .observation import Observation

# In a unit's mark: it was down before the drain, or its step has since stopped it. 0.1.0 left its marks empty.
_WAS_STOPPED, _UNWANTED = "was stopped", "unwanted"


def is_due() -> bool:
    return not record.is_of_this_release() or bool(_marks_that_say("", _WAS_STOPPED, _UNWANTED))


def drain_by_hand(seen: Observation) -> str | None:
    """Its reason, which becomes that of a manual hold."""
    reasons = [worker.reason for worker in seen.workers if worker.reason is not None]
    for reason in reasons:
        if reason.startswith(holds.DRAIN_BY):
            return reason
    return f"{holds.DRAIN_BY}hand" if {"", _WAS_STOPPED} & set(reasons) else None


def units_to_leave_stopped() -> list[str]:
    return [mark.stem for mark in _marks_that_say(_WAS_STOPPED, _UNWANTED)]


def has_older_gate() -> bool:
    """Until the `health` step runs again, the timer runs 0.2.0's code. That knows only the rollout's hold."""
    return settings.FILE.exists() and not settings.COPY.exists()


def _marks_that_say(*words: str) -> list[Path]:
    return [mark for mark in RUN.glob("*.drained") if read_line(mark) in words]
