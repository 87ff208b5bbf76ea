"""What the `benchmark` role asks of the service, and whether a result answers it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from hostagent.base.errors import Failure, nearest
from hostagent.base.paths import FULL_TIER
from hostagent.base.values import figure
from hostagent.system import stored

from . import results
from .disturbance import in_words
from .measurement import MODEL_LOAD, STORAGE, Measurement, best_of, measurements_in
from .model.case import ModelCase
from .probes import PROBES
from .storage.case import CUFILE_ENGINES, Case
from .storage.grid import cases_of

SCHEMA = 1
REQUEST = FULL_TIER / "bench.json"


@dataclass(frozen=True)
class Request:
    dir: str
    size: int
    engine: str
    target: str
    gpus: list[int]
    seconds: float
    floor: dict[str, float]
    # Those that run after the storage.
    probes: list[str] = field(default_factory=list)
    # Identifies the code of the user's probes, since an edit may change their figures.
    probe_code: str = ""
    model: str = ""

    def probe_names(self) -> list[str]:
        return [STORAGE, *([MODEL_LOAD] if self.model else []), *self.probes]

    def model_case(self) -> ModelCase | None:
        settings: dict[str, Any] = {"target": self.target, "gpus": tuple(self.gpus), "seconds": self.seconds}
        return ModelCase(path=self.model, **settings) if self.model else None

    def cases(self) -> list[Case]:
        fixed = {
            "dirs": (self.dir,),
            "size": self.size,
            "target": self.target,
            "gpus": self.gpus,
            "seconds": self.seconds,
        }
        return cases_of(fixed, {"engine": [self.engine]})

    def check_floor(self) -> None:
        if self.engine in CUFILE_ENGINES and self.target == "host":
            raise Failure(f"{self.engine} cannot measure into host memory.", "Change `engine` or `target`.")
        if STORAGE in self.probes:
            raise Failure("`probes` names `storage`, which always runs.", "Take it out.")
        if MODEL_LOAD in self.probes:
            raise Failure("`probes` names `model_load`, which runs when `model` is set.", "Take it out.")
        if MODEL_LOAD in self.floor and not self.model:
            raise Failure("`floor` names `model_load`, and there is no model to load.", "Set `model` to its path.")
        names = {case.name for case in self.cases()} | set(map(PROBES.known, self.probe_names()[1:]))
        for name in self.floor:
            if name not in names:
                raise Failure(f"`floor` names `{name}`, which is no case of this benchmark.", nearest(name, names))

    def parameters(self) -> dict[str, Any]:
        """What decides the figures. A new floor needs no new run."""
        return {name: value for name, value in self.as_json().items() if name != "floor"}

    def as_json(self) -> dict[str, Any]:
        """With no probes and no model it is as in release bc090c6, whose results then still answer it."""
        return {name: value for name, value in asdict(self).items() if value or not name.startswith(("probe", "model"))}

    def complaints(self, document: results.Document) -> list[str]:
        """Why the result fails; empty if it does not."""
        found = measurements_in(document)
        excused = ("ok", "unavailable") if self.engine == "all" else ("ok",)
        complaints = [f"{_label(each, 'engine')}: {each.reason}" for each in found if each.status not in excused]
        for name in self.floor:
            if not any(each.name == name and each.value for each in found):
                complaints.append(f"{name} has a floor, but could not run.")
        for best in self._with_floors(found):
            on_host = best.probe == STORAGE and best.settings["target"] == "host"
            if on_host and self.target != "host" and document["host"]["gpus"]:
                complaints.append(f"{best.name} was measured into host memory, although the host has a GPU.")
            elif not (best.meets(self.floor[best.name]) or best.is_disturbed):
                complaints.append(self._miss(best))
        return complaints

    def doubts(self, document: results.Document) -> list[str]:
        """The floors that a disturbed figure missed. That says nothing against the host."""
        bests = self._with_floors(measurements_in(document))
        return [self._miss(best) for best in bests if best.is_disturbed and not best.meets(self.floor[best.name])]

    def _with_floors(self, found: list[Measurement]) -> list[Measurement]:
        """A floor holds for every subject and setting."""
        bests = best_of(found).values()
        return [best for name in self.floor for best in bests if best.name == name and best.value]

    def _miss(self, best: Measurement) -> str:
        side = "below its floor" if best.better == "higher" else "above its limit"
        miss = f"{_label(best)} reached {figure(best.value)} {best.unit}, {side} of {figure(self.floor[best.name])}."
        return f"{miss} It was disturbed: {in_words(best.disturbances)}." if best.disturbances else miss


def _label(measurement: Measurement, setting: str = "") -> str:
    where = measurement.settings.get(setting) if measurement.probe == STORAGE else measurement.of_what
    return f"{measurement.name} on {where}" if where else measurement.name


@dataclass(frozen=True)
class Installed:
    """The request as the role leaves it on the host."""

    request: Request
    metrics_dir: str | None = None
    schedule: str = ""

    @classmethod
    def load(cls) -> "Installed | None":
        if not (written := stored.load(REQUEST, SCHEMA)):
            return None
        try:
            return cls(Request(**written["request"]), written.get("metrics_dir"), written.get("schedule", ""))
        except (KeyError, TypeError):
            raise stored.Damaged(f"{REQUEST} is not what hostagent wrote.", "Run `hostagent provision`.") from None

    def text(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self), "request": self.request.as_json()}, indent=1) + "\n"
