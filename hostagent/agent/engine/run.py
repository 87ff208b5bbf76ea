"""What the engine and the `Host` that it gives to roles both know of a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .events import Events
from .host_config import HostConfig
from .scope import Scope
from .selection import Selection


@dataclass
class Run:
    config: HostConfig
    bundle: Path
    folder: Path
    events: Events
    applying: bool
    unattended: bool = False
    should_stop: Callable[[], bool] = lambda: False
    selection: Selection | None = None
    pruning: bool = False
    guards_login: bool = False
    baking: bool = False
    # Leaves the step for the first boot, if the text names a path that comes only then.
    check_paths: Callable[[str], None] = lambda _: None

    changed: bool = False
    rebooting: bool = False
    captured: dict[str, Callable[[], str]] = field(default_factory=dict)
    claims: set[str] = field(default_factory=set)
    # What to take back if the run fails.
    on_failure: list[Callable[[], object]] = field(default_factory=list)

    # Of the step under way.
    scope: Scope = field(default_factory=lambda: Scope({}))
    place: str = ""
    is_triggered: Callable[[], bool] = lambda: False

    @property
    def pending(self) -> bool:
        """Whether `plan` has found changes that the host does not have yet."""
        return self.changed and not self.applying
