"""What can happen to the gate."""

from dataclasses import dataclass

from ..finding import Finding
from ..holds import HoldKind
from .episode import Notification
from .state import Limit


@dataclass(frozen=True)
class TimePassed:
    pass


@dataclass(frozen=True)
class WantedRun:
    """A unit whose last result is missing, doubtful or bad."""

    unit: str
    # When its newest run began.
    newest: str
    is_unconfirmed: bool


@dataclass(frozen=True)
class Checked:
    findings: tuple[Finding, ...]
    # The names that could not be judged, beyond those of the unknown findings.
    unsettled: frozenset[str] = frozenset()
    wanted_runs: tuple[WantedRun, ...] = ()
    # The unit whose measurement or repair has just ended.
    after: str | None = None


@dataclass(frozen=True)
class HoldPlaced:
    kind: HoldKind
    reason: str


@dataclass(frozen=True)
class HoldLifted:
    kind: HoldKind


@dataclass(frozen=True)
class Resumed:
    """A person has run `resume`."""

    mended: bool = False


@dataclass(frozen=True)
class MeasurementAsked:
    unit: str


@dataclass(frozen=True)
class GateRemoved:
    pass


@dataclass(frozen=True)
class SlotAnswered:
    limit: Limit
    # None if the store gave no answer.
    is_held: bool | None
    refusal: str = ""


@dataclass(frozen=True)
class Vacated:
    """What is no job has been asked to leave the node."""

    has_left: bool


@dataclass(frozen=True)
class RemedyAsked:
    """The repair's unit will run the remedy, if the state then says that it is running."""


@dataclass(frozen=True)
class RemedyEnded:
    error: str = ""


@dataclass(frozen=True)
class GpusProbed:
    # Empty if they passed.
    error: str = ""
    could_run: bool = True


@dataclass(frozen=True)
class NotificationQueued:
    notification: Notification


@dataclass(frozen=True)
class NotificationSent:
    notification: Notification


Event = (
    TimePassed
    | Checked
    | HoldPlaced
    | HoldLifted
    | Resumed
    | MeasurementAsked
    | GateRemoved
    | SlotAnswered
    | Vacated
    | RemedyAsked
    | RemedyEnded
    | GpusProbed
    | NotificationQueued
    | NotificationSent
)
