"""Ask how much of the fleet is out: the store, or without one a Slurm cluster."""

from hostagent.base.errors import Failure, explain
from hostagent.store.settings import FleetSettings
from hostagent.system import stored

from .. import holds
from ..workers import Worker, slurm
from .effects import FreeSlot, TakeSlot
from .events import SlotAnswered
from .observation import Budget
from .state import Limit

_PLANNED = holds.DRAIN_BY, holds.PROVISION_BY, holds.MEASURING_FOR


def has_store() -> bool:
    """With damaged settings it may have one, which then cannot be reached."""
    try:
        return bool(FleetSettings.installed().store)
    except stored.Damaged:
        return True


def may_go_down() -> bool:
    """Whether something limits reboots and replacements, or the user wants no limit."""
    return has_store() or FleetSettings.installed().has_no_limit


def ask_the_store(question: TakeSlot | FreeSlot, max_drained: float) -> SlotAnswered:
    limit = question.limit
    try:
        from hostagent.store.fleet import Fleet, Purpose  # a healthy host's check does not need HTTP
    except ModuleNotFoundError:
        return SlotAnswered(limit, None, "a startup script does not carry the store")
    purpose = Purpose.DRAIN if limit is Limit.MAX_DRAINED else Purpose.REPAIR
    try:
        if not (fleet := Fleet.joined()):
            raise Failure("this host no longer has one.")
        if isinstance(question, FreeSlot):
            fleet.free_slot(purpose)
            return SlotAnswered(limit, False)
        if fleet.take_slot(purpose, question.reason, share=max_drained, force=question.is_forced):
            return SlotAnswered(limit, True)
    except (Failure, OSError) as error:
        return SlotAnswered(limit, None, f"the store cannot be used: {explain(error)}")
    return SlotAnswered(limit, False, f"`{limit}` is reached")


def budget_of(worker: Worker, share: float) -> Budget | None:
    """Of nodes that drained in the same moment, the first by name have the room."""
    if not isinstance(worker, slurm.Slurm):
        return None
    reasons, own = slurm.drains_in_cluster(), slurm.node_name()
    out = [node for node, reason in reasons.items() if reason and not reason.startswith(_PLANNED)]
    ahead = [*out, own].index(own)
    return Budget(counts_as_out=own in out, has_room=ahead < max(1, int(len(reasons) * share)))
