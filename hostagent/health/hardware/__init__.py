"""The checks of `health`. Each file has one, which may give findings under several names."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hostagent.base.errors import Failure
from hostagent.base.registry import class_in, names_in
from hostagent.base.sysfs import read_line

from ..checks import Check
from ..finding import Finding

_SAMPLES_IN_A_WINDOW = 20


@dataclass(frozen=True)
class Hardware(Check):
    """What the host does not have gives no finding. Any exception gives `unknown`."""

    # The names of its findings. Its docstring has a line for each, `name: when it fails`, which the manual shows.
    gives: ClassVar[tuple[str, ...]] = ()

    expect: dict[str, Any] = field(default_factory=dict)
    # What it kept at the gate's last check in this boot.
    memory: dict[str, Any] = field(default_factory=dict)
    # What the host has, by the keys of `expect`. Where there are several parts, a table of them.
    found: dict[str, Any] = field(default_factory=dict)

    def on_failure(self, failure: Failure) -> list[Finding]:
        return [Finding(name, "unknown", failure.cause, failure.fix) for name in self.gives]

    def on_silence(self) -> list[Finding]:
        return []

    def kept(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.found, self.memory

    def rise(self, counter: str, value: int, window: float) -> float:
        """How far a counter has risen in the last `window` seconds. The first reading gives 0."""
        now, samples = time.monotonic(), self.memory.setdefault(counter, [])
        if samples and value < samples[-1][1]:  # it was cleared
            samples.clear()
        while samples[1:] and samples[1][0] <= now - window:
            del samples[0]
        then, before = samples[0] if samples else (now, value)
        if not samples or now - samples[-1][0] >= window / _SAMPLES_IN_A_WINDOW:
            samples.append([now, value])
        return float((value - before) * window / max(now - then, window))


def or_fine(faults: list[Finding], name: str, detail: str) -> list[Finding]:
    return faults or [Finding(name, "ok", detail)]


def count_in(path: Path) -> int:
    return int(text) if (text := read_line(path)).isdecimal() else 0


def hardware_checks() -> dict[str, type[Hardware]]:
    return {name: class_in(__name__, name, Hardware) for name in sorted(names_in(Path(__file__).parent))}
