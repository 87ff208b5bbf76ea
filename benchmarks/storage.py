"""The benchmark beside fio, KvikIO and the hardware. Needs fio; all but `host` and `small` need a GPU and KvikIO.

./run benchmark storage --args "gpu /nvme /dev/shm"; the other parts are host, small, torch and memory.
"""

import os
import statistics
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import psutil

from hostagent.bench.storage.case import DEFAULT_SHAPES, DEFAULT_SIZE, Case
from hostagent.bench.storage.layout import buffer_bytes
from hostagent.bench.storage.runner import Runner

from .fio import fio, fio_at_its_best
from .timing import interleaved, ratio

if TYPE_CHECKING:
    from .gpu_peers import Peers

_ROUNDS, _SECONDS, _TRIAL_SECONDS = 5, 1.0, 0.3
_CPUS = len(os.sched_getaffinity(0))


def ours(runner: Runner, case: Case) -> float:
    """One verified sample, after the usual warm-up."""
    result = runner.run(replace(case, repeats=1))
    if not result.value:
        raise SystemExit(result.reason)
    return result.value


def _path(runner: Runner, case: Case) -> str:
    """The very file that hostagent uses."""
    storage = runner.admission.storage(case, case.dirs[0])
    return runner.files.provide([storage], DEFAULT_SIZE, to_read=case.op == "read")[0].path


def _settled(runner: Runner, case: Case) -> Case:
    return runner.settle(runner.admission.admit(case))


def _settings(case: Case) -> str:
    pinned = case.buffer_size if case.engine == "torch_fast" else buffer_bytes(case)
    return f"{case.engine}, {case.threads} x {case.queue_depth}, {pinned >> 20} MiB"


def _report(case: Case, tools: Mapping[str, Callable[[], float]], rounds: int = _ROUNDS) -> dict[str, list[float]]:
    samples = interleaved(tools, rounds)
    print(f"{case.dirs[0]} {case.name} ({_settings(case)})")
    first = next(iter(samples.values()))
    for name, figures in samples.items():
        print(f"  {name:<20} {statistics.median(figures):>8,.0f} MiB/s   ours/this {ratio(first, figures)}", flush=True)
    return samples


def _compare_into_gpu(runner: Runner, peers: "Peers", case: Case) -> None:
    path, direct = _path(runner, case), not runner.admission.storage(case, case.dirs[0]).in_memory
    deep = 16 if case.pattern == "seq" else 128
    grid = [
        ("posix", _CPUS, 1),
        ("posix", 4 * _CPUS, 1),
        ("io_uring", 1, deep),
        ("io_uring", 4, deep // 2),
        ("libaio", 1, deep),
    ]
    settings = [replace(case, engine=name, threads=threads, queue_depth=depth) for name, threads, depth in grid]
    settings.append(replace(settings[2], submit="single"))
    best = max(settings, key=lambda each: fio_at_its_best(each, path, _TRIAL_SECONDS, direct=direct))
    kvikio = partial(peers.kvikio, case, path, direct=direct)
    threads = max((_CPUS // 2, _CPUS, 2 * _CPUS), key=lambda count: kvikio(_TRIAL_SECONDS, threads=count))

    def fio_beside_a_copy() -> float:
        with ThreadPoolExecutor() as pool:
            pool.submit(peers.pinned_copy, _SECONDS + 0.4)
            return fio_at_its_best(best, path, _SECONDS, direct=direct)

    tools: dict[str, Callable[[], float]] = {
        "hostagent": partial(ours, runner, case),
        "fio": partial(fio_at_its_best, best, path, _SECONDS, direct=direct),
        "pinned copy": partial(peers.pinned_copy, _SECONDS),
        "KvikIO": partial(kvikio, _SECONDS, threads=threads),
        "one at a time": partial(peers.one_at_a_time, case, path, _SECONDS, direct=direct),
    }
    samples = _report(case, tools if direct else tools | {"fio beside a copy": fio_beside_a_copy})
    limit = min(samples["fio"], samples["pinned copy"], key=statistics.median)
    peers_settings = f"fio: {best.engine}, {best.threads} x {best.queue_depth}; KvikIO: {threads} threads"
    print(f"  share of the limit {ratio(samples['hostagent'], limit)}   ({peers_settings})")


def gpu(runner: Runner, folders: list[str]) -> None:
    """The default cases, with no flags."""
    from .gpu_peers import Peers

    peers = Peers(DEFAULT_SIZE)
    for folder in folders:
        for pattern, block in DEFAULT_SHAPES:
            _compare_into_gpu(runner, peers, _settled(runner, Case(dirs=(folder,), pattern=pattern, block_size=block)))


def host(runner: Runner, folders: list[str]) -> None:
    """Host memory, with the same settings for both tools."""
    for folder in folders:
        for op, shapes in ("read", DEFAULT_SHAPES), ("write", DEFAULT_SHAPES[:2]):
            for pattern, block in shapes:
                case = _settled(runner, Case(dirs=(folder,), op=op, pattern=pattern, block_size=block, target="host"))
                direct = runner.admission.storage(case, folder).direct
                peer = partial(fio, case, _path(runner, case), _SECONDS, direct=direct)
                _report(case, {"hostagent": partial(ours, runner, case), "fio": peer})


def small(runner: Runner, folders: list[str]) -> None:
    """4 KiB reads into host memory by one thread at depth 32, beside fio with and without huge pages."""
    for folder in folders:
        case = Case(dirs=(folder,), pattern="rand", block_size=4096, target="host")
        case = _settled(runner, replace(case, engine="io_uring", threads=1, queue_depth=32))
        peer = partial(fio, case, _path(runner, case), _SECONDS, direct=runner.admission.storage(case, folder).direct)
        _report(
            case,
            {"hostagent": partial(ours, runner, case), "fio": peer, "fio, huge pages": partial(peer, huge_pages=True)},
        )


def torch(runner: Runner, folders: list[str]) -> None:
    for folder in folders:
        raw = _settled(runner, Case(dirs=(folder,), op="write"))
        for layout in "zip", "legacy":
            save = replace(raw, engine="torch", torch_format=layout, threads=None, queue_depth=None)
            fast = runner.settle(replace(save, engine="torch_fast"))
            # The raw write is close, so it takes more rounds to tell them apart.
            for name, peer, rounds in (f"raw write, {_settings(raw)}", raw, 15), ("torch.save", save, 3):
                _report(fast, {"torch_fast": partial(ours, runner, fast), name: partial(ours, runner, peer)}, rounds)


def memory(runner: Runner, folders: list[str]) -> None:
    """What the worker holds during each default case, as the file grows. It includes CUDA's own."""
    import cupy

    free_before = cupy.cuda.runtime.memGetInfo()[0]
    for pattern, block in DEFAULT_SHAPES:
        case = _settled(runner, Case(dirs=(folders[0],), pattern=pattern, block_size=block))
        for size in 1 << 30, 16 << 30:
            with runner.sampler(replace(case, size=size)) as sampler:
                sampler.sample(_TRIAL_SECONDS)
                resident = psutil.Process(sampler.workers[0].pid).memory_info().rss
                device = free_before - cupy.cuda.runtime.memGetInfo()[0]
            print(f"{case.name}, {size >> 30} GiB: resident {resident >> 20} MiB, device {device >> 20} MiB")


if __name__ == "__main__":
    part = {function.__name__: function for function in (gpu, host, small, torch, memory)}[sys.argv[1]]
    with Runner() as shared:
        part(shared, sys.argv[2:])
