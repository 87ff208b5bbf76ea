"""The gate's rules for the budget: how much of the fleet may be out."""

from collections.abc import Iterator

from ..finding import reason_of
from ..holds import HoldKind
from ..ladder import Impact
from .effects import Effect, FreeSlot, TakeSlot
from .events import SlotAnswered
from .observation import Observation, SeenWorker
from .state import Limit, Policy, Slot, Stage, State


def is_over_budget(worker: SeenWorker, state: State) -> bool:
    """The budget limits what may have one shared cause. A fault in the host's own hardware always drains."""
    if state.is_waiting:
        return worker.is_gated
    # Without a store, only a Slurm node can see its peers.
    if not (state.all_faults and worker.budget) or worker.budget.has_room or _has_bad_hardware(state):
        return False
    # One that is out stays out, unless others drained in the same moment and came first.
    return not worker.budget.counts_as_out or worker.name in state.claiming


def works_on_unfit(state: State, seen: Observation) -> bool:
    return state.is_waiting or any(is_over_budget(worker, state) for worker in seen.workers)


def _has_bad_hardware(state: State) -> bool:
    return any(fault.is_of_own_hardware for fault in state.faults)


def update_waiting(state: State, policy: Policy, *, was_unfit: bool) -> None:
    """New faults wait for a slot. A host that is out stays out, whatever becomes of the store."""
    if not was_unfit:
        state.is_waiting = True
    if not (state.all_faults and policy.has_store) or state.has_slot(Limit.MAX_DRAINED) or _has_bad_hardware(state):
        state.is_waiting = False


def awaits_the_store(state: State) -> bool:
    """An unfit host is neither drained nor let in until its first question has had an answer, or failed."""
    slot = state.slots.get(Limit.MAX_DRAINED)
    return bool(state.is_waiting and slot and not (slot.is_answered or slot.refusal or state.placed))


def has_room_to_drain(state: State, seen: Observation, policy: Policy) -> bool:
    if state.faults:
        return not works_on_unfit(state, seen)
    if policy.has_store:
        return state.has_slot(Limit.MAX_DRAINED)
    return all(worker.budget.has_room for worker in seen.workers if worker.budget)


def ask_again(state: State) -> None:
    for slot in state.slots.values():
        slot.is_answered = False


def hear(state: State, answer: SlotAnswered) -> None:
    slot = state.slots[answer.limit]
    slot.is_answered, slot.refusal, slot.is_store_down = True, answer.refusal, answer.is_held is None
    if answer.is_held is False and not answer.refusal:
        del state.slots[answer.limit]
    elif answer.is_held is not None or answer.limit is Limit.MAX_OUT:  # no reboot starts on an old answer
        slot.is_held = bool(answer.is_held)


def settle(state: State, seen: Observation, policy: Policy) -> Iterator[Effect]:
    """A slot is freed only by a host that is up, so one that dies in its reboot keeps it."""
    if not policy.has_store:
        state.slots.clear()
        return
    if HoldKind.ENDING in state.placed:  # it has left the fleet
        return
    for limit, wanted in (Limit.MAX_DRAINED, _to_drain(state)), (Limit.MAX_OUT, _to_go_down(state, seen)):
        if wanted:
            if not state.slots.setdefault(limit, Slot()).is_answered:
                yield wanted
        elif (slot := state.slots.get(limit)) and (slot.is_held or not slot.is_answered):
            slot.is_held = slot.is_answered = False
            yield FreeSlot(limit)


def _to_drain(state: State) -> TakeSlot | None:
    if state.all_faults:
        return TakeSlot(Limit.MAX_DRAINED, reason_of(state.all_faults), is_forced=not state.is_waiting)
    if state.repair and state.stage is not Stage.VERIFYING:
        return TakeSlot(Limit.MAX_DRAINED, reason_of(state.repair.troubles))
    return None


def _to_go_down(state: State, seen: Observation) -> TakeSlot | None:
    """Not while it waits for its jobs or its pods, which would keep the hosts that are idle waiting too."""
    if not state.repair or state.repair.impact < Impact.REBOOT or state.stage is Stage.WAITING:
        return None
    if state.stage is Stage.DRAINING and not (seen.is_idle and state.repair.is_vacated):
        return None
    return TakeSlot(Limit.MAX_OUT, f"{state.repair.remedy}, for {reason_of(state.repair.troubles)}")
