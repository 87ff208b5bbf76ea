"""A host's findings, and what they add up to."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hostagent.bench.measurement import Measurement
from hostagent.system import stored

from .finding import Action, Finding

_GRAVEST_FIRST: tuple[Action, ...] = ("replace", "reboot", "reset", "none")


@dataclass
class Health:
    checks: list[Finding]
    level: str = "quick"
    # What the host has, by the keys of `expect`.
    found: dict[str, Any] = field(default_factory=dict)
    figures: list[Measurement] = field(default_factory=list)
    workers: list[dict[str, Any]] = field(default_factory=list)
    checked: str = field(default_factory=stored.now)

    @property
    def faults(self) -> list[Finding]:
        failed = (each for each in self.checks if each.status == "fail")
        return sorted(failed, key=lambda each: _GRAVEST_FIRST.index(each.action))

    @property
    def verdict(self) -> Literal["fit", "unfit", "unknown"]:
        return "unfit" if self.faults else "fit" if all(each.passes for each in self.checks) else "unknown"

    @property
    def action(self) -> Action:
        return self.faults[0].action if self.faults else "none"

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "level": self.level,
            "action": self.action,
            "checked": self.checked,
            "checks": list(map(asdict, self.checks)),
            "workers": self.workers,
            "found": self.found,
            "figures": [each.as_json() for each in self.figures],
        }

    @classmethod
    def from_json(cls, written: Mapping[str, Any]) -> "Health":
        """Raises ValueError, LookupError or TypeError for a damaged one."""
        checks = list(map(Finding.from_json, written["checks"]))
        figures = list(map(Measurement.from_json, written["figures"]))
        stored.seconds(written["checked"])
        return cls(
            checks, written["level"], dict(written["found"]), figures, list(written["workers"]), written["checked"]
        )
