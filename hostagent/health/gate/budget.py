"""How much of a Slurm cluster faults may take out. Other workers cannot see their peers."""

from .. import holds
from ..workers import Worker, slurm
from .observation import Budget

_PLANNED = holds.DRAIN_BY, holds.PROVISION_BY, holds.MEASURING_FOR


def budget_of(worker: Worker, share: float) -> Budget | None:
    """Of nodes that drained in the same moment, the first by name have the room."""
    if not isinstance(worker, slurm.Slurm):
        return None
    reasons, own = slurm.drains_in_cluster(), slurm.node_name()
    out = [node for node, reason in reasons.items() if reason and not reason.startswith(_PLANNED)]
    ahead = [*out, own].index(own)
    return Budget(counts_as_out=own in out, has_room=ahead < max(1, int(len(reasons) * share)))
