"""What the agent can be asked to do. The module named after a job has its `run(job, session)`."""

import importlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar

from hostagent.base.errors import Failure, explain
from hostagent.base.registry import snake_case

from ..engine.events import Attachment, Events, Note, Progress, RunEnded
from ..engine.host_config import HostConfig
from ..engine.outcome import HostOutcome


@dataclass
class Job:
    needs_root: ClassVar[bool] = False
    # The keys of the host's entry in the JSON document, which are null if the host never sends them.
    answers: ClassVar[tuple[str, ...]] = ()

    _: KW_ONLY
    by: str = ""
    over_ssh: bool = False
    verbose: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def command(self) -> str:
        return snake_case(type(self))

    @property
    def steps(self) -> list[dict[str, Any]]:
        return []

    @property
    def holds_secrets(self) -> bool:
        config = getattr(self, "config", None)
        return bool(config and config.given_secrets)

    def blank_outcome(self, host: str) -> HostOutcome:
        return HostOutcome(host, answers=dict.fromkeys(self.answers), has_steps=bool(self.steps))

    def as_json(self) -> dict[str, Any]:
        fields = {name: vars(value) if name == "config" and value else value for name, value in vars(self).items()}
        return {"command": self.command, **fields}

    @staticmethod
    def from_json(written: dict[str, Any]) -> "Job":
        fields = {name: HostConfig(**value) if name == "config" and value else value for name, value in written.items()}
        job: Job = globals()[str(fields.pop("command")).title().replace("_", "")](**fields)
        return job


@dataclass
class Plan(Job):
    needs_root = True
    config: HostConfig
    # Whether a startup script or `bootstrap` started it.
    unattended: bool = False
    # Of --only and --skip: the fields of a `Selection`.
    selection: dict[str, Any] | None = None
    prune: bool = False
    # Why this is not the newest bundle.
    warning: str | None = None

    @property
    def steps(self) -> list[dict[str, Any]]:
        return self.config.steps


@dataclass
class Provision(Plan):
    # Take the host out of service while it changes.
    drain: bool = False


@dataclass
class PlanBake(Plan):
    answers = ("left", "sealed")
    # Those that hosts or groups set, so that an image cannot know them.
    host_variables: list[str] = field(default_factory=list)
    knows_groups: bool = True


@dataclass
class Bake(PlanBake, Provision):
    """Its bundle has the recipe."""


@dataclass
class Facts(Job):
    answers = ("facts",)


@dataclass
class Status(Job):
    answers = ("last_run", "applied", "behind", "benchmark", "standing", "health", "workers", "bundle")


class Load(IntEnum):
    """In the order in which `provision --drain` takes hosts."""

    OUT_ALREADY, IDLE, UNKNOWN, BUSY = range(4)


@dataclass
class Activity(Job):
    needs_root, answers = True, ("load",)


@dataclass
class History(Job):
    needs_root, answers = True, ("runs", "episodes")
    most: int


@dataclass
class Doctor(Job):
    answers = ("checks",)
    checks: list[str]
    folder: str


@dataclass
class HealthCheck(Job):
    answers = ("health",)
    level: str
    # Its `health` step counts if the host has none of its own, or if it was asked for.
    config: HostConfig | None = None
    config_wins: bool = False


@dataclass
class Admission(Job):
    answers = ("health", "may_work")


@dataclass
class Bench(Job):
    answers = ("benchmark",)
    # The fields of a `Suite`.
    suite: dict[str, Any]


@dataclass
class Collect(Job):
    answers = ("already_had",)
    fingerprints: list[str]


@dataclass
class Drain(Job):
    needs_root, answers = True, ("workers",)
    dry: bool
    # 0 is no limit.
    timeout: int = 0
    reason: str = ""


@dataclass
class Resume(Drain):
    # Forget the faults that the kernel has logged so far.
    mended: bool = False


@dataclass
class Retire(Drain):
    # The name of the file that will tell this machine from the next.
    mark: str = field(kw_only=True)
    # The next machine's. It may name a runner that is no worker on this one.
    config: HostConfig = field(kw_only=True)


@dataclass(frozen=True)
class Session:
    events: Events
    bundle: Path
    should_stop: Callable[[], bool]

    def attach(self, name: str, data: Any) -> None:
        self.events.emit(Attachment(name, data))

    def progress(self, text: str) -> None:
        """For long work, which this stops if the controller has left."""
        if self.should_stop():
            raise Failure("interrupted.")
        self.events.emit(Progress(text))

    def note(self, text: str) -> None:
        self.events.emit(Note(text))


def run_job(job: Job, session: Session) -> None:
    """A job that gives no ending has ended ok."""
    try:
        ending = importlib.import_module(f"{__name__}.{job.command}").run(job, session)
    except Exception as failure:
        ending = RunEnded("failed", explain(failure))
    session.events.emit(ending or RunEnded("ok"))
