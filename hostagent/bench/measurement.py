"""What every probe gives, and its form in a result file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .disturbance import Disturbance

STORAGE = "storage"
# Its rows have the form of storage rows, with the loader as the engine.
MODEL_LOAD = "model_load"
NOISE = "noise"
Better = Literal["higher", "lower"]


@dataclass(kw_only=True, slots=True)
class Measurement:
    probe: str
    # The probe's name, or that of a storage case. Floors go by it.
    name: str
    # What was measured, such as a GPU or a folder.
    subject: str = ""
    unit: str
    better: Better = "higher"
    # ok, failed or unavailable.
    status: str = "ok"
    reason: str | None = None
    # The samples' median, and its 95% interval.
    value: float | None = None
    interval: Sequence[float] | None = None
    samples: Sequence[float] = ()
    # Whether the work was checked. None: there was no check.
    verified: bool | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    # None: it was not watched.
    disturbances: Sequence[Disturbance] | None = None

    @property
    def merit(self) -> float:
        """The best of several has the most, and one with no figure the least."""
        return float("-inf") if self.value is None else self.value if self.better == "higher" else -self.value

    @property
    def setup(self) -> str:
        """A probe's settings in words. A storage case has too many for that, and gives only a loader's back end."""
        if self.probe == STORAGE:
            return str(self.settings.get("backend") or "")
        return ", ".join(f"{key} {it}" for key, it in sorted(self.settings.items()))

    @property
    def of_what(self) -> str:
        """What tells it from the probe's other measurements."""
        return "" if self.probe == STORAGE else ", ".join(filter(None, (self.subject, self.setup)))

    @property
    def is_disturbed(self) -> bool:
        """Such a figure says nothing against its host. But disturbances are what `noise` is a figure of."""
        return bool(self.disturbances) and self.probe != NOISE

    def meets(self, floor: float) -> bool:
        """Where lower is better, the floor is the most that is allowed."""
        return self.merit >= (floor if self.better == "higher" else -floor)

    def as_json(self) -> dict[str, Any]:
        """A storage row has its settings among its keys, and `mib_per_s` for the value."""
        if self.probe == STORAGE:
            own = {**self.settings, "mib_per_s": self.value}
        else:
            own = {name: getattr(self, name) for name in ("probe", "subject", "unit", "better", "settings", "value")}
        figures = {"ci95": self.interval and list(self.interval), "samples": list(self.samples)}
        watched = {} if self.disturbances is None else {"disturbances": [it.as_json() for it in self.disturbances]}
        return {
            "case": self.name,
            **own,
            "status": self.status,
            "reason": self.reason,
            **figures,
            "verified": self.verified,
            **watched,
        }

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Measurement":
        """Raises ValueError, LookupError or TypeError for a damaged row."""
        name, status, probe = as_text(row["case"]), as_text(row["status"]), as_text(row.get("probe", STORAGE))
        value = as_number(row["mib_per_s" if probe == STORAGE else "value"]) if status == "ok" else None
        if status == "ok" and not value:
            raise ValueError(f"{name} is ok, but has no figure above 0")
        if probe == STORAGE:
            subject, unit, better, settings = row.get("dir") or "", "MiB/s", "higher", row
        else:
            subject, unit, better, settings = row["subject"], row["unit"], row["better"], dict(row["settings"])
        if better not in ("higher", "lower"):
            raise ValueError(f"`better` of {name} is neither higher nor lower")
        low, high = map(as_number, row.get("ci95") or (None, None))
        disturbances = row.get("disturbances")
        return cls(
            probe=probe,
            name=name,
            subject=as_text(subject),
            unit=as_text(unit),
            better="higher" if better == "higher" else "lower",
            status=status,
            reason=row.get("reason") and as_text(row["reason"]),
            value=value,
            interval=None if low is None or high is None else (low, high),
            samples=row.get("samples", ()),
            verified=row.get("verified"),
            settings=settings,
            disturbances=None if disturbances is None else list(map(Disturbance.from_json, disturbances)),
        )


def measurements_in(document: Mapping[str, Any]) -> list[Measurement]:
    return list(map(Measurement.from_json, document["results"]))


def best_of(run: Sequence[Measurement]) -> dict[tuple[str, str], Measurement]:
    """Of several engines for one case, the best counts. Any that was disturbed might have been the best."""
    best: dict[tuple[str, str], Measurement] = {}
    for each in sorted(run, key=lambda each: each.merit):
        worse = best.get((each.name, each.of_what), each)
        best[each.name, each.of_what] = replace(each, disturbances=each.disturbances or worse.disturbances)
    return best


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{str(value)[:40]} stands where text belongs")
    return value[:2000]


def as_number(value: Any) -> float | None:
    if value is not None and not (type(value) in (int, float) and 0 <= value < 1e18):
        raise ValueError(f"{repr(value)[:40]} stands where a number belongs")
    return value  # type: ignore[no-any-return]
