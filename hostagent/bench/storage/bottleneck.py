"""Say what bounds a result: the storage, the copy, or the CPU."""

import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hostagent.base.errors import Failure

from ..measurement import Measurement
from .case import TORCH_ENGINES, Case
from .runner import Runner

_CLOSE, _IMPOSSIBLE = 0.85, 1.2
_SAMPLES = 3


@dataclass(frozen=True)
class Pace:
    mib_per_s: float
    cpu_cores: float
    threads: int

    @classmethod
    def median_of(cls, samples: Sequence[Any], threads: int) -> "Pace":
        speed = statistics.median(each.mib_per_s for each in samples)
        return cls(speed, statistics.median(each.cpu_cores for each in samples), threads)

    def is_cpu_bound(self, cpus: int) -> bool:
        return self.cpu_cores >= _CLOSE * min(self.threads, cpus)


def verdicts(runner: Runner, done: Sequence[tuple[Case, Measurement]]) -> Iterator[dict[str, Any]]:
    """One for the best result of each case name."""
    ranked = sorted((pair for pair in done if pair[1].value), key=lambda pair: pair[1].merit)
    best = {case.name: (case, result) for case, result in ranked}
    copies: dict[tuple[object, ...], Pace] = {}
    for name in dict.fromkeys(case.name for case, _ in done if case.name in best):
        case, result = best[name]
        runner.tell(f"{name}: measuring the storage alone and the copy alone")
        whole = Pace(result.merit, result.settings["cpu_cores"], result.settings["threads"] * len(case.members()))
        try:
            alone = _storage_alone(case)
            storage = whole if alone == case else _measure(runner, runner.settle(alone))
            if case.target == "gpu" and (case.op, case.gpus) not in copies:
                copies[case.op, case.gpus] = _measure(runner, copy_alone(case), copies_only=True)
        except Failure as failure:
            yield {"case": name, "bound": "unknown", "text": f"{name}: its limit could not be measured: {failure}"}
            continue
        yield judge(name, whole, storage, copies.get((case.op, case.gpus)), len(os.sched_getaffinity(0)))


def _reopened(case: Case) -> Case:
    """Without its engine, and what was chosen for that."""
    return replace(case, engine="auto", threads=None, queue_depth=None, staging_size=None, ring_size=None, sqpoll=False)


def _storage_alone(case: Case) -> Case:
    """The same files and blocks, to host memory, with the best settings that a race finds."""
    alone = replace(_reopened(case), target="host", gpus=(), submit="block", overlap="overlap")
    if (places := tuple(place for place, _ in case.members())) != case.places:
        alone = replace(alone, processes=len(places)) if case.file else replace(alone, dirs=places, processes=1)
    return replace(alone, block_size=min(4 << 20, (case.size or 0) & -4096)) if case.engine in TORCH_ENGINES else alone


def copy_alone(case: Case) -> Case:
    block = min(16 << 20, (case.size or 0) & -512)
    return replace(_reopened(case), engine="posix", pattern="seq", block_size=block, threads=1, queue_depth=1)


def _measure(runner: Runner, case: Case, *, copies_only: bool = False) -> Pace:
    seconds = case.seconds / 4 if copies_only else None if case.op == "write" else case.seconds / 2
    rounds = runner.glance(case, seconds, _SAMPLES, copies_only=copies_only)
    return Pace.median_of(rounds, (case.threads or 1) * len(case.members()))


def judge(
    name: str, whole: Pace, storage: Pace, copy: Pace | None, cpus: int, advice: str = "try `hostagent tune`"
) -> dict[str, Any]:
    limit = min(filter(None, (storage, copy)), key=lambda measure: measure.mib_per_s)
    share = whole.mib_per_s / limit.mib_per_s
    busy = f"{whole.cpu_cores:.1f} of {cpus} cores busy"
    if share > _IMPOSSIBLE:
        bound, why = "unknown", "it beat its own limit, so the machine's speed varies too much to say what bounds it"
    elif share >= _CLOSE and whole.is_cpu_bound(cpus) and (limit is copy or not storage.is_cpu_bound(cpus)):
        full = f"the {'copy' if limit is copy else 'storage'} and the CPU were both full"
        bound, why = "unknown", f"{full} ({busy}), so the two cannot be told apart"
    elif share >= _CLOSE and limit is copy:
        bound, why = "copy", "the copy between host and GPU memory bounds it"
    elif share >= _CLOSE and not storage.is_cpu_bound(cpus):
        bound, why = "storage", "the storage bounds it"
    elif whole.is_cpu_bound(cpus) or share >= _CLOSE:
        bound, why = "cpu", f"the CPU bounds it, with {busy}"
    else:
        bound, why = "settings", f"neither the storage, the copy nor the CPU was full, so {advice}"
    parts = [f"the storage alone gives {storage.mib_per_s:,.0f} MiB/s"] if storage is not whole else []
    parts += [f"the copy alone {copy.mib_per_s:,.0f}"] if copy else []
    reached = "the limit" if 1 <= share <= _IMPOSSIBLE else f"{share:.0%} of the limit"
    detail = f" It reached {reached}: {' and '.join(parts)}." if parts else ""
    return {
        "case": name,
        "bound": bound,
        "storage_mib_per_s": round(storage.mib_per_s, 1),
        "copy_mib_per_s": copy and round(copy.mib_per_s, 1),
        "share_of_limit": round(share, 3),
        "text": f"{name}: {why}.{detail}",
    }
