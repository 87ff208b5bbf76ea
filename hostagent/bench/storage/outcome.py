"""A case's samples as a measurement."""

import os
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.errors import Failure

from ..disturbance import one_of_each_kind
from ..measurement import STORAGE, Measurement
from ..statistics import median_interval
from .case import TORCH_ENGINES, Case, Unavailable
from .core.bindings import bucket_middle
from .places import Storage
from .sampling import MIB, Round, WrongData

_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
# A row has the other fields of a case under their own names.
_NOT_SETTINGS = ("dirs", "file", "size", "target", "gpus", "repeats", "seconds")
_OF_TORCH = ("torch_format", "buffer_size")


def unmeasured(case: Case, failure: Failure | None, left_open: Sequence[str] | None = None) -> Measurement:
    """With no `failure`, its figures are still to come."""
    left_out = _NOT_SETTINGS if case.engine in TORCH_ENGINES else _NOT_SETTINGS + _OF_TORCH
    folder = os.path.dirname(case.file) if case.file else ",".join(case.dirs)
    settings = {name: value for name, value in vars(case).items() if name not in left_out} | {
        "target": case.target,
        "gpu": case.gpus[0] if len(case.gpus) == 1 else None,
        "dir": folder,
        "file": case.file,
        "size": case.size,
        "chosen": case.left_open if left_open is None else left_open,
        **dict.fromkeys(["iops", "latency_us", "cpu_cores"]),
        **{name: [] for name in ("began", "ended")},
        **dict.fromkeys(["source", "data_path"], "unknown"),
        "parts": [],
    }
    row = Measurement(probe=STORAGE, name=case.name, subject=folder, unit="MiB/s", settings=settings, disturbances=())
    if failure:
        row.status, row.reason = "unavailable" if isinstance(failure, Unavailable) else "failed", str(failure)
        row.verified = False if isinstance(failure, WrongData) else None
    return row


def figures_of(rounds: Sequence[Round]) -> dict[str, Any]:
    samples = [each.mib_per_s for each in rounds]
    interval = median_interval(samples)
    disturbances = one_of_each_kind(found for each in rounds for found in each.disturbances)
    return {
        "mib_per_s": _rounded(statistics.median(samples)),
        "ci95": interval and list(map(_rounded, interval)),
        "samples": list(map(_rounded, samples)),
        "cpu_cores": round(statistics.median(each.cpu_cores for each in rounds), 2),
        "began": [round(each.began, 3) for each in rounds],
        "ended": [round(each.ended, 3) for each in rounds],
        "disturbances": [each.as_json() for each in disturbances],
    }


def measured(
    case: Case, rounds: Sequence[Round], storages: Mapping[str, Storage], data_path: str, left_open: Sequence[str]
) -> Measurement:
    parts = [
        {"dir": place, "gpu": gpu, **_part(case, [each.parts[n] for each in rounds], storages[place])}
        for n, (place, gpu) in enumerate(case.members())
    ]
    median, sources = statistics.median(each.mib_per_s for each in rounds), {part["source"] for part in parts}
    latencies = (Counter(dict(part["latencies"])) for each in rounds for part in each.parts)
    row = unmeasured(case, None, left_open).as_json() | figures_of(rounds)
    row |= {
        "iops": None if case.engine in TORCH_ENGINES else round(median * MIB / case.block_size),
        "latency_us": latency_percentiles(sum(latencies, Counter[int]())),
        "source": sources.pop() if len(sources) == 1 else "unknown",
        "data_path": data_path,
        "parts": parts,
        "verified": True,
    }
    return Measurement.from_json(row)


def _rounded(mib_per_s: float) -> float:
    return round(mib_per_s, 1 if mib_per_s >= 10 else 3)


def _part(case: Case, samples: Sequence[dict[str, Any]], storage: Storage) -> dict[str, Any]:
    speed = statistics.median(Round.of([each]).mib_per_s for each in samples)
    return {"mib_per_s": _rounded(speed), "source": observed_source(case, storage, Round.of(samples).from_device)}


def observed_source(case: Case, storage: Storage, from_device: float) -> str:
    if storage.in_memory:
        return "memory"
    if from_device >= 0.95:
        return "device"
    if not storage.counts_io or case.engine == "cufile" or from_device > 0.5:
        return "unknown"
    # A scratch file has no holes, so there O_DIRECT was ignored.
    return "memory" if case.file else "page-cache"


def latency_percentiles(histogram: Mapping[int, int]) -> dict[str, float] | None:
    """In microseconds."""
    total, seen = sum(histogram.values()), 0
    found: dict[str, float] = {}
    for bucket in sorted(histogram):
        seen += histogram[bucket]
        for name, share in _PERCENTILES.items():
            if seen >= share * total:
                found.setdefault(name, round(bucket_middle(bucket) / 1000, 1))
    return found or None
