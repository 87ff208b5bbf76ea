"""The gate's rules for episodes and notifications. Routine cleaning and planned drains tell nobody."""

from hostagent.system import stored

from ..finding import reason_of
from ..holds import HoldKind
from ..ladder import Impact
from . import repairs, slots
from .episode import Episode, News, Notification, Outcome
from .observation import Observation
from .state import Limit, Stage, State

_MOST_EPISODES, _MOST_UNSENT = 50, 50
# A wait that lasts this long is no longer routine.
_SECONDS_OF_ROUTINE = 3600


def follow(state: State, seen: Observation) -> None:
    is_over_budget = slots.works_on_unfit(state, seen)
    is_long = bool(state.open_episode and seen.now - stored.seconds(state.open_episode.started) > _SECONDS_OF_ROUTINE)
    trouble = _trouble(state, is_over_budget, is_long)
    reason = trouble or _plan(state)
    if reason and not state.open_episode:
        state.episodes = [*state.episodes, Episode(seen.date, reason)][-_MOST_EPISODES:]
    episode = state.open_episode
    if episode and trouble and News.DRAINED not in state.told:
        episode.reason = trouble
        _tell(state, seen, News.DRAINED, trouble)
    if episode and (by_hand := state.placed.get(HoldKind.MANUAL)) and by_hand not in episode.reason:
        episode.reason += f"; {by_hand}"
    if episode and state.is_quarantined:
        episode.outcome = Outcome.QUARANTINED
        _tell(state, seen, News.QUARANTINED, reason_of(state.all_faults[-1:]) + "; " + reason_of(state.faults))
    if episode and not reason and not seen.has_yet_to_resume(state.drained):
        _end(episode, state, seen)
    if is_over_budget:
        slot = state.slots.get(Limit.MAX_DRAINED)
        why = slot.refusal if slot else "`max_drained` is reached"
        _tell(state, seen, News.OVER_BUDGET, f"{reason_of(state.all_faults)}; {why}")
    elif is_long and (slot := state.slots.get(Limit.MAX_OUT)) and slot.refusal:
        _tell(state, seen, News.OVER_BUDGET, f"{reason}; {slot.refusal}")
    elif not state.open_episode:
        state.told.clear()


def _trouble(state: State, is_over_budget: bool, is_long: bool) -> str:
    if state.all_faults and not is_over_budget:
        return reason_of(state.all_faults)
    if state.repair and state.stage is not Stage.WAITING and (is_long or state.repair.impact > Impact.FILES):
        return reason_of(state.repair.troubles)
    return repairs.uncured(state)


def _plan(state: State) -> str:
    reasons = [reason for kind, reason in state.placed.items() if kind is not HoldKind.QUIET]
    if state.repair and state.stage is not Stage.WAITING:
        reasons.append(reason_of(state.repair.troubles))
    return "; ".join(reasons)


def _end(episode: Episode, state: State, seen: Observation) -> None:
    is_repaired = bool(episode.remedies) and not (episode.outcome or state.troubles)
    episode.ended = seen.date
    episode.outcome = episode.outcome or (Outcome.REPAIRED if is_repaired else Outcome.RETURNED)
    if News.DRAINED not in state.told or state.faults:
        return
    if is_repaired:
        _tell(state, seen, News.REPAIRED, f"{episode.reason}; tried {', '.join(episode.remedies)}")
    else:
        _tell(state, seen, News.RETURNED, episode.reason)


def _tell(state: State, seen: Observation, event: News, reason: str) -> None:
    if event in state.told:
        return
    state.told.append(event)
    troubles = state.faults or (state.repair.troubles if state.repair else state.all_faults)
    # Once the trouble is gone, the name of its first check is all that is left of it.
    cause = min((trouble.name for trouble in troubles), default=reason.partition(":")[0])
    queue(state, Notification(event, reason.removesuffix("; "), cause, seen.date))


def queue(state: State, notification: Notification) -> None:
    state.outbox = [*state.outbox, notification][-_MOST_UNSENT:]
