"""Everything the agent says is an event. The terminal, --json and the journal all read this one stream."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hostagent.base.registry import snake_case

from .secrets.masking import Mask

_OUR_WORDS = ("step", "status", "role", "name")
_KINDS: dict[str, type["Event"]] = {}


@dataclass
class Event:
    step: str | None = field(default=None, kw_only=True)
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = snake_case(cls).replace("_", "-")
        _KINDS[cls.kind] = cls

    def as_json(self) -> dict[str, Any]:
        return {"event": self.kind, **vars(self)}

    @staticmethod
    def from_json(written: Any) -> "Event":
        """Raises ValueError for anything but a well-formed event."""
        try:
            kind = _KINDS[written["event"]]
            fields: dict[str, Any] = kind.__dataclass_fields__
            event = kind(**{name: written[name] for name in fields if name in written and name != "kind"})
        except (LookupError, TypeError):
            raise ValueError from None
        if not all(isinstance(value, fields[name].type) for name, value in vars(event).items()):
            raise ValueError
        return event


@dataclass
class StepStarted(Event):
    role: str


@dataclass
class Progress(Event):
    text: str


@dataclass
class Output(Event):
    # One or many.
    line: str


@dataclass
class Note(Event):
    text: str


@dataclass
class Change(Event):
    description: str
    diff: str | None = None


@dataclass
class Attachment(Event):
    """A key of the host's entry in the JSON document."""

    name: str
    data: object


@dataclass
class ResultFile(Event):
    name: str
    text: str


@dataclass
class StepEnded(Event):
    status: str
    seconds: int | float
    error: str | None


@dataclass
class RunEnded(Event):
    status: str
    error: str | None = None


@dataclass
class Hello(Event):
    """The host's Python waits for the job."""


@dataclass
class InstallingPython(Event):
    pass


@dataclass
class SendBundle(Event):
    pass


@dataclass
class Alive(Event):
    pass


class Onlooker:
    """A listener that is also told of what a run is about to do."""

    def __call__(self, event: Event) -> None:
        pass

    def before_change(self) -> None:
        pass

    def before_write(self, step: Mapping[str, Any], path: str) -> None:
        """Through `host.files`."""


class Events:
    def __init__(self, *listeners: Callable[[Event], None]) -> None:
        self.listeners = list(listeners)
        self.step: str | None = None
        self.mask = Mask()

    def emit(self, event: Event) -> None:
        """The one place where secrets are masked. The engine masks a step's id when it makes it."""
        details = {name: self.mask.within(value) for name, value in vars(event).items() if name not in _OUR_WORDS}
        vars(event).update(details, step=self.step)
        for listener in self.listeners:
            listener(event)
