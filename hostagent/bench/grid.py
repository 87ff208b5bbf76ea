"""Lists of settings to the cases that they make."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..agent.errors import Failure
from .case import DEFAULT_SHAPES, ENGINES, QUEUED_ENGINES, TORCH_ENGINES, Case

_MOST_CASES = 10_000


def cases_of(fixed: Mapping[str, Any], axes: Mapping[str, Sequence[Any]]) -> list[Case]:
    """Every combination of the axes, which are named after Case's fields. With no block size: the default shapes."""
    axes = dict(axes)
    every_engine = "all" in axes.get("engine", ())
    if every_engine:
        axes["engine"] = ENGINES
    shapes = _shapes(axes.pop("pattern", None), axes.pop("block_size", None))
    if (count := len(shapes) * math.prod(map(len, axes.values()))) > _MOST_CASES:
        raise Failure(f"the flags make {count:,} cases, more than {_MOST_CASES:,}.", "Give shorter lists.")
    cases = []
    # Cases that can share a scratch file come together.
    outer = [name for name in ("size", "processes", "op") if name in axes]
    inner = [name for name in axes if name not in outer]
    for values in itertools.product(*(axes[name] for name in outer), shapes, *(axes[name] for name in inner)):
        settings = {**fixed, **dict(zip([*outer, "shape", *inner], values, strict=True))}
        settings["pattern"], settings["block_size"] = settings.pop("shape")
        if not every_engine or _makes_sense(settings):
            cases.append(Case(**_without_idle_settings(settings, several_engines=len(axes.get("engine", ())) > 1)))
    return sorted(dict.fromkeys(cases), key=lambda case: case.engine in TORCH_ENGINES)


def _shapes(patterns: Sequence[str] | None, sizes: Sequence[int] | None) -> list[tuple[str, int]]:
    if sizes:
        return list(itertools.product(patterns or ["seq"], sizes))
    return [shape for shape in DEFAULT_SHAPES if not patterns or shape[0] in patterns]


def _makes_sense(settings: Mapping[str, Any]) -> bool:
    if settings["engine"] in TORCH_ENGINES and settings.get("file"):
        return False
    return settings["engine"] != "torch_fast" or settings.get("op") == "write"


def _without_idle_settings(settings: dict[str, Any], *, several_engines: bool) -> dict[str, Any]:
    """Drop what an engine ignores, so that it does not run the same case many times."""
    engine, idle = settings.get("engine", "auto"), []
    if engine in TORCH_ENGINES:
        idle += ["pattern", "block_size", "threads"]
    else:
        idle += ["torch_format"]
    if engine != "torch_fast":
        idle += ["buffer_size"]
    if engine not in ("auto", *QUEUED_ENGINES):
        idle += ["queue_depth"]
    if engine not in ("auto", "libaio", "io_uring"):
        idle += ["submit", "overlap"]
    if engine != "io_uring" and several_engines:
        idle += ["sqpoll"]
    return {name: value for name, value in settings.items() if name not in idle}
