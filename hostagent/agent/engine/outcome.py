"""How a job went on one host, folded from its events."""

from dataclasses import dataclass, field
from typing import Any

from .events import Attachment, Change, Event, Note, RunEnded, StepEnded, StepStarted


@dataclass
class StepOutcome:
    id: str
    role: str
    # Failed until it says otherwise, so a lost agent never leaves a false "ok".
    status: str = "failed"
    changes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    diffs: list[str] = field(default_factory=list)


@dataclass
class HostOutcome:
    host: str = ""
    # ok, changed, failed, unreachable or skipped; until the end, running.
    status: str = "running"
    seconds: float = 0.0
    error: str | None = None
    # What the job asked for, as the host sent it.
    answers: dict[str, Any] = field(default_factory=dict)
    steps: dict[str, StepOutcome] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_steps: bool = False
    reboots: int = 0

    @property
    def succeeded(self) -> bool:
        return self.status in ("ok", "changed")

    def hear(self, event: Event) -> None:
        step = self.steps.get(event.step or "")
        match event:
            case StepStarted():
                self.steps[str(event.step)] = StepOutcome(str(event.step), event.role)
            case Note():
                (step or self).notes.append(event.text)
            case Change() if step:
                step.changes.append(event.description)
                if event.diff:
                    step.diffs.append(event.diff)
            case StepEnded() if step:
                step.status, step.seconds, step.error = event.status, event.seconds, event.error
            case Attachment():
                self.answers[event.name] = event.data
            case RunEnded():
                self.status, self.error = event.status, event.error

    def after(self, earlier: "HostOutcome") -> "HostOutcome":
        """This run and the one before a reboot, as one. A step that changed stays so when it is later in order."""
        for name in self.steps.keys() & earlier.steps.keys():
            step, before = self.steps[name], earlier.steps[name]
            step.changes = before.changes + step.changes
            step.diffs = before.diffs + step.diffs
            step.notes = list(dict.fromkeys(before.notes + step.notes))
            step.seconds = round(before.seconds + step.seconds, 3)
            if before.status == "changed" and step.status in ("ok", "skipped"):
                step.status = "changed"
        self.steps = earlier.steps | self.steps
        self.notes = earlier.notes + self.notes
        self.answers = earlier.answers | self.answers
        if "machine" in earlier.answers:  # what the host was when the run began is what counts
            self.answers["machine"] = earlier.answers["machine"]
        self.reboots = earlier.reboots + 1
        if self.status == "ok":
            self.status = "changed"
        return self

    def as_json(self) -> dict[str, Any]:
        """The host's entry in the JSON document."""
        entry: dict[str, Any] = {
            "host": self.host,
            "status": self.status,
            "seconds": round(self.seconds, 3),
            "error": self.error,
        }
        for name, answer in self.answers.items():
            entry.setdefault(name, answer)
        if self.has_steps:
            entry["steps"] = [vars(step) for step in self.steps.values()]
        entry["notes"] = self.notes
        if self.reboots:
            entry["reboots"] = self.reboots
        return entry


@dataclass
class HostEnded(Event):
    """The controller's own, after a host's last event."""

    outcome: HostOutcome
