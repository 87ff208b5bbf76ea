"""Lists of settings to the cases that they make."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.errors import Failure

from .case import DEFAULT_SHAPES, ENGINES, TORCH_ENGINES, Case, check_choice

_MOST_CASES = 10_000
_OF_TORCH, _OF_QUEUES = ["torch_format", "buffer_size"], ["submit", "overlap"]
# What each engine ignores is dropped, so that it does not run the same case many times.
_IGNORED = {
    **dict.fromkeys(["auto", "libaio", "io_uring"], _OF_TORCH),
    **dict.fromkeys(["posix", "cufile"], [*_OF_TORCH, *_OF_QUEUES, "queue_depth"]),  # noqa: RUF024
    "kvikio": [*_OF_TORCH, *_OF_QUEUES],
    "torch": [*_OF_QUEUES, "pattern", "threads", "block_size", "queue_depth", "buffer_size"],
    "torch_fast": [*_OF_QUEUES, "pattern", "threads"],
}


def cases_of(fixed: Mapping[str, Any], axes: Mapping[str, Sequence[Any]]) -> list[Case]:
    """Every combination of the axes, which are named after Case's fields. With no block size: the default shapes."""
    axes = dict(axes)
    every_engine = "all" in axes.get("engine", ())
    if every_engine:
        axes["engine"] = ENGINES
    idle_for_fast_writer = [] if "block_size" in axes else ["block_size"]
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
        check_choice("engine", engine := settings.get("engine", "auto"))
        idle = _IGNORED[engine] + (idle_for_fast_writer if engine == "torch_fast" else [])
        if engine != "io_uring" and len(axes.get("engine", ())) > 1:
            idle.append("sqpoll")
        if not every_engine or _makes_sense(settings):
            cases.append(Case(**{name: value for name, value in settings.items() if name not in idle}))
    return sorted(dict.fromkeys(cases), key=lambda case: case.engine in TORCH_ENGINES)


def _shapes(patterns: Sequence[str] | None, sizes: Sequence[int] | None) -> list[tuple[str, int]]:
    if sizes:
        return list(itertools.product(patterns or ["seq"], sizes))
    return [shape for shape in DEFAULT_SHAPES if not patterns or shape[0] in patterns]


def _makes_sense(settings: Mapping[str, Any]) -> bool:
    if settings["engine"] in TORCH_ENGINES and settings.get("file"):
        return False
    return settings["engine"] != "torch_fast" or settings.get("op") == "write"
