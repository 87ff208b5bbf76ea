"""What a role is, and what it may yield."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from .host import Host


@dataclass(frozen=True)
class Change:
    """A difference, and the action that removes it."""

    description: str
    action: Callable[[], object]
    diff: str | None = None


@dataclass(frozen=True)
class Require:
    """What must be true, but no action makes. The probe returns False, or raises `Failure` to say why."""

    description: str
    probe: Callable[[], bool]


@dataclass(frozen=True, kw_only=True)
class Role:
    """Subclass this as a frozen dataclass: the fields are the step's parameters."""

    def changes(self, host: Host) -> Iterator["Change | Require | Role | Watched"]:
        """Compare the live host with the fields, changing nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define changes(self, host)")

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        """Raise `Failure` if these parameters do not go together. Runs before any host is touched."""

    @classmethod
    def for_image(cls, known: Mapping[str, Any], unknown: Collection[str]) -> "Role | None":
        """What `bake` can apply of a step that it must leave, such as its downloads. `unknown` names parameters."""
        return None

    def subject(self) -> str:
        """What follows the role's name in the step's default id."""
        first = next((getattr(self, field.name) for field in fields(self)), "")
        return first if isinstance(first, str) else ""


@dataclass(frozen=True)
class Watched:
    """A smaller role whose change sets `host.triggered` for the rest of the step, until the step succeeds."""

    role: Role
