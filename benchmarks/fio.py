"""fio, on a file that the benchmark made."""

import json
import os
import subprocess

from hostagent.bench.storage.case import Case

_ENGINES = {"posix": "psync", "libaio": "libaio", "io_uring": "io_uring"}
# fio's own options need reserved huge pages. With these, glibc 2.35 and newer puts its heap on transparent ones.
_HUGE_PAGES = {"hugetlb": 1, "arena_max": 1, "mmap_threshold": 4 << 20, "top_pad": 8 << 20}


def fio(case: Case, path: str, seconds: float, *, direct: bool, huge_pages: bool = False) -> float:
    """MiB/s with the case's settings, and with fio's own bookkeeping switched off. A write is one flushed pass."""
    assert case.size and case.threads
    options: dict[str, object] = {
        "name": "peer",
        "filename": path,
        "rw": ("rand" if case.pattern == "rand" else "") + case.op,
        "bs": case.block_size,
        "ioengine": _ENGINES[case.engine],
        "iodepth": case.queue_depth,
        "iodepth_batch_submit": 1 if case.submit == "single" else 0,
        "iodepth_batch_complete_max": case.queue_depth,
        "numjobs": case.threads,
        "direct": int(direct),
        **dict.fromkeys(["randrepeat", "scramble_buffers"], 0),
        **dict.fromkeys(["thread", "group_reporting", "gtod_reduce"], 1),
        "output-format": "json",
    }
    if case.pattern == "seq" or case.op == "write":
        options |= dict.fromkeys(["size", "offset_increment"], case.size // case.threads)
    if case.engine == "io_uring":
        options |= {"fixedbufs": 1, "registerfiles": 1}
    reading = {"time_based": 1, "runtime": f"{seconds * 1000:.0f}ms", "norandommap": 1}
    options |= reading if case.op == "read" else {"end_fsync": 1}
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in _HUGE_PAGES.items() if huge_pages)
    argv = ["fio", *(f"--{name}={value}" for name, value in options.items())]
    run = subprocess.run(argv, capture_output=True, check=True, env=os.environ | {"GLIBC_TUNABLES": tunables})
    return float(json.loads(run.stdout)["jobs"][0][case.op]["bw_bytes"]) / 2**20


def fio_at_its_best(case: Case, path: str, seconds: float, *, direct: bool) -> float:
    """For a limit. On small pages a disk's request has many segments, and fio would be too easy to beat."""
    return fio(case, path, seconds, direct=direct, huge_pages=direct)
