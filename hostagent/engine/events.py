"""Everything the agent says is an event. The terminal, --json and the journal all read this one stream."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar

from ..base.registry import snake_case
from ..base.structs import Struct
from .secrets.masking import Mask

_OUR_WORDS = ("step", "status", "role", "name")
_KINDS: dict[str, type["Event"]] = {}


class Event(Struct):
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
            fields = kind.__dataclass_fields__
            event = kind(**{name: written[name] for name in fields if name in written and name != "kind"})
        except (LookupError, TypeError):
            raise ValueError from None
        if not all(isinstance(value, fields[name].type) for name, value in vars(event).items()):
            raise ValueError
        return event


class StepStarted(Event):
    role: str


class Progress(Event):
    text: str


class Output(Event):
    # One or many.
    line: str


class Note(Event):
    text: str


class Change(Event):
    description: str
    diff: str | None = None


class Attachment(Event):
    """A key of the host's entry in the JSON document."""

    name: str
    data: object


class ResultFile(Event):
    name: str
    text: str


class StepEnded(Event):
    status: str
    seconds: int | float
    error: str | None


class RunEnded(Event):
    status: str
    error: str | None = None


class Hello(Event):
    """The host's Python waits for the job."""


class InstallingPython(Event):
    pass


class SendBundle(Event):
    pass


class Alive(Event):
    pass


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
