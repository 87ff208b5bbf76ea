"""Whether a drop is more than noise. Figures are logarithms here, so a difference is a ratio."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import NormalDist, median

# The chance that noise alone passes the threshold anywhere in a report, however many hosts and cases that has.
_FALSE_ALARMS = 0.05
# However steady the hosts are, less than this is not worth a look.
LEAST_DROP = -math.log(0.95)
# A few values say little of their own spread, so this is weighed in as if it had been seen twice.
_ASSUMED_SPREAD, _ASSUMED_WEIGHT = 0.03, 2
_MAD_TO_DEVIATION = 1.4826
_STRAY_DEVIATIONS = 3.5
_LONGEST_DIP = 2
_FEWEST_STEPS = 20
# What a busy neighbour may take from one run: where it is too early to tell, and where a dip has been seen.
_UNTRIED_DIP, _SEEN_DIP = -math.log(3 / 4), -math.log(2 / 3)
# After so many runs of each host with no dip, the chance that the first comes now is under _FALSE_ALARMS.
_RUNS_TO_RULE_OUT_DIPS = 10
_DIP_DEVIATIONS = 4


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
        return max(_students_t(comparisons, self.count - 1 + _ASSUMED_WEIGHT) * error, LEAST_DROP)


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
    # How deep a dip of one run may be, for all that the few seen so far can tell.
    possible_dip: float

    @classmethod
    def of(cls, histories: Sequence[Sequence[float]], errors_within_runs: Sequence[float]) -> "Noise":
        steps = [abs(one - other) for each in histories for one, other in pairwise(each)]
        spread = max(median(errors_within_runs or [0]), 0.005)
        if len(steps) < _FEWEST_STEPS:
            spread = of_hosts = max(spread, _ASSUMED_SPREAD)
        else:
            spread = max(spread, _MAD_TO_DEVIATION * median(steps) / math.sqrt(2))
            of_hosts = max(1.5 * spread, 0.02)
        deepest = [_deepest_dips(histories, length) for length in range(1, _LONGEST_DIP + 1)]
        # The third deepest, so that an accident or two hides little; and a margin, because the next may be deeper.
        dips = tuple(1.25 * depths[2] if len(depths) == 3 else 0 for depths in deepest)
        if max(deepest[0], default=0) > max(_DIP_DEVIATIONS * spread, LEAST_DROP):
            return cls(spread, of_hosts, dips, _SEEN_DIP)
        return cls(spread, of_hosts, dips, _UNTRIED_DIP if median(map(len, histories)) < _RUNS_TO_RULE_OUT_DIPS else 0)

    def explains(self, drop: float, runs: int) -> bool:
        return runs <= _LONGEST_DIP and drop <= self.dips[runs - 1]


def _deepest_dips(histories: Iterable[Sequence[float]], length: int) -> list[float]:
    depths: list[float] = []
    for each in histories:
        # Plain comparisons: this runs for every measurement, and `min` and `max` take three times as long.
        inside = each[1:] if length == 1 else [one if one > other else other for one, other in pairwise(each[1:])]
        around = zip(each, inside, each[length + 1 :], strict=False)
        depths = sorted([*depths, *[(before if before < after else after) - dip for before, dip, after in around]])[-3:]
    return depths[::-1]
