"""Compare hosts with each other, and a host's GPUs with each other."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hostagent.base.values import figure
from hostagent.bench.measurement import Measurement

from .expectations import KEYS, Rule, described, parts_of
from .finding import Finding
from .floors import label, slow
from .verdict import Health

T = TypeVar("T")
FEWEST = 3
# A figure is slow below this share of its peers', and a tail long above this many times theirs. Both must also lie
# this many deviations out, so that a noisy fleet raises no alarm.
SLOW = 0.75
LONG_TAIL = 5
_DEVIATIONS = 5
_MANY_ROWS = 20
_MODELS = ("cpu_model", "gpu_model")
_SIZES = ("cpus", "memory", "gpus")


def usual_values(key: str, healths: Collection[Health]) -> list[Any]:
    """Those that more than half of the hosts have."""
    owned = [set(parts_of(each.found[key]).values()) for each in healths if each.found.get(key, {}) != {}]
    if key == "memory" and owned:
        middle = statistics.median_low(map(min, owned))
        owned = [{middle} if _is_same_memory(min(each), middle) else each for each in owned]
    counts = Counter(value for each in owned for value in each)
    return sorted(value for value, count in counts.items() if count > len(owned) / 2)


def _is_same_memory(one: int, other: int) -> bool:
    return abs(one - other) <= max(other // 100, 1 << 30)


def odd_hardware(healths: Mapping[str, Health]) -> dict[str, list[Finding]]:
    """A host fails if it has less than its twins. Any other difference may be meant, and only warns."""
    findings: dict[str, list[Finding]] = {host: [] for host in healths}
    if len(healths) < FEWEST:
        return findings
    usual = {key: usual_values(key, healths.values()) for key in KEYS}
    odd = {host: _odd_parts(health, usual) for host, health in healths.items()}
    sharing = Counter(_oddity(key, parts) for own in odd.values() for key, parts in own.items())
    for host, own in odd.items():
        is_a_twin = own.keys().isdisjoint(_MODELS) and len(own.keys() & _SIZES) < 2
        for key, parts in own.items():
            about = KEYS[key]
            is_rare = sharing[_oddity(key, parts)] < max(FEWEST, len(healths) / 4)
            lacks = about.rule is not Rule.GLOB and min(parts.values()) < min(usual[key])
            has = ", ".join(described(key, *part) for part in parts.items())
            detail = f"{has}, where most hosts have {' and '.join(map(about.shown, usual[key]))}"
            if lacks and is_a_twin and is_rare:
                findings[host].append(Finding(key, "fail", detail, about.fix, about.action))
            else:
                findings[host].append(Finding(key, "warn", detail, "Set `expect` to settle it."))
    return findings


def worn_gpus(healths: Mapping[str, Health]) -> dict[str, list[Finding]]:
    """Warnings of GPUs that work, and stand out among all of their model."""
    findings: dict[str, list[Finding]] = {host: [] for host in healths}
    for key in "pcie_generation", "remapped_rows":
        by_model: dict[str, list[tuple[str, str, int]]] = {}
        for host, health in healths.items():
            for gpu, value in health.found.get(key, {}).items():
                model = health.found.get("gpu_model", {}).get(gpu)
                by_model.setdefault(model, []).append((host, gpu, value))
        for pool in by_model.values():
            if len(pool) < FEWEST:
                continue
            usual = statistics.median_high(value for _, _, value in pool)
            for host, gpu, value in pool:
                if key == "pcie_generation" and value < usual:
                    detail = f"{gpu} runs at PCIe {value} under load, where its peers run at {usual}"
                    findings[host].append(Finding(key, "warn", detail, "Reseat the card or its riser."))
                elif key == "remapped_rows" and value >= max(_MANY_ROWS, usual * 10):
                    detail = f"{gpu} has {value} remapped rows, where its peers have {usual}"
                    findings[host].append(Finding(key, "warn", detail, "Ask the vendor about its memory."))
    return findings


def _oddity(key: str, parts: Mapping[str, Any]) -> tuple[Any, ...]:
    return (key, parts[""] >> 31) if key == "memory" else (key, *set(parts.values()))


def _odd_parts(health: Health, usual: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """By key, the parts that differ from what most hosts have."""
    odd: dict[str, dict[str, Any]] = {}
    for key, values in usual.items():
        if not values:
            continue
        for part, value in parts_of(health.found.get(key, {})).items():
            is_usual = _is_same_memory(value, values[0]) if key == "memory" else value in values
            if not is_usual:
                odd.setdefault(key, {})[part] = value
    return odd


def pools(healths: Mapping[str, Health]) -> list[list[tuple[str, Measurement]]]:
    """The undisturbed speeds that should be alike, with their hosts."""
    found: dict[tuple[Any, ...], list[tuple[str, Measurement]]] = {}
    for host, health in healths.items():
        models = parts_of(health.found.get("gpu_model", {}))
        for each in health.figures:
            if each.value and each.better == "higher" and not each.is_disturbed:
                gpu_model = models.get(each.subject) or models.get("GPU 0")
                key = (health.found.get("cpu_model"), gpu_model, *series_of(each))
                found.setdefault(key, []).append((host, each))
    return list(found.values())


def series_of(measurement: Measurement) -> tuple[Any, ...]:
    return measurement.name, *map(measurement.settings.get, ("direction", "target", "dir", "size"))


def odd_figures(healths: Mapping[str, Health]) -> dict[str, dict[tuple[Any, ...], Finding]]:
    """For each host, by what was measured."""
    findings: dict[str, dict[tuple[Any, ...], Finding]] = {host: {} for host in healths}
    for pool in pools(healths):
        for (host, each), usual in outliers(pool, [1 / (each.value or 1) for _, each in pool], 1 / SLOW):
            findings[host][(each.subject, *series_of(each))] = slow(each, f"where its peers reach {figure(1 / usual)}")
        timed = [(host, each) for host, each in pool if _p99(each)]
        for (host, each), usual in outliers(timed, [_p99(each) for _, each in timed], LONG_TAIL):
            detail = f"{label(each)} has a p99 latency of {figure(_p99(each))} µs, where its peers have {figure(usual)}"
            findings[host][("p99", each.subject, *series_of(each))] = replace(slow(each, ""), detail=detail)
    return findings


def _p99(measurement: Measurement) -> float:
    return float((measurement.settings.get("latency_us") or {}).get("p99") or 0)


def outliers(pool: Sequence[T], costs: Sequence[float], times: float) -> Iterator[tuple[T, float]]:
    """Those that cost far more than the usual, with the usual."""
    logs = [math.log(cost) for cost in costs]
    if len(logs) < FEWEST:
        return
    middle = statistics.median(logs)
    deviation = 1.4826 * statistics.median(abs(each - middle) for each in logs)
    limit = middle + max(math.log(times), _DEVIATIONS * deviation)
    for member, cost in zip(pool, logs, strict=True):
        if cost > limit:
            yield member, math.exp(middle)
