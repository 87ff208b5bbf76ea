"""The times that the host was out, and what the person on call is told of them."""

from dataclasses import dataclass, field

from hostagent.base.word import Word


class Outcome(Word):
    REPAIRED = "repaired"
    RETURNED = "returned"
    QUARANTINED = "quarantined"


@dataclass
class Episode:
    started: str
    reason: str
    ended: str | None = None
    remedies: list[str] = field(default_factory=list)
    outcome: Outcome | None = None


class News(Word):
    DRAINED = "drained"
    REPAIRED = "repaired"
    RETURNED = "returned"
    QUARANTINED = "quarantined"
    OVER_BUDGET = "over_budget"
    ROLLOUT_HALTED = "rollout_halted"


@dataclass(frozen=True)
class Notification:
    event: News
    reason: str
    # The same on every host that has the same trouble.
    cause: str
    at: str
