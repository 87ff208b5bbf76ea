"""Whether a drop in speed is more than noise. Speeds are logarithms here, so a difference is a ratio."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import NormalDist, median

# The chance that noise alone passes the threshold anywhere in a report, however many hosts and cases that has.
_FALSE_ALARMS = 0.05
# However steady the hosts are, less than this is not worth a look.
_LEAST_DROP = -math.log(0.95)
# A few values say little of their own spread, so this is weighed in as if it had been seen twice.
_ASSUMED_SPREAD, _ASSUMED_WEIGHT = 0.03, 2
_MAD_TO_DEVIATION = 1.4826
_STRAY_DEVIATIONS = 3.5
_LONGEST_DIP = 2
_FEWEST_STEPS = 20


@dataclass(frozen=True)
class Usual:
    """Where some speeds lie, and how widely. Those that stray far count for neither."""

    level: float
    spread: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float], expected_spread: float = _ASSUMED_SPREAD) -> "Usual":
        level = median(values)
        distances = [abs(value - level) for value in values]
        reach = _STRAY_DEVIATIONS * max(_MAD_TO_DEVIATION * median(distances), expected_spread)
        near = [distance for distance in distances if distance <= reach]
        squares = sum(distance**2 for distance in near) + _ASSUMED_WEIGHT * expected_spread**2
        return cls(level, math.sqrt(squares / (len(near) - 1 + _ASSUMED_WEIGHT)), len(near))

    def least_drop(self, comparisons: int, runs: int = 1) -> float:
        """How far below `level` the middle of so many runs must lie."""
        # More than three runs add nothing, because runs that follow each other share the weather.
        error = self.spread * math.sqrt(1 / min(runs, 3) + math.pi / 2 / self.count)
        return max(_students_t(comparisons, self.count - 1 + _ASSUMED_WEIGHT) * error, _LEAST_DROP)


@cache
def _students_t(comparisons: int, freedom: int) -> float:
    """The Cornish-Fisher series. With very few values it falls short, but there the assumed spread is generous."""
    z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / comparisons)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


@dataclass(frozen=True)
class Noise:
    """What hosts of one kind have shown of themselves."""

    # From run to run, and what that suggests from host to host.
    spread: float
    spread_of_hosts: float
    # How deep a dip of one run, and of two, has been before it passed by itself, as with a busy neighbour.
    dips: tuple[float, ...]

    @classmethod
    def of(cls, histories: Sequence[Sequence[float]], errors_within_runs: Sequence[float]) -> "Noise":
        steps = [abs(one - other) for each in histories for one, other in pairwise(each)]
        spread = max(median(errors_within_runs or [0]), 0.005)
        dips = tuple(_usual_dip(histories, length) for length in range(1, _LONGEST_DIP + 1))
        if len(steps) < _FEWEST_STEPS:
            return cls(max(spread, _ASSUMED_SPREAD), max(spread, _ASSUMED_SPREAD), dips)
        spread = max(spread, _MAD_TO_DEVIATION * median(steps) / math.sqrt(2))
        return cls(spread, max(1.5 * spread, 0.02), dips)

    def explains(self, drop: float, runs: int) -> bool:
        return runs <= _LONGEST_DIP and drop <= self.dips[runs - 1]


def _usual_dip(histories: Iterable[Sequence[float]], length: int) -> float:
    depths = (
        min(each[start - 1], each[start + length]) - max(each[start : start + length])
        for each in histories
        for start in range(1, len(each) - length)
    )
    # The third deepest, so that an accident or two hides nothing; and a margin, because the next may be deeper.
    deepest = heapq.nlargest(3, depths)
    return 1.25 * deepest[-1] if len(deepest) == 3 else 0
