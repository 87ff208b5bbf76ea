"""The settings worth racing for whatever a case leaves open."""

import os
from collections.abc import Callable
from dataclasses import replace

from ..case import CORE_ENGINES, QUEUED_ENGINES, TORCH_ENGINES, Case
from ..layout import Layout, buffer_bytes

_MOST_THREADS = 32
_MOST_BUFFER_BYTES = 768 << 20
# Enough to fill a fast array, whatever the block size.
_BYTES_IN_FLIGHT = 64 << 20
_STAGING_KIB = (8192, 4096, 3072, 2048, 1536)
# Of all the threads together.
_LEAN_STAGING_BYTES = 512 << 10
_MOST_WAITING_THREADS = 64


def usable_cpus(case: Case) -> int:
    return max(min(len(os.sched_getaffinity(0)) // len(case.members()), _MOST_THREADS), 1)


def candidates(case: Case, works: Callable[[str], bool]) -> list[Case]:
    """The lightest first."""
    if case.engine in TORCH_ENGINES:
        return [replace(case, threads=1, queue_depth=(case.queue_depth or 16) if case.engine == "torch_fast" else 1)]
    if case.engine != "auto":
        engines = [case.engine]
    elif case.sqpoll:
        engines = ["io_uring"]
    else:
        queued = next(([engine] for engine in ("io_uring", "libaio") if works(engine)), [])
        engines = queued if queued and (case.queue_depth or 1) > 1 else [*queued, "posix"]
    found = [_fitted(case, engine, *shape) for engine in engines for shape in _shapes(case, engine)]
    return list(dict.fromkeys(found))


def staging_candidates(case: Case, *, in_pieces: bool = False) -> list[Case]:
    """Larger staging means fewer copies, until it no longer fits the CPU's cache. Only a race finds that edge."""
    if case.engine != "posix" or not _staging_is_open(case):
        return [case]
    fewest_blocks = (2, 1, 0) if in_pieces else (2, 1)
    sizes = (max(kib << 10, blocks * case.block_size) for blocks in fewest_blocks for kib in _STAGING_KIB)
    by_layout = {Layout.of(each): each for each in (replace(case, staging_size=size) for size in sizes)}
    return sorted(by_layout.values(), key=buffer_bytes)


def with_lean_staging(case: Case) -> Case:
    """A disk fills the same few buffers faster than many, and a slow one leaves time for the smaller copies."""
    assert case.threads
    if case.op != "read" or 2 * case.block_size >= _LEAN_STAGING_BYTES or not _staging_is_open(case):
        return case
    return replace(case, staging_size=max(_LEAN_STAGING_BYTES // case.threads, 2 * case.block_size))


def _staging_is_open(case: Case) -> bool:
    return case.engine in CORE_ENGINES and case.target == "gpu" and not case.staging_size and not case.ring_size


def _shapes(case: Case, engine: str) -> list[tuple[int, int]]:
    """Pairs of threads and depth."""
    cpus, depth = usable_cpus(case), min(max(_BYTES_IN_FLIGHT // case.block_size, 2), 128)
    if engine == "kvikio":
        return [(max(cpus, 4), 4)]
    if engine not in QUEUED_ENGINES:
        # Threads that wait for a disk need no core each.
        return [(cpus, 1), (max(cpus, min(depth, _MOST_WAITING_THREADS)), 1)]
    return [(1, depth), (min(cpus, 4), max(depth // 2, 2)), (cpus, max(depth // 4, 2))]


def _fitted(case: Case, engine: str, threads: int, depth: int) -> Case:
    """What the user gave stays. What was left open shrinks until the buffers are within bounds."""
    assert case.size
    threads = case.threads or max(min(threads, case.size // case.block_size), 1)
    depth = (case.queue_depth or depth) if engine in QUEUED_ENGINES else 1
    fitted = replace(case, engine=engine, threads=threads, queue_depth=depth)
    if buffer_bytes(fitted) * len(case.members()) > _MOST_BUFFER_BYTES:
        if depth > 1 and not case.queue_depth:
            return _fitted(case, engine, threads, depth // 2)
        if threads > 1 and not case.threads:
            return _fitted(case, engine, threads // 2, depth)
    return fitted
