"""What can happen to the gate."""

from dataclasses import dataclass

from ..finding import Finding
from ..holds import HoldKind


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
    # The unit whose measurement has just ended.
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


Event = TimePassed | Checked | HoldPlaced | HoldLifted | Resumed | MeasurementAsked | GateRemoved
