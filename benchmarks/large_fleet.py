"""How the time and memory of a rollout grow with the fleet."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from kit.replayed_hosts import ReplayedHosts

from .workload_images import HOSTAGENT, WORKLOAD

_SIZES = (250, 500, 1000)
_OPEN_FILES = 1024


def _watched(*argv: str | Path) -> tuple[float, str]:
    """Under the usual limit on open files, which it cannot raise."""
    began, files = time.perf_counter(), 0
    process = psutil.Popen(argv, stdout=subprocess.DEVNULL)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        files = max(files, process.num_fds())
        time.sleep(0.02)
    if os.waitstatus_to_exitcode(ended[1]) != 0:
        raise SystemExit(f"{argv} failed")
    used = f"{ended[2].ru_utime + ended[2].ru_stime:.1f} s of CPU, {ended[2].ru_maxrss / 1024:.0f} MiB"
    return time.perf_counter() - began, f"{used}, at most {files} open files seen"


def _converged_agent(name: str, job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for number, step in enumerate(job["config"]["steps"]):
        yield {"event": "step-started", "step": f"{step['role']} {number}", "role": step["role"]}
        yield {
            "event": "step-ended",
            "step": f"{step['role']} {number}",
            "status": "ok",
            "seconds": 0.01,
            "error": None,
        }
    yield {"event": "run-ended", "status": "ok", "error": None}


def _rollout(folder: Path) -> None:
    for size in _SIZES:
        (inner := folder / f"hosts-{size}").mkdir()
        hosts = ReplayedHosts(inner, [f"bot-{number}" for number in range(1, size + 1)], _converged_agent).start()
        where: list[str | Path] = ["--hosts", f"bot-[1:{size}]", "--ssh-config", hosts.ssh_config]
        seconds, peak = _watched(HOSTAGENT, "provision", "--config", WORKLOAD, *where)
        print(f"provision, {size} hosts: {seconds:.1f} s, {seconds / size * 1000:.0f} ms a host, {peak}", flush=True)
        if size == _SIZES[-1]:
            seconds, peak = _watched(HOSTAGENT, "provision", "--config", WORKLOAD, *where, "--parallel", str(size))
            print(f"  with --parallel {size}: {seconds:.1f} s, {peak}", flush=True)
        hosts.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _rollout(Path(folder))


if __name__ == "__main__":
    main()
