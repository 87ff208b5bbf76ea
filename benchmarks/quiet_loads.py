"""The commands that quiet.py times, and the hogs that it plants: `time KIND FOLDER`, or `hog KIND FOLDER AMOUNT`."""

import ctypes
import hashlib
import mmap
import os
import random
import sys
import time
from collections.abc import Callable

MIB = 1 << 20
DISK_BYTES, CACHED_BYTES = 512 * MIB, 200 * MIB
SECONDS = 0.5
# One piece of work.
Load = Callable[[], object]


def cpu(folder: str) -> Load:
    return lambda: sum(range(50_000))


def md5(folder: str) -> Load:
    """Each step waits for the last. So it minds another guest on its core less than Python's loop does."""
    block = bytes(256 << 10)
    return lambda: hashlib.md5(block).digest()


def short_processes(folder: str) -> Load:
    return lambda: os.system("true")


def _direct(path: str, size: int, call: Callable[[int, list[mmap.mmap], int], int]) -> Load:
    descriptor, buffer = os.open(path, os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, size)
    return lambda: call(descriptor, [buffer], random.randrange(DISK_BYTES // size) * size)


def disk(folder: str) -> Load:
    return _direct(f"{folder}/own", 4 * MIB, os.preadv)


def small_commits(folder: str) -> Load:
    descriptor = os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_DSYNC, 0o666)
    return lambda: os.write(descriptor, bytes(4096))


def other_reads(folder: str) -> Load:
    return _direct(f"{folder}/other", 4 * MIB, os.preadv)


def other_writes(folder: str) -> Load:
    return _direct(f"{folder}/other", 4 * MIB, os.pwritev)


def memory(folder: str) -> Load:
    """It reads a file that should be in the page cache."""
    descriptor, buffer = os.open(f"{folder}/cached", os.O_RDONLY), bytearray(MIB)
    return lambda: [os.preadv(descriptor, [buffer], offset) for offset in range(0, CACHED_BYTES, MIB)]


def bandwidth(folder: str) -> Load:
    source, target = bytearray(b"x") * (128 * MIB), bytearray(b"y") * (128 * MIB)
    return lambda: target.__setitem__(slice(None), source)


def gpu(folder: str) -> Load:
    cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    size = ctypes.c_size_t(4096 * MIB)
    errors = cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
    if any(errors) or cuda.cuMemAlloc_v2(ctypes.byref(pointer), size):
        raise SystemExit("CUDA does not work here.")
    return lambda: cuda.cuMemsetD8_v2(pointer, 7, size) or cuda.cuCtxSynchronize()


def timed(kind: str, folder: str) -> None:
    """It leaves the mean time of a piece in a file."""
    work, count = globals()[kind](folder), 0
    began = time.perf_counter()
    while (spent := time.perf_counter() - began) < SECONDS:
        work()
        count += 1
    with open(f"{folder}/seconds", "w") as file:
        print(spent / count, file=file)


def hog(kind: str, folder: str, amount: float) -> None:
    """`amount` is the share of the time that it works, or the MiB that it holds. It prints a line when it is ready."""
    if kind == "holder":
        sys.stdin.read(1)  # until it has been moved into its control group
        held = bytearray(b"x") * int(amount * MIB)
        print(len(held), flush=True)
        time.sleep(3600)
    work = globals()[kind](folder)
    print(flush=True)
    while True:
        began = time.perf_counter()
        work()
        if amount < 1:
            time.sleep((time.perf_counter() - began) * (1 / amount - 1))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["time", kind, folder]:
            timed(kind, folder)
        case ["hog", kind, folder, amount]:
            hog(kind, folder, float(amount))
