"""Loads as rows of a result file, and the answer that they give."""

import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.values import figure, readable_bytes
from hostagent.base.version import __version__

from ..measurement import MODEL_LOAD, Measurement
from ..storage.bottleneck import Pace, judge
from ..storage.case import Case
from ..storage.outcome import figures_of, observed_source, unmeasured
from ..storage.sampling import MIB, Round
from .loaders import OWN, Loader
from .runner import ModelRunner

_CORE_SETTINGS = ("engine", "threads", "queue_depth", "block_size", "staging_size")
_FIGURES = ("seconds", "share_of_limit", "bound", "cached", "settings", "version")
_NO_SETTINGS = ("block_size", "queue_depth", "threads", "submit", "overlap")
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Series:
    """One loader's samples, all cold or all from the page cache."""

    runner: ModelRunner
    loader: Loader
    cached: bool
    loads: Sequence[Round]
    storage_alone: Pace
    copy_alone: Pace | None

    @property
    def seconds(self) -> float:
        return self.runner.size / MIB / statistics.median(load.mib_per_s for load in self.loads)

    @property
    def from_device(self) -> float:
        return statistics.median(load.from_device for load in self.loads)

    def judged(self) -> dict[str, Any]:
        cpus = len(os.sched_getaffinity(0))
        threads = self.runner.settled(self.cached, True).threads if self.loader is OWN else None
        state = "from a tmpfs" if self.runner.storage.in_memory else "from the page cache" if self.cached else "cold"
        name = f"{MODEL_LOAD}, {state}, takes {self.loader.label} {figure(self.seconds)} s"
        whole = Pace.median_of(self.loads, threads or cpus)
        verdict = judge(name, whole, self.storage_alone, self.copy_alone, cpus, "the loader itself bounds it")
        return verdict | {"case": MODEL_LOAD, "bound": "loader" if verdict["bound"] == "settings" else verdict["bound"]}

    def figures(self) -> dict[str, Any]:
        verdict = self.judged()
        if self.loader is OWN:
            settings = {name: getattr(self.runner.settled(self.cached, True), name) for name in _CORE_SETTINGS}
        else:
            settings = self.runner.variables(self.loader, self.cached)
        return {
            "seconds": float(f"{self.seconds:.6g}"),
            **figures_of(self.loads),
            "source": observed_source(Case(), self.runner.storage, self.from_device),
            "share_of_limit": verdict["share_of_limit"],
            "bound": verdict["bound"],
            "settings": settings,
        }


def not_loaded(runner: ModelRunner, loader: Loader, failure: Failure | None) -> Measurement:
    """It has the keys of a storage case, so that whatever reads those reads this."""
    row, model = unmeasured(runner.settings, failure, ()), runner.model
    row.name, row.subject = MODEL_LOAD, model.path if os.path.isdir(model.path) else os.path.dirname(model.path)
    row.settings = {
        **row.settings,
        **dict.fromkeys((*_NO_SETTINGS, *_FIGURES, "window")),
        "engine": loader.name,
        "backend": loader.backend,
        "dir": row.subject,
        "file": model.path,
        "size": runner.size,
        "tensors": model.tensors,
        "shards": len(model.shards),
    }
    return row


def loaded(main: Series, cached: Series | None = None) -> Measurement:
    runner, loader = main.runner, main.loader
    # GPUDirect Storage is a library's own choice, where the host has it.
    maybe_direct = loader is not OWN and os.path.exists("/proc/driver/nvidia-fs")
    row = not_loaded(runner, loader, None).as_json() | main.figures()
    row |= {"verified": True, "cached": cached and cached.figures()}
    row["data_path"] = "host" if runner.gpu is None else "unknown" if maybe_direct else "bounce"
    row["version"] = __version__ if loader is OWN else runner.about[loader.label]["version"]
    row["window"] = runner.window if len(runner.parts) > 1 else None
    return Measurement.from_json(row)


def verdict(alike: Sequence[Series]) -> dict[str, Any]:
    """For all that loaded in one state of the cache: what bounds the fastest, and which library to use."""
    ranked = sorted(alike, key=lambda series: series.seconds)
    fastest, runner = ranked[0], ranked[0].runner
    answer: dict[str, Any] = fastest.judged() | {"cache": "warm" if fastest.cached else "cold", "best": None}
    sentences = [answer["text"]]
    if (count := len(runner.parts)) > 1:
        window = readable_bytes(runner.window)
        sentences.append(f"The model is larger than its window of {window}, and was loaded in {count} parts.")
    if best := next((series for series in ranked if series.loader is not OWN), None):
        answer["best"] = _to_paste(best)
        reached = f"{figure(best.seconds)} s, {best.judged()['share_of_limit']:.0%} of the limit"
        sentences.append(f"The fastest library is {best.loader.label}: {reached}.")
    return answer | {"text": " ".join([*sentences, *(doubt for series in alike for doubt in _doubts(series))])}


def _doubts(series: Series) -> Iterator[str]:
    """The cache was not in the state that was asked for."""
    share = min(series.from_device, 1)
    if series.runner.storage.counts_io and (share if series.cached else 1 - share) > _STRAY_SHARE:
        cause = "the model may not fit in memory" if series.cached else "a process may have the files mapped"
        yield f"Doubtful: {series.loader.label} read {share:.0%} of its bytes from the disk, so {cause}."


def _to_paste(series: Series) -> dict[str, Any]:
    runner, loader = series.runner, series.loader
    about, variables = runner.about[loader.label], runner.variables(loader, series.cached)
    files = [shard.path for shard in runner.model.shards]
    return {
        "engine": loader.name,
        "backend": loader.backend,
        "python": loader.python(files, about["framework"], about["device"], variables),
        "vllm": loader.vllm_command(os.path.commonpath(list(map(os.path.dirname, files))), variables),
    }
