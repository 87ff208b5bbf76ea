"""Find the best settings by successive halving."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hostagent.base.errors import Failure
from hostagent.base.values import Size
from hostagent.bench.measurement import Measurement
from hostagent.bench.probes.storage import Storage
from hostagent.bench.results import Document
from hostagent.bench.suite import new_document

from ..case import QUEUED_ENGINES, Case

T = TypeVar("T")
# Each round keeps this share, and gives those it keeps longer.
_KEPT_ONE_IN, _LONGER = 3, 2
_FIRST_SHARE_OF_A_SAMPLE = 0.04


def successive_halving(field: Sequence[T], speed: Callable[[T, float], float], seconds: float) -> T:
    """A candidate's score is its speed over all the time that it has had."""
    moved = dict.fromkeys(field, 0.0)
    while len(field) > 1:
        for candidate in field:
            moved[candidate] += speed(candidate, seconds) * seconds
        # Slowest first next time, so that no candidate always follows the same one.
        field = sorted(field, key=moved.__getitem__)[-math.ceil(len(field) / _KEPT_ONE_IN) :]
        seconds *= _LONGER
    return field[0]


def tune(cases: Sequence[Case], tell: Callable[[str], None]) -> Document:
    """With both reads and writes among the cases, the settings with the best sum win."""
    probe = Storage(tell, cases)
    runner, cases, document = probe.runner, probe.cases, new_document([probe], "tune")
    operations = list(dict.fromkeys(case.op for case in cases))
    field = list(dict.fromkeys(replace(case, op=operations[0]) for case in cases))

    def speed(candidate: Case, seconds: float) -> float:
        tell(f"trying {' '.join(flags(candidate))} for {seconds:.2f} s")
        try:
            return sum(
                runner.glance(runner.settle(replace(candidate, op=op)), seconds)[0].mib_per_s for op in operations
            )
        except Failure:
            return 0

    with runner:
        winner = successive_halving(field, speed, field[0].seconds * _FIRST_SHARE_OF_A_SAMPLE)
        # Measured afresh: the winner's own figures from the race include its luck.
        found = [runner.run(replace(winner, op=op)) for op in operations]
    works = all(each.value for each in found)
    best = _advice(as_it_ran(winner, found[0]), found[0].settings["data_path"]) if works else None
    return document | {"results": [each.as_json() for each in found], "candidates": len(field), "best": best}


def as_it_ran(case: Case, result: Measurement) -> Case:
    return replace(case, **{name: result.settings[name] for name in case.left_open})


def flags(case: Case) -> list[str]:
    values = {"engine": case.engine, "pattern": case.pattern, "block_size": Size(case.block_size)}
    queued = ["queue_depth"] if case.engine in (*QUEUED_ENGINES, "torch_fast") else []
    optional = ("threads", *queued, "processes", "submit", "overlap", "torch_format")
    values |= {name: getattr(case, name) for name in optional if getattr(case, name) != getattr(Case, name)}
    words = [word for name, value in values.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    return words + (["--sqpoll"] if case.sqpoll else [])


def _advice(case: Case, data_path: str) -> dict[str, Any]:
    # KvikIO has no queue: it needs a thread for each request in flight.
    threads = min((case.threads or 1) * (case.queue_depth or 1), max(case.threads or 1, 32))
    aio = {
        "block_size": case.block_size,
        "queue_depth": case.queue_depth,
        "intra_op_parallelism": case.threads,
        "single_submit": case.submit == "single",
        "overlap_events": case.overlap == "overlap",
        "use_gds": data_path == "gds",
    }
    return {
        "flags": flags(case),
        "deepspeed": {"aio": aio},
        "kvikio": {
            "KVIKIO_NTHREADS": str(threads),
            "KVIKIO_TASK_SIZE": str(case.block_size),
            "KVIKIO_COMPAT_MODE": "OFF" if data_path == "gds" else "ON",
            "KVIKIO_AUTO_DIRECT_IO_READ": "ON",
            "KVIKIO_AUTO_DIRECT_IO_WRITE": "ON",
        },
    }
