"""What a back end must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.fleet.shell import Shells

from .jobs import Job
from .spec import Spec

# `pending` was never handed over. `submitting` may have been: the back end must be asked.
ACTIVE = ("submitting", "queued", "running")
ENDED = ("succeeded", "failed", "stopped")
LARGEST_RESULT = 16 << 20
_Item = TypeVar("_Item")


class Hopeless(Failure):
    """Waiting longer will not help."""


@dataclass(frozen=True)
class Attempt:
    """One try of a job. `handle` is whatever lets the back end find it again."""

    job: str
    number: int = 0
    state: str = "pending"
    handle: Mapping[str, Any] = field(default_factory=dict)
    exit_code: int | None = None
    reason: str | None = None
    seconds: float | None = None

    @property
    def id(self) -> str:
        return f"{self.job}-a{self.number}"


@dataclass(frozen=True)
class Resource:
    """Something that a run makes. `cost` says what is charged for, if anything."""

    kind: str
    name: str
    cost: str | None = None


@dataclass(frozen=True)
class Setting:
    """What a back end works in. `token` tells this state folder's jobs from another's."""

    spec: Spec
    folder: Path
    config_folder: Path
    token: str
    inventory: Inventory
    shells: Shells
    tell: Callable[[str], None]
    # The back end's own notes, saved with the state.
    memory: dict[str, Any]


Submission = Sequence[tuple[Job, Attempt]]


class Backend(ABC):
    """Making one checks its settings, and calls no service."""

    poll_seconds = 5.0

    def __init__(self, setting: Setting) -> None:
        self.setting, self.spec = setting, setting.spec

    @abstractmethod
    def resources(self) -> list[Resource]:
        """What `create` would make. Calls no service."""

    @abstractmethod
    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse what cannot work. Only looks."""

    @abstractmethod
    def create(self) -> None:
        """Make what is missing."""

    @abstractmethod
    def group(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, dict[str, Any]]]]:
        """The jobs in groups to submit, each job with the handle that is saved before its submission."""

    @abstractmethod
    def submit(self, group: Submission) -> list[Attempt]: ...

    @abstractmethod
    def poll(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """In few calls. One that was `submitting` and never arrived becomes `pending`."""

    def check_progress(self) -> None:
        """Asked while jobs only wait. Raises `Hopeless` if they can never start."""
        return

    @abstractmethod
    def stop(self, attempts: Sequence[Attempt]) -> None: ...

    @abstractmethod
    def results(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        """For those that wrote one, up to a byte past LARGEST_RESULT."""

    @abstractmethod
    def logs(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]: ...

    @abstractmethod
    def remove(self, *, results: bool, dry: bool) -> list[Resource]:
        """Take away what hostagent made, and say what that is."""


def chunks(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def own_variables(spec: Spec, attempt: Attempt) -> dict[str, str]:
    return {"HOSTAGENT_EXPERIMENT": spec.name, "HOSTAGENT_JOB": attempt.job, "HOSTAGENT_ATTEMPT": str(attempt.number)}
