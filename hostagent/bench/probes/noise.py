"""How unevenly the same small piece of work runs on each CPU."""

import hashlib
import math
import os
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

from ..measurement import Measurement
from . import Probe

SAMPLES, SECONDS = 10, 1.0
# It stays in a core's own cache, and takes far less than a time slice. So most pieces meet no interruption.
_PIECE = bytes(128 << 10)
# With more, a turn on one CPU would be too short to meet a neighbour there.
_MOST_CPUS = 32


class Noise(Probe):
    unit = "%"
    better = "lower"

    def measure(self) -> Iterator[Measurement]:
        allowed = sorted(os.sched_getaffinity(0))
        stride = math.ceil(len(allowed) / _MOST_CPUS)
        samples = []
        try:
            for number in range(SAMPLES):
                visited = allowed[number % stride :: stride]
                samples.append({cpu: _timings(cpu, SECONDS / len(visited)) for cpu in visited})
        finally:
            os.sched_setaffinity(0, allowed)
        yield self.measured(percents(samples))


def _timings(cpu: int, seconds: float) -> list[float]:
    """They leave no gap, so that no interruption falls between two."""
    os.sched_setaffinity(0, [cpu])
    hashlib.sha256(_PIECE)
    began = last = time.perf_counter()
    timings = []
    while last - began < seconds:
        hashlib.sha256(_PIECE)
        now = time.perf_counter()
        timings.append(now - last)
        last = now
    return timings


def percents(samples: Sequence[Mapping[int, Sequence[float]]]) -> list[float]:
    """For each sample, how far a piece's time lay from its CPU's median, on average. CPUs may differ in speed."""
    usual = {}
    for cpu in set[int]().union(*samples):
        usual[cpu] = statistics.median(timing for sample in samples for timing in sample.get(cpu, ()))
    found = []
    for sample in samples:
        by_cpu = [statistics.fmean(abs(timing / usual[cpu] - 1) for timing in sample[cpu]) for cpu in sample]
        found.append(max(round(100 * statistics.fmean(by_cpu), 3), 0.001))
    return found
