"""Interleaved samples, and their ratios."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def seconds_of(*argv: str | Path) -> float:
    # pip has compiled the peers, and a checkout would be compiled again at each run.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    run = subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{argv} failed:\n{run.stdout}{run.stderr}")
    return time.perf_counter() - began


def interleaved(tools: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each round starts with another tool, so that none always meets a rested machine."""
    names = list(tools)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            samples[name].append(tools[name]())
    return samples


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The ratio of medians, and the range of the rounds' own ratios."""
    each = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ours) / statistics.median(theirs):.2f} ({min(each):.2f} to {max(each):.2f})"
