"""Compare hosts with each other, and a host's GPUs with each other."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hostagent.base.values import figure
from hostagent.bench.measurement import Measurement

from .expectations import KEYS, described, parts_of
from .finding import Finding
from .floors import label, slow
from .verdict import Health

T = TypeVar("T")
FEWEST = 3
# A figure is slow below this share of its peers', and a tail long above this many times theirs. Both must also lie
# this many deviations out, so that a noisy fleet raises no alarm.
SLOW, LONG_TAIL, _DEVIATIONS = 0.75, 5, 5
_MANY_ROWS = 20
_MODELS, _SIZES = ("cpu_model", "gpu_model"), ("cpus", "memory", "gpus")


def usual_values(key: str, healths: Collection[Health]) -> list[Any]:
    """Those that more than half of the hosts have."""
    owned = [set(parts_of(each.found[key]).values()) for each in healths if each.found.get(key, {}) != {}]
    if key == "memory" and owned:
        middle = statistics.median_low(map(min, owned))
        owned = [{middle} if _is_same_memory(min(each), middle) else each for each in owned]
    return sorted(
        value for value, count in Counter(v for each in owned for v in each).items() if count > len(owned) / 2
    )


def _is_same_memory(one: int, other: int) -> bool:
    return abs(one - other) <= max(other // 100, 1 << 30)


def odd_hardware(healths: Mapping[str, Health]) -> dict[str, list[Finding]]:
    """A host fails if it has less than its twins. Any other difference may be meant, and only warns."""
    usual = {key: usual_values(key, healths.values()) if len(healths) >= FEWEST else [] for key in KEYS}
    odd = {
        host: {key: parts for key in KEYS if usual[key] and (parts := _odd_parts(key, health, usual[key]))}
        for host, health in healths.items()
    }
    sharing = Counter(_oddity(key, parts) for own in odd.values() for key, parts in own.items())
    findings: dict[str, list[Finding]] = {host: [] for host in healths}
    for host, own in odd.items():
        is_a_twin = own.keys().isdisjoint(_MODELS) and len(own.keys() & _SIZES) < 2
        for key, parts in own.items():
            alike = sharing[_oddity(key, parts)]
            lacks = KEYS[key].rule != "glob" and min(parts.values()) < min(usual[key])
            has = ", ".join(described(key, *part) for part in parts.items())
            detail = f"{has}, where most hosts have {' and '.join(map(KEYS[key].shown, usual[key]))}"
            is_fault = lacks and is_a_twin and (alike < FEWEST or alike < len(healths) / 4)
            about = KEYS[key]
            fault = Finding(key, "fail", detail, about.fix, about.action)
            findings[host].append(fault if is_fault else Finding(key, "warn", detail, "Set `expect` to settle it."))
    return findings


def worn_gpus(healths: Mapping[str, Health]) -> dict[str, list[Finding]]:
    """Warnings of GPUs that work, and stand out among all of their model."""
    findings: dict[str, list[Finding]] = {host: [] for host in healths}
    for key in "pcie_generation", "remapped_rows":
        by_model: dict[str, list[tuple[str, str, int]]] = {}
        for host, health in healths.items():
            for gpu, value in health.found.get(key, {}).items():
                by_model.setdefault(health.found.get("gpu_model", {}).get(gpu), []).append((host, gpu, value))
        for pool in (pool for pool in by_model.values() if len(pool) >= FEWEST):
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


def _odd_parts(key: str, health: Health, usual: Sequence[Any]) -> dict[str, Any]:
    def is_usual(value: Any) -> bool:
        return _is_same_memory(value, usual[0]) if key == "memory" else value in usual

    return {part: value for part, value in parts_of(health.found.get(key, {})).items() if not is_usual(value)}


def pools(healths: Mapping[str, Health]) -> list[list[tuple[str, Measurement]]]:
    """The figures that should be alike, with their hosts."""
    found: dict[tuple[Any, ...], list[tuple[str, Measurement]]] = {}
    for host, health in healths.items():
        for each in (each for each in health.figures if each.value):
            models = parts_of(health.found.get("gpu_model", {}))
            hardware = health.found.get("cpu_model"), models.get(each.subject) or models.get("GPU 0")
            found.setdefault((*hardware, *series_of(each)), []).append((host, each))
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
    if len(logs := list(map(math.log, costs))) >= FEWEST:
        middle = statistics.median(logs)
        deviation = 1.4826 * statistics.median(abs(each - middle) for each in logs)
        limit = middle + max(math.log(times), _DEVIATIONS * deviation)
        yield from ((member, math.exp(middle)) for member, cost in zip(pool, logs, strict=True) if cost > limit)
