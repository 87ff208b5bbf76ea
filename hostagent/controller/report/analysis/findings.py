"""Outliers among hosts of the same hardware, regressions against a host's own past, and the facts that differ."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median, median_high, median_low

from hostagent.base.values import figure
from hostagent.bench.measurement import NOISE
from hostagent.health.peers import FEWEST

from .. import grouped
from .history import Fleet
from .host_facts import Difference, differences, tally
from .noise import LEAST_DROP, Noise, Usual
from .records import Point, Setup

# Among more, one host hardly moves the usual, which is then worked out once for all.
_MANY_HOSTS = 40
_PAST_RUNS = 30
# How many runs ago a regression may have begun. After the last of these, the slower speed is the new normal.
_ONSETS = (1, 2, 3, 5, 8, 13, 21, 30)
_AROUND_A_STEP, _MOST = 3, 0.6
_HOW_IT_RAN = ("engine", "source", "data_path")
# Hosts form two groups if each has this share of them, and they lie this far apart.
_LEAST_GROUP, _LEAST_GAP = 0.25, -math.log(0.9)
# A fact tells two groups apart if this share of one has it, and this share of the other does not.
_TELLING = 0.8
# Among fewer, `auto` may have given each group an engine of its own by chance.
_HOSTS_TO_BLAME_ENGINE = 12
# Added to the figure of `noise`, in percent. A rise from 0.1 to 0.2 is then as small a matter as it is to a benchmark.
_NOISE_OFFSET = 5
KINDS = {
    **{kind: f"{kind}s" for kind in ("outlier", "regression", "failure", "silence")},
    "odd": "odd_hardware",
    "part": "slow_parts",
    "tail": "long_tails",
}


@dataclass(frozen=True)
class Finding:
    kind: str  # one of KINDS, which gives its key in the JSON
    host: str
    setup: Setup
    case: str
    value: float | None
    usual: float | None
    since: str
    what: str
    differences: list[Difference]
    unit: str | None = None
    # If it is one of a slow group: how many hosts the faster group has.
    faster_hosts: int = 0
    fix: str = ""

    @property
    def share_lost(self) -> float:
        return 1 - min(self.value / self.usual, self.usual / self.value) if self.value and self.usual else 1


def depth(share_lost: float) -> float:
    """A loss as a difference of levels."""
    return -math.log(max(1 - share_lost, 1e-9))


class Series:
    """One host's runs of one setup."""

    def __init__(self, host: str, setup: Setup, label: str, points: Sequence[Point]) -> None:
        self.host, self.setup, self.label = host, setup, label
        self._points, self.newest = points, points[-1]
        self.figures = self.newest.figures
        self.measured = [each for each in points if each.value]
        self.unit, self.sign = self.newest.scale.unit, 1 if self.newest.scale.better == "higher" else -1
        self._offset = _NOISE_OFFSET if self.newest.scale.probe == NOISE else 0
        # Logarithms, turned so that a lower level is always the worse one.
        self.levels = [self.sign * math.log(each.value + self._offset) for each in self.measured]
        # A later run of the same case, which found no GPU to measure into.
        self.fallback: Point | None = None

    @property
    def best_level(self) -> float | None:
        """That of the better end of the newest interval."""
        end = self.figures.high if self.sign > 0 else self.figures.low
        return self.sign * math.log(max(end, self.newest.value / 1e6) + self._offset) if end is not None else None

    def undisturbed(self) -> "Series | None":
        """What may be judged: a disturbed run says nothing of its host."""
        points = [each for each in self._points if not each.conditions.disturbed_by]
        if len(points) == len(self._points):
            return self
        if not points:
            return None
        series = Series(self.host, self.setup, self.label, points)
        series.fallback = self.fallback
        return series

    def runs_below(self, level: float) -> int:
        """How many in a row, up to the newest."""
        return next((n for n, speed in enumerate(reversed(self.levels)) if speed >= level), len(self.levels))

    def is_surely_below(self, usual: Usual, level: float, noise: Noise) -> bool:
        """Not if its own interval reaches the usual, nor if such drops have come and gone before."""
        runs = self.runs_below((usual.level + level) / 2)
        if not runs or (self.best_level is not None and self.best_level >= usual.level):
            return False
        drop = usual.level - max(self.levels[-runs:])
        if runs == 1 < len(self.levels) and drop <= noise.possible_dip:
            changed = {each.fact for each in _changes(*self.measured[-2:])}
            if changed <= {"engine"}:  # nothing tells it from a busy neighbour, until the next run
                return False
        return not noise.explains(drop, runs)

    def dropped_at(self, place: int, drop: float) -> bool:
        """Whether most of `drop` came with that run, and not little by little."""
        before, after = self.levels[max(place - _AROUND_A_STEP, 0) : place], self.levels[place : place + _AROUND_A_STEP]
        return median(before) - median(after) > drop * _MOST

    def changed_harmlessly(self, fact: str, drop: float) -> bool:
        """Whether the fact took its present value at a time when the speed held."""
        now = _facts(self.newest).get(fact)
        other = (n for n in reversed(range(len(self.measured))) if _facts(self.measured[n]).get(fact) != now)
        return any(not self.dropped_at(place + 1, drop) for place in islice(other, 1))

    def finding(self, kind: str, than: Usual, since: Point, whose: str, suspects: list[Difference]) -> Finding:
        value, usual = self.newest.value, math.exp(self.sign * than.level) - self._offset
        side = "below" if self.sign > 0 else "above"
        what = f"{figure(value)} {self.unit}, {abs(1 - value / usual):.0%} {side} the {figure(usual)} of {whose}"
        usual = round(usual, 1) if usual >= 10 else float(f"{usual:.4g}")
        started = since.run.started
        return Finding(kind, self.host, self.setup, self.label, value, usual, started, what, suspects, self.unit)


def peer_groups(fleet: Fleet) -> dict[tuple[str, Setup], list[Series]]:
    """The series that can be compared: the same setup on the same hardware."""
    groups: dict[tuple[str, Setup], list[Series]] = {}
    for host in fleet.hosts:
        its = [Series(host.name, setup, host.labels[setup], each) for setup, each in host.current.items()]
        for series in its:
            series.fallback = next((other.newest for other in its if _fell_back(series.newest, other.newest)), None)
            groups.setdefault((host.group_with(series.newest.run.facts), series.setup), []).append(series)
    return groups


def undisturbed(groups: Iterable[Sequence[Series]]) -> list[list[Series]]:
    judged = (list(filter(None, map(Series.undisturbed, group))) for group in groups)
    return list(filter(None, judged))


def _fell_back(earlier: Point, later: Point) -> bool:
    if not (later.run.any_target and earlier.value and later.run.time > earlier.run.time):
        return False
    old, new = earlier.named_settings(), later.named_settings()
    return (old["target"], new["target"], old["case"]) == ("gpu", "host", new["case"])


def find(groups: Sequence[Sequence[Series]]) -> list[Finding]:
    comparisons = 2 * sum(map(len, groups))
    findings: list[Finding] = []
    for group in groups:
        working = [series for series in group if series.newest.value]
        errors = [(each.best_level - each.levels[-1]) / 2 for each in working if each.best_level is not None]
        noise = Noise.of([series.levels for series in group], errors)
        findings += _outliers(working, noise, comparisons)
        regressions = {series: found for series in working if (found := _regression(series, noise, comparisons))}
        findings += (regressions | dict(_hit_by_the_same_change(working, regressions))).values()
        findings += filter(None, (_failure(series, bool(working)) for series in group))
    return findings


def _facts(point: Point) -> dict[str, str]:
    settings = point.named_settings()
    return dict(point.run.facts) | {n.replace("_", " "): str(settings[n]) for n in _HOW_IT_RAN if settings[n]}


def _outliers(group: Sequence[Series], noise: Noise, comparisons: int) -> Iterator[Finding]:
    if len(group) < FEWEST:
        return
    levels, slow = [series.levels[-1] for series in group], {}
    expected = noise.spread_of_hosts
    of_all = Usual.of(levels, expected)
    faster = _faster_group(levels, expected, comparisons)
    if faster and median(_earliest(each) for each in group if each.levels[-1] >= faster[1]) < faster[1]:
        faster = None  # an upgrade has reached some hosts, which is no fault of the others
    for place, series in enumerate(group):
        if faster:
            usual, least = faster[0], faster[0].level - faster[1]
        else:
            usual = of_all if len(group) > _MANY_HOSTS else Usual.of(levels[:place] + levels[place + 1 :], expected)
            least = usual.least_drop(comparisons)
        if usual.level - levels[place] > least and series.is_surely_below(usual, levels[place], noise):
            slow[series] = usual
    if not slow:
        return
    healthy, theirs = (tally(_facts(each.newest) for each in group if (each in slow) == side) for side in (False, True))
    faster_hosts = sum(level >= faster[1] for level in levels) if faster else 0
    than = f"the {faster_hosts:,} faster hosts" if faster else f"{len(group) - 1:,} like hosts"
    for series, usual in slow.items():
        since = series.measured[-series.runs_below((usual.level + series.levels[-1]) / 2)]
        unusual, drop = _unusual(_facts(series.newest), healthy), usual.level - series.levels[-1]
        suspects = [each for each in unusual if not series.changed_harmlessly(each.fact, drop)]
        if faster:  # among so many, some are bound to share a rare fact by chance
            suspects = [it for it in suspects if min(_share(theirs, it), 1 - _share(healthy, it)) >= _TELLING]
            suspects = [it for it in suspects if it.fact != "engine" or len(group) >= _HOSTS_TO_BLAME_ENGINE]
        yield replace(series.finding("outlier", usual, since, than, suspects), faster_hosts=faster_hosts)


def _earliest(series: Series) -> float:
    return median_low(series.levels[-_PAST_RUNS:-1][:_AROUND_A_STEP] or series.levels)


def _share(hosts: Mapping[str, Counter[str]], having: Difference) -> float:
    values = hosts.get(having.fact, Counter(["none"]))
    return values[having.value] / values.total()


def _faster_group(levels: Sequence[float], expected_spread: float, comparisons: int) -> tuple[Usual, float] | None:
    """If the hosts fall into two groups, whose middle is the usual of neither: the faster, and where it begins."""
    ranked, fewest = sorted(levels), max(2, _LEAST_GROUP * len(levels))
    inner = int(fewest / 2)
    border = (ranked[inner] + ranked[-1 - inner]) / 2
    slower, faster = [each for each in ranked if each < border], [each for each in ranked if each >= border]
    if min(len(slower), len(faster)) < fewest:
        return None
    low, high = Usual.of(slower, expected_spread), Usual.of(faster, expected_spread)
    within = Usual.of(
        [*(each - low.level for each in slower), *(each - high.level for each in faster)], expected_spread
    )
    # Any hosts, cut in two, spread less within each half.
    within = replace(within, spread=max(within.spread, expected_spread))
    gap = median_low(faster) - median_high(slower)  # of two hosts, one alone would move the median
    return (high, border) if gap > max(within.least_drop(comparisons), _LEAST_GAP) else None


def _unusual(facts: Mapping[str, str], others: Mapping[str, Counter[str]]) -> list[Difference]:
    """Those that fewest of the others share come first."""
    shared = {name: values[facts.get(name, "none")] / values.total() for name, values in others.items()}
    if shared.get("engine", 0) > 0.1:  # `auto` often has two that are as good
        del shared["engine"]
    rare = (Difference(n, facts.get(n, "none"), others[n].most_common(1)[0][0]) for n in shared if shared[n] < 0.5)
    return sorted((each for each in rare if each.value != each.usual), key=lambda each: shared[each.fact])


def _regression(series: Series, noise: Noise, comparisons: int) -> Finding | None:
    levels = series.levels
    for runs in (runs for runs in _ONSETS if runs < len(levels)):
        past, level = levels[-runs - _PAST_RUNS : -runs], median(levels[-runs:])
        if median(past) - level <= LEAST_DROP:
            continue
        usual = Usual.of(past, noise.spread)
        lasted = series.runs_below((usual.level + level) / 2)
        is_lower = usual.level - level > usual.least_drop(comparisons * 2, runs)
        if is_lower and runs / 2 < lasted < len(levels) and series.is_surely_below(usual, level, noise):
            good, bad = series.measured[-lasted - 1], series.measured[-lasted]
            than = f"its own past, since {bad.run.started[:10]}"
            engines = {_facts(each).get("engine") for each in series.measured[-lasted - _PAST_RUNS : -lasted]}
            changes = [each for each in _changes(good, bad) if each.fact != "engine" or each.value not in engines]
            sudden = series.dropped_at(len(levels) - lasted, usual.level - median(levels[-min(lasted, 3) :]))
            return series.finding("regression", usual, bad, than, changes if sudden else [])
    return None


def _hit_by_the_same_change(
    group: Sequence[Series], regressions: Mapping[Series, Finding]
) -> Iterator[tuple[Series, Finding]]:
    """Once several hosts have shown what a change costs, it takes less to show that it cost another the same."""
    drops = grouped((change, depth(each.share_lost)) for each in regressions.values() for change in each.differences)
    proven = {change: median(each) for change, each in drops.items() if len(each) >= FEWEST and change.fact != "engine"}
    for series in group if proven else ():
        if series in regressions and regressions[series].differences:
            continue
        points, levels = series.measured, series.levels
        for place in range(len(points) - 1, max(len(points) - 1 - _ONSETS[-1], 0), -1):
            if points[place - 1].run.facts == points[place].run.facts:
                continue
            changes, usual = _changes(points[place - 1], points[place]), Usual.of(levels[:place][-_PAST_RUNS:])
            drop = usual.level - max(median(levels[place:]), median(levels[place:][-_AROUND_A_STEP:]))
            is_as_deep = any(drop > max(proven[each] / 2, LEAST_DROP) for each in changes if each in proven)
            if is_as_deep and levels[-1] < usual.level and series.dropped_at(place, drop):
                than = f"its own past, since {points[place].run.started[:10]}"
                suspects = [each for each in changes if each.fact != "engine"]
                yield series, series.finding("regression", usual, points[place], than, suspects)
                break


def _changes(before: Point, after: Point) -> list[Difference]:
    return differences(_facts(before), _facts(after))


def _failure(series: Series, others_work: bool) -> Finding | None:
    """A case that gives no figure, although it once did here, or does elsewhere."""
    newest = series.fallback or series.newest
    if series.fallback:
        what = "measured into host memory, and no longer into the GPU"
    elif not newest.value and (series.measured or (others_work and newest.conditions.status == "failed")):
        what = f"{newest.conditions.status}: {newest.conditions.reason}"
    else:
        return None
    changes = [each for good in series.measured[-1:] for each in _changes(good, newest) if each.value != "unknown"]
    return Finding("failure", series.host, series.setup, series.label, None, None, newest.run.started, what, changes)
