"""`quiet` beside hogs, and how well it tells a disturbed run: sudo ./run benchmark quiet --args "/nvme PART...".

The parts are in `main`.
The `shield_` parts shield CPUs of this machine for a moment.
`pyperf` runs `pyperf system tune` on it, and then `reset`.
"""

import ctypes
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

from hostagent.base.sysfs import read_line
from hostagent.bench.watch import Watch
from hostagent.quiet import command
from hostagent.system.gpus import find_gpus

from . import quiet_loads
from .timing import interleaved, ratio

_ROUNDS, _PYPERF_ROUNDS, _CALM_RUNS, _RUNS_WITH_A_HOG = 25, 7, 48, 4
_NOBODY, _PR_SET_DUMPABLE = 65534, 4
_SMALL_GROUP, _ITS_MEMORY = Path("/sys/fs/cgroup/hostagent-benchmark"), "400M"
_CPUS = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Trial:
    # The load's own timing of a piece of its work.
    seconds: float
    outcome: dict[str, Any]

    @property
    def kinds(self) -> list[str]:
        return [each["kind"] for each in self.outcome["disturbances"]]


def _become(uid: int) -> None:
    os.setgid(uid)
    os.setuid(uid)
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(1))  # or it could not read its own /proc


def _quiet(flags: list[str]) -> None:
    with redirect_stderr(StringIO()) as said:
        if command.main(flags) not in (0, 2):
            raise RuntimeError(said.getvalue())


class Rig:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        folder.chmod(0o777)
        self._loads = [sys.executable, "-IS", str(shutil.copy(quiet_loads.__file__, folder))]
        self.make(0, "seconds", "out", "log")
        # `quiet` runs in these, which saves Python's start. The hogs are no children of theirs.
        self.root, self.user = (
            stack.enter_context(ProcessPoolExecutor(1, initializer=_become, initargs=(uid,))) for uid in (0, _NOBODY)
        )
        self.user_pid = self.user.submit(os.getpid).result()

    def make(self, size: int, *names: str) -> None:
        for name in names:
            (self.folder / name).write_bytes(os.urandom(1 << 20) * (size >> 20))
            (self.folder / name).chmod(0o666)
        os.sync()

    def bare(self, load: str, *before: str) -> float:
        subprocess.run([*before, *self._loads, "time", load, str(self.folder)], check=True)
        return float(read_line(self.folder / "seconds"))

    def quiet(self, load: str, by: ProcessPoolExecutor, *flags: str) -> Trial:
        script = shlex.join([*self._loads, "time", load, str(self.folder)])
        by.submit(_quiet, ["--run", script, "--out", str(self.folder / "out"), *flags]).result()
        return Trial(float(read_line(self.folder / "seconds")), json.loads(read_line(self.folder / "out")))

    @contextmanager
    def hogs(self, kind: str, amount: float, cpus: Sequence[int]) -> Iterator[None]:
        argv = [*self._loads, "hog", kind, str(self.folder), str(amount)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        started = [subprocess.Popen(["taskset", "-c", str(cpu), *argv], **pipes) for cpu in cpus]
        try:
            for hog in started:
                assert hog.stdin and hog.stdout
                if kind == "holder":
                    (_SMALL_GROUP / "cgroup.procs").write_text(str(hog.pid))
                    hog.stdin.write(b"\n")
                assert hog.stdout.readline(), "a hog did not start"
            yield
        finally:
            for hog in started:
                hog.kill()
                hog.communicate()

    @contextmanager
    def short_of_memory(self) -> Iterator[None]:
        """The user's `quiet` is in a small control group meanwhile, which pays for the cached file."""
        origin = Path("/sys/fs/cgroup", read_line("/proc/self/cgroup").removeprefix("0::/"))
        (_SMALL_GROUP.parent / "cgroup.subtree_control").write_text("+memory")
        _SMALL_GROUP.mkdir()
        try:
            (_SMALL_GROUP / "memory.max").write_text(_ITS_MEMORY)
            (_SMALL_GROUP / "cgroup.procs").write_text(str(self.user_pid))
            with open(self.folder / "cached") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield
        finally:
            (origin / "cgroup.procs").write_text(str(self.user_pid))
            _SMALL_GROUP.rmdir()


def shield(rig: Rig, load: str) -> None:
    flagged: Counter[str] = Counter()

    def shielded(name: str, *flags: str) -> float:
        trial = rig.quiet(load, rig.root, *flags)
        assert trial.outcome["shielded"], "this machine cannot be shielded"
        flagged[name] += bool(trial.kinds)
        return trial.seconds

    def beside_hogs(tool: Callable[..., float], *args: str) -> float:
        with rig.hogs("cpu", 1, _CPUS):
            return tool(*args)

    tools: dict[str, Callable[[], float]] = {
        "idle": partial(rig.bare, load),
        "hogs": partial(beside_hogs, rig.bare, load),
        "hogs, taskset": partial(beside_hogs, rig.bare, load, "taskset", "-c", str(_CPUS[-1])),
    }
    for flags in [], ["--cpus", "1"]:
        name = shlex.join(["hogs,", "quiet", *flags])
        tools[name] = partial(beside_hogs, shielded, name, *flags)
    samples = interleaved(tools, _ROUNDS)
    for name, each in samples.items():
        verdicts = f", {flagged[name]} of {_ROUNDS} flagged" if name in flagged else ""
        print(f"{load}, {name}: {ratio(each, samples['idle'])} times the idle machine's{verdicts}")
        print(" ", *(f"{seconds * 1e6:.0f}" for seconds in each), "us")


def pyperf(rig: Rig) -> None:
    idle = [rig.bare("md5") for _ in range(_PYPERF_ROUNDS)]
    system, cpu = [sys.executable, "-m", "pyperf", "system"], str(_CPUS[-1])
    subprocess.run([*system, "tune", "--affinity", cpu])
    try:
        with rig.hogs("cpu", 1, _CPUS):
            tuned = [rig.bare("md5", "taskset", "-c", cpu) for _ in range(_PYPERF_ROUNDS)]
    finally:
        subprocess.run([*system, "reset", "--affinity", cpu], capture_output=True)
    print(f"md5, hogs, pyperf system tune and taskset: {ratio(tuned, idle)} times the idle machine's")


def _calm(rig: Rig, load: str, runs: int, *flags: str) -> float:
    """Gives the usual time. These runs have no root, and so no shield, like those beside a hog."""
    rig.quiet(load, rig.user, *flags)
    trials = [rig.quiet(load, rig.user, *flags) for _ in range(runs)]
    usual = statistics.median(each.seconds for each in trials)
    flagged = [each for each in trials if each.kinds]
    slow = sum(each.seconds > 1.05 * usual for each in trials)
    print(f"{load}, nothing planted: {len(flagged)} of {len(trials)} flagged; {slow} over 5% slower")
    for each in flagged:
        print(f"  {each.seconds / usual:.2f} {each.outcome['disturbances']}")
    return usual


def _planted(
    rig: Rig, load: str, usual: float, kind: str, hogs: Sequence[tuple[str, float, Sequence[int]]], *flags: str
) -> None:
    slowed = []
    for hog in hogs:
        with rig.hogs(*hog):
            trials = [rig.quiet(load, rig.user, *flags) for _ in range(_RUNS_WITH_A_HOG)]
        print(f"  {hog[0]} {hog[1]} x {len(hog[2])}:", *(f"{each.seconds / usual:.2f} {each.kinds}" for each in trials))
        slowed += [each for each in trials if each.seconds > 1.05 * usual]
    print(f"{load}, planted: {sum(kind in each.kinds for each in slowed)} of {len(slowed)} slowed runs flagged {kind}")


def _beside_cpu_hogs(rig: Rig, load: str) -> None:
    on_its_cpu = [("cpu", share, _CPUS[-1:]) for share in (0.06, 0.1, 0.3, 1)]
    on_the_others = [("cpu", 1, _CPUS[: (len(_CPUS) - 1) // share]) for share in (1, 2, 4) if share < len(_CPUS)]
    usual = _calm(rig, load, _CALM_RUNS, "--cpus", "1")
    _planted(rig, load, usual, "cpu", on_its_cpu + on_the_others, "--cpus", "1")
    _planted(rig, load, _calm(rig, load, _CALM_RUNS), "cpu", [("cpu", 1, _CPUS)])


def _beside_disk_hogs(rig: Rig, load: str) -> None:
    rig.make(quiet_loads.DISK_BYTES, "own", "other")
    hogs = [(kind, share, _CPUS[:1]) for kind in ("other_reads", "other_writes") for share in (0.2, 1)]
    _planted(rig, load, _calm(rig, load, _CALM_RUNS), "io", hogs)


def bandwidth(rig: Rig) -> None:
    hogs = [("bandwidth", 1, _CPUS[: len(_CPUS) // share]) for share in (2, len(_CPUS))]
    _planted(rig, "bandwidth", _calm(rig, "bandwidth", _CALM_RUNS, "--cpus", "1"), "memory", hogs, "--cpus", "1")


def memory(rig: Rig) -> None:
    rig.make(quiet_loads.CACHED_BYTES, "cached")
    with rig.short_of_memory():
        usual = _calm(rig, "memory", _CALM_RUNS)
        _planted(rig, "memory", usual, "memory", [("holder", mib, _CPUS[:1]) for mib in (190, 220, 300)])


def gpu(rig: Rig) -> None:
    usual = _calm(rig, "gpu", _CALM_RUNS // 2)
    _planted(rig, "gpu", usual, "gpu", [("gpu", share, _CPUS[:1]) for share in (0.1, 0.3, 1)])


def cost(rig: Rig) -> None:
    """The watcher's CPU time, which is the most that it can take from a run."""
    with Watch(), rig.hogs("gpu" if find_gpus() else "cpu", 1, _CPUS[-1:]):
        began, used = time.perf_counter(), time.process_time()
        time.sleep(5)
        print(f"watching: {(time.process_time() - used) / (time.perf_counter() - began):.2%} of one CPU")


def main(place: str, *names: str) -> None:
    parts: dict[str, Callable[[Rig], None]] = {part.__name__: part for part in (bandwidth, memory, gpu, cost, pyperf)}
    parts |= {f"shield_{load}": partial(shield, load=load) for load in ("md5", "cpu")}
    parts |= {load: partial(_beside_cpu_hogs, load=load) for load in ("md5", "cpu", "short_processes")}
    parts |= {load: partial(_beside_disk_hogs, load=load) for load in ("disk", "small_commits")}
    with ExitStack() as stack:
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place))), stack)
        for name in names:
            parts[name](rig)


if __name__ == "__main__":
    main(*sys.argv[1:])
