"""From a safetensors model's files into GPU or host memory, by each loader."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.values import readable_bytes

from ..measurement import Measurement
from ..model import outcome
from ..model.case import ModelCase
from ..model.loaders import OWN, Loader, loaders_named
from ..model.outcome import Series
from ..model.runner import ModelRunner
from ..storage.bottleneck import Pace
from ..storage.conditions import of_machine
from ..storage.core.bindings import library
from ..storage.sampling import Round, watched_rounds
from . import Probe

_SMALL_BYTES = 256 << 20


class ModelLoad(Probe):
    unit = "MiB/s"

    def __init__(self, tell: Callable[[str], None], case: ModelCase | None = None) -> None:
        super().__init__(tell)
        if not case:
            raise Failure("the probe `model_load` needs a model.", "Give --model, or `model` in the benchmark step.")
        self.loaders, self.runner = loaders_named(case.loaders), ModelRunner(case, tell)
        library()  # with no compiler there is no run, rather than a result that failed
        self.places = [self.runner.model.shards[0].path]
        self._current = self.loaders[0]

    def notes(self, host: Mapping[str, Any]) -> Iterator[str]:
        runner = self.runner
        yield from of_machine([runner.settings], host, runner.admission.gpus)
        if runner.size < _SMALL_BYTES:
            yield f"A model of {readable_bytes(runner.size)} loads too quickly for a steady figure."
        if runner.model.left_out:
            yield f"These files in the folder are not part of the model: {', '.join(runner.model.left_out)}."
        if len(runner.case.gpus) > 1:
            yield f"A model is loaded into one GPU, here GPU {runner.gpu}."

    def measure(self) -> Iterator[Measurement]:
        runner, states, done = self.runner, self.runner.cache_states, list[Series]()
        copy = cache(runner.copy_alone)

        @cache
        def limits(cached: bool) -> tuple[Pace, Pace | None]:
            self.tell("model_load: measuring the storage alone and the copy alone")
            return runner.storage_alone(cached), copy()

        with runner:
            for loader in self.loaders:
                self._current = loader
                try:
                    series = [Series(runner, loader, it, self._loads(loader, it), *limits(it)) for it in states]
                except Failure as failure:
                    yield outcome.not_loaded(runner, loader, failure)
                else:
                    done += series
                    yield outcome.loaded(*series)
                if loader is not OWN:
                    runner.end(loader)
        by_state = ([series for series in done if series.cached == cached] for cached in states)
        self.verdicts = [outcome.verdict(alike) for alike in by_state if alike]

    def failed(self, reason: str, subject: str = "") -> Measurement:
        return outcome.not_loaded(self.runner, self._current, Failure(reason))

    def _loads(self, loader: Loader, cached: bool) -> list[Round]:
        repeats = self.runner.case.repeats

        def take(number: int) -> Round:
            self.tell(f"model_load, {loader.label}, {'cached' if cached else 'cold'}: sample {number + 1} of {repeats}")
            return self.runner.sample(loader, cached)

        return watched_rounds(take, repeats)
