"""The fleet's rollouts, as one document in its store. Times are by the store's clock."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.values import convert
from hostagent.system import stored

from . import documents
from .budget import Owner
from .stores import Store
from .waves import Rollout, Rollouts, State, Turn

SCHEMA = 1
KEY = "rollouts/rollouts.json"
# For the waiting hosts to see that a rollout goes on.
_SECONDS_TO_NOTICE = 60


def summary(store: Store) -> dict[str, Any] | None:
    """The newest rollout. Where hosts pull from several addresses, one that has halted comes first."""
    current = load(store).current()
    if not current:
        return None
    shown = next((each for each in current if each.is_halted), current[0])
    return {
        "state": str(shown.state(store.now())),
        "bundle": shown.bundle,
        "passed": sorted(shown.passed),
        "failed": sorted(shown.failed),
        "trying": sorted(turn.owner.host for turn in shown.turns),
        "reasons": shown.failed,
    }


def resume(store: Store) -> bool:
    """Go on with what has halted. Gives whether anything had."""
    resumed = []

    def go_on(rollouts: Rollouts, now: float) -> None:
        for rollout in rollouts.current():
            if rollout.state(now) is State.HALTED:
                rollout.resume(now, _SECONDS_TO_NOTICE)
                resumed.append(rollout.bundle)

    update(store, go_on)
    return bool(resumed)


def withdraw(store: Store, owner: Owner, *, is_explained: bool = True) -> None:
    """For a machine that is going down for good. A spot notice explains that, and so does a re-imaging."""

    def leave(rollouts: Rollouts, _: float) -> None:
        for rollout in rollouts.all:
            rollout.withdraw(owner, is_explained=is_explained)

    update(store, leave)


def load(store: Store) -> Rollouts:
    return update(store, lambda rollouts, now: None)


def update(store: Store, change: Callable[[Rollouts, float], object]) -> Rollouts:
    """`change` gets the rollouts and the time, and alters them in place. It must be safe to apply twice."""
    rollouts = Rollouts()

    def changed(document: documents.Document) -> documents.Document | None:
        nonlocal rollouts
        rollouts = _parsed(document, store.place(KEY))
        before = asdict(rollouts)
        change(rollouts, store.now())
        after = asdict(rollouts)
        return None if after == before else after

    documents.update(store, KEY, SCHEMA, changed)
    return rollouts


def _parsed(document: documents.Document, place: str) -> Rollouts:
    try:
        return Rollouts([_rollout(written) for written in document["all"]] if document else [])
    except (Failure, KeyError, TypeError, ValueError, OverflowError):
        raise stored.Damaged(f"{place} is damaged: it is not a list of rollouts.", "Mend it, or delete it.") from None


def _rollout(written: documents.Document) -> Rollout:
    return Rollout(
        bundle=convert(written["bundle"], str),
        source=convert(written["source"], str),
        turns=[_turn(each) for each in written["turns"]],
        passed=convert(written["passed"], list[str]),
        failed=convert(written["failed"], dict[str, str]),
        forgiven=convert(written["forgiven"], list[str]),
        is_halted=convert(written["is_halted"], bool),
        wanted_until=convert(written["wanted_until"], float),
        is_told=convert(written["is_told"], bool),
        teller=_turn(written["teller"]) if written["teller"] else None,
    )


def _turn(written: documents.Document) -> Turn:
    owner = Owner(convert(written["owner"]["host"], str), convert(written["owner"]["machine"], str))
    return Turn(owner, convert(written["until"], float), convert(written.get("is_evidence", True), bool))
