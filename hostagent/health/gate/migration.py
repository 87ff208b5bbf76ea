"""Up to 0.2.0, a drain by hand was only a reason that each worker was given. It becomes a manual hold."""

from hostagent.base.paths import RUN
from hostagent.base.sysfs import read_line

from .. import holds
from .observation import Observation

# In a unit's mark: it was down before the drain, or its step has since stopped it. 0.1.0 left its marks empty.
_WAS_STOPPED, _UNWANTED = "was stopped", "unwanted"


def drain_by_hand(seen: Observation) -> str | None:
    """Its reason."""
    reasons = [worker.reason for worker in seen.workers if worker.reason is not None]
    for reason in reasons:
        if reason.startswith(holds.DRAIN_BY):
            return reason
    return f"{holds.DRAIN_BY}hand" if {"", _WAS_STOPPED} & set(reasons) else None


def remove_marks_that_start_nothing() -> None:
    for mark in RUN.glob("*.drained"):
        if read_line(mark) in (_WAS_STOPPED, _UNWANTED):
            mark.unlink()
