"""A model's load by hostagent and by each installed library, interleaved with the limit. Every load is verified.

./run benchmark model_load --args "/nvme /dev/shm". Needs fio, and 15 GiB in each folder in turn.
"""

import argparse
import math
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hostagent import Failure
from hostagent.base.values import readable_bytes
from hostagent.bench.model.case import ModelCase
from hostagent.bench.model.loaders import OWN, Loader, loaders_named
from hostagent.bench.model.runner import ModelRunner
from hostagent.bench.storage.case import Unavailable
from hostagent.bench.storage.layout import buffer_bytes

from .fio import fio_at_its_best
from .llama import LAYERS, write_llama
from .timing import interleaved, ratio

_CPUS = len(os.sched_getaffinity(0))
_FIO_GRID = (("posix", _CPUS, 1), ("posix", 4 * _CPUS, 1), ("io_uring", 1, 16), ("io_uring", 4, 8), ("libaio", 1, 16))


def _limits(runner: ModelRunner, seconds: float) -> dict[str, Callable[[], float]]:
    """fio runs for as long as a load does, because a cloud disk that has rested is quick at first."""
    shard = max(runner.model.shards, key=lambda shard: shard.size)
    read = partial(fio_at_its_best, path=shard.path, direct=not runner.storage.in_memory)
    grid = [
        replace(runner.settings, engine=engine, threads=threads, queue_depth=depth, block_size=block, size=size)
        for block in (256 << 10, 1 << 20, 4 << 20)
        for engine, threads, depth in _FIO_GRID
        if (size := shard.size - shard.size % (threads * block))
    ]
    best = max(grid, key=lambda case: read(case, seconds=0.3))
    print(f"  fio: {best.engine}, {best.threads} x {best.queue_depth}, {readable_bytes(best.block_size)}")
    if runner.gpu is None:
        return {"fio": partial(read, best, seconds=seconds)}
    from .gpu_peers import Peers

    return {"fio": partial(read, best, seconds=seconds), "pinned copy": partial(Peers(1 << 30).pinned_copy, 1.0)}


def compare(runner: ModelRunner, rounds: int) -> bool:
    """Cold from a disk, or from a tmpfs. Gives whether every loader that can run here gave the right bytes."""
    cached, model = runner.storage.in_memory, runner.model
    failures: dict[str, Failure] = {}

    def speed(loader: Loader) -> float:
        try:
            return math.nan if loader.label in failures else runner.sample(loader, cached).mib_per_s
        except Failure as failure:
            failures[loader.label] = failure
            return math.nan

    target = "host memory" if runner.gpu is None else f"GPU {runner.gpu}"
    print(f"{model.path}: {model.tensors} tensors, {readable_bytes(runner.size)}, into {target}")
    first, own = runner.sample(OWN, cached), runner.settled(cached, True)
    staging = f"{buffer_bytes(own) >> 20} MiB"
    print(f"  hostagent: {own.engine}, {own.threads} x {own.queue_depth}, {staging}, {len(runner.parts)} part(s)")
    limits = _limits(runner, max(first.seconds, 1))
    loads = {loader.label: partial(speed, loader) for loader in loaders_named([OWN.name, *runner.case.loaders])}
    samples = interleaved({**loads, **limits}, rounds)
    limit = min((samples[name] for name in limits), key=statistics.median)
    for name, figures in samples.items():
        median = statistics.median(figures)
        shown = f"{runner.size / 2**20 / median:6.2f} s {median:>8,.0f} MiB/s   of the limit {ratio(figures, limit)}"
        print(
            f"  {name:<20} {failures.get(name) or f'{shown}   ours/this {ratio(samples[OWN.name], figures)}'}",
            flush=True,
        )
    return all(isinstance(failure, Unavailable) for failure in failures.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="where to generate the model, which is removed afterwards")
    parser.add_argument("--layers", type=int, default=LAYERS, help="fewer give a smaller model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--loader", default="all")
    flags, right = parser.parse_args(), []
    for folder in flags.folders:
        with tempfile.TemporaryDirectory(dir=folder, prefix="hostagent-llama-") as made:
            write_llama(Path(made), flags.layers)
            with ModelRunner(ModelCase(path=made, loaders=tuple(flags.loader.split(",")))) as runner:
                right.append(compare(runner, flags.rounds))
    return 0 if all(right) else 1


if __name__ == "__main__":
    raise SystemExit(main())
