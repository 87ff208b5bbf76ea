"""Faults that a host's overall speed hides: the wrong part, one slow GPU of several, a long tail of latency."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median, median_high
from typing import Any

from hostagent.base.values import figure
from hostagent.health import peers
from hostagent.health.expectations import KEYS
from hostagent.health.verdict import Health

from .findings import Finding, Series
from .history import HostHistory
from .host_facts import Difference
from .records import ASKED, BenchmarkRun, Setup

# The facts that `health` compares too, with its names for them.
_KEYS = {"CPUs": "cpus", "memory": "memory", "GPUs": "gpus", "PCIe width": "pcie_width", "disk": "disk_model"}
_FAMILY = ("instance type", "arch", "CPU", "GPU")
_SHORTEST_US = 0.001
_FOLDER = ASKED.index("dir")


def odd_hardware(hosts: Sequence[HostHistory], verdicts: Mapping[str, Health]) -> Iterator[Finding]:
    """Hosts with less than their twins, or with a disk that too few share to form a group. Fills `oddities`."""
    families: dict[tuple[Any, ...], list[tuple[HostHistory, BenchmarkRun]]] = {}
    for host in (host for host in hosts if host.current):
        # A run describes only the disks that it measured, so it is compared with runs on the same folders.
        run = max((each[-1].run for each in host.current.values()), key=lambda run: (run.by_service, run.time))
        folders = frozenset(setup[_FOLDER] for setup, each in host.current.items() if each[-1].run is run)
        families.setdefault((*map(dict(run.facts).get, _FAMILY), folders - {None}), []).append((host, run))
    for family in families.values():
        facts = {host.name: dict(run.facts) for host, run in family}
        counts = {fact: Counter(each[fact] for each in facts.values() if fact in each) for fact in _KEYS}
        odd = peers.odd_hardware({name: Health([], found=_as_found(each)) for name, each in facts.items()})
        for host, run in family:
            # Where the host's gate has an `expect` for it, that settles it.
            settled = {check.name for check in verdicts[host.name].checks} if host.name in verdicts else set()
            statuses = {check.name: check.status for check in odd[host.name] if check.name not in settled}
            for fact, key in ((fact, key) for fact, key in _KEYS.items() if key in statuses):
                value, (usual, others) = facts[host.name][fact], counts[fact].most_common(1)[0]
                is_lone_disk = fact == "disk" and counts[fact][value] < peers.FEWEST <= others
                if statuses[key] == "fail" or (is_lone_disk and len(statuses) == 1):
                    host.oddities.append(difference := Difference(fact, value, usual))
                    what = f"{fact} {value}, where {others:,} like hosts have {usual}"
                    yield Finding(
                        "odd", host.name, (), "hardware", None, None, run.started, what, [difference], fix=KEYS[key].fix
                    )


def _as_found(facts: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for fact, key in _KEYS.items():
        numbers = facts.get(fact, "").removesuffix(" GiB").replace(", ", " ").replace(",", "").split()
        if fact == "disk" and fact in facts:
            found[key] = facts[fact]
        elif numbers and all(map(str.isdecimal, numbers)):
            found[key] = min(map(int, numbers)) << (30 if fact == "memory" else 0)
    return found


def slow_parts(groups: Sequence[Sequence[Series]]) -> Iterator[Finding]:
    """A GPU or folder far slower than the host's others, unless it is so on all like hosts."""
    siblings: dict[tuple[str, BenchmarkRun, Setup], list[Series]] = {}
    for group in groups:
        pools: dict[str, list[tuple[Series, str, float, float]]] = {}
        for series in (series for series in group if series.newest.value):
            parts = {name: speed for name, speed in series.newest.parts.items() if speed}
            for name, speed in parts.items():
                if len(group) >= peers.FEWEST or _has_like_parts(series):
                    pool = name if len(group) >= peers.FEWEST else series.host
                    pools.setdefault(pool, []).append((series, name, speed, median_high(parts.values())))
            # A probe gives each GPU a series of its own, which is compared with like hosts' where there are any.
            if len(group) < peers.FEWEST and series.newest.scale.subject.startswith("GPU ") and _has_like_parts(series):
                key = series.setup[0], *series.newest.scale._replace(subject="")
                siblings.setdefault((series.host, series.newest.run, key), []).append(series)
        for members in pools.values():
            costs = [others / speed for _, _, speed, others in members]
            for (series, name, speed, others), _ in peers.outliers(members, costs, 1 / peers.SLOW):
                if speed < others * peers.SLOW:
                    yield _slow_part(series, name, speed, others)
    for own in siblings.values():
        costs = [series.newest.value**-series.sign for series in own]
        for series, usual in peers.outliers(own, costs, 1 / peers.SLOW):
            yield _slow_part(series, series.newest.scale.subject, series.newest.value, usual**-series.sign)


def _has_like_parts(series: Series) -> bool:
    facts = dict(series.newest.run.facts)
    return not any(", " in facts.get(name, "") for name in ("GPU", "disk", "file system"))


def _slow_part(series: Series, name: str, value: float, usual: float) -> Finding:
    what = f"{name} reached {figure(value)} {series.unit}, where the host's others reach {figure(usual)}"
    return _finding("part", series, value, usual, what, series.unit)


def long_tails(group: Sequence[Series]) -> Iterator[Finding]:
    """A p99 far above like hosts'. A deeper queue alone explains a longer wait, and `auto` picks the depth."""
    timed = [series for series in group if series.newest.value and (series.figures.latency[2] or 0) >= _SHORTEST_US]
    tails = {series: series.figures.latency[2] or 0 for series in timed}
    scales = tails, {series: tail / _in_flight(series) for series, tail in tails.items()}
    far = Counter(series for each in scales for series, _ in peers.outliers(timed, [*each.values()], peers.LONG_TAIL))
    usual = [median(each.values()) for each in scales] if far else []
    for series in far:
        if all(each[series] > peers.LONG_TAIL * middle for each, middle in zip(scales, usual, strict=True)):
            times = f"{tails[series] / usual[0]:.0f} times the {figure(usual[0])} of {len(timed) - 1:,} like hosts"
            what = f"a p99 latency of {figure(tails[series])} \u00b5s, {times}"
            yield _finding("tail", series, tails[series], usual[0], what, "us")


def _in_flight(series: Series) -> float:
    settings = series.newest.named_settings()
    return float((settings["queue_depth"] or 1) * (settings["threads"] or 1))


def _finding(kind: str, series: Series, value: float, usual: float, what: str, unit: str) -> Finding:
    started = series.newest.run.started
    return Finding(kind, series.host, series.setup, series.label, value, float(f"{usual:.6g}"), started, what, [], unit)
