"""What a host that pulls remembers of new bundles. It is saved before each step that it speaks of."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hostagent.agent.engine.bootstrap_copy import Pulled
from hostagent.agent.recipe import short_digest
from hostagent.base.errors import Failure
from hostagent.base.web import public_form
from hostagent.base.word import Word
from hostagent.store.settings import FleetSettings
from hostagent.store.waves import Result
from hostagent.system import stored

from . import outcome
from .undo import Changes, Written

SCHEMA = 1


class Stage(Word):
    APPLYING = "applying"
    REBOOTING = "rebooting"
    SOAKING = "soaking"
    # The host is unfit or drained, so the soak has shown nothing. It has no turn, and soaks again once it is at work.
    PAUSED = "paused"
    GOING_BACK = "going_back"


@dataclass(frozen=True)
class Offer:
    """A bundle, and the rollout that it is a part of if `fleet` has a store."""

    bundle: str
    source: str
    fleet: FleetSettings


def source_of(url: str) -> str:
    return short_digest(public_form(url))


@dataclass
class WayBack:
    """The last good configuration, as it was when the first bundle after it came."""

    digest: str | None
    pulled: Pulled
    changes: Changes


@dataclass
class Trial:
    offer: Offer
    # Of its configuration.
    digest: str | None
    # None on a host that had the bundle from the start. It takes no turn, and soaks so that the fleet learns of it.
    way_back: WayBack | None
    # The names of what was wrong with the host before. Only a host that was fit and at work is a witness.
    known: list[str]
    is_witness: bool
    units_at_work: list[str]
    stage: Stage = Stage.APPLYING
    # How often its soak had to begin again; and in which boot, and when by the monotonic clock, it last did.
    starts: int = 0
    boot: str = ""
    since: float = 0.0
    # Why the host goes back, and whether that is the error of a step. Empty if the bundle was only withdrawn.
    reason: str = ""
    has_failed_step: bool = False
    # Whether the last run before the trial had.
    had_failed_before: bool = False


@dataclass
class Waiting:
    offer: Offer
    has_turn: bool = False
    # Whether `bootstrap` has been started for it.
    is_called: bool = False


@dataclass(frozen=True)
class Report:
    offer: Offer
    result: Result
    reason: str
    max_fail: int


@dataclass(frozen=True)
class Refusal:
    reason: str
    # If not, the host tries again once it is fit.
    was_witness: bool


@dataclass
class Record:
    trial: Trial | None = None
    waiting: Waiting | None = None
    # What the store has yet to hear.
    unsent: list[Report] = field(default_factory=list)
    # By bundle, oldest first.
    refused: dict[str, Refusal] = field(default_factory=dict)

    @property
    def is_trying(self) -> bool:
        return bool(self.trial and self.trial.stage is not Stage.PAUSED)

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            written = stored.load(path, SCHEMA)
            return _record(written) if written else cls()
        except (Failure, KeyError, TypeError, ValueError, AttributeError):
            outcome.say(f"{path} cannot be read, so the bundle that the host has counts as its last good one")
            return cls()

    def save(self, path: Path) -> None:
        if self == Record():
            path.unlink(missing_ok=True)
        else:
            stored.save(path, {"schema": SCHEMA, **asdict(self)}, 0o600, indent=None)


def _record(written: dict[str, Any]) -> Record:
    trial, waiting = written["trial"], written["waiting"]
    return Record(
        _trial(trial) if trial else None,
        Waiting(**_with_offer(waiting)) if waiting else None,
        [Report(**_with_offer(each, result=Result(each["result"]))) for each in written["unsent"]],
        {bundle: Refusal(**each) for bundle, each in written["refused"].items()},
    )


def _trial(written: dict[str, Any]) -> Trial:
    way_back = None
    if back := written["way_back"]:
        files = {path: Written(**each) for path, each in back["changes"]["files"].items()}
        way_back = WayBack(back["digest"], Pulled(**back["pulled"]), Changes(**back["changes"] | {"files": files}))
    return Trial(**_with_offer(written, way_back=way_back, stage=Stage(written["stage"])))


def _with_offer(written: dict[str, Any], **parsed: Any) -> dict[str, Any]:
    offer = written["offer"]
    return written | parsed | {"offer": Offer(offer["bundle"], offer["source"], FleetSettings(**offer["fleet"]))}
