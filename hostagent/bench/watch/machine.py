"""The kernel's counters for the whole machine. Any user may read them. One that this kernel lacks stays at 0."""

import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from hostagent.base.sysfs import read_line
from hostagent.system import cpus

TICK = 1 / os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Counters:
    """Times are in seconds, and sizes in bytes."""

    seconds: float = 0
    # Summed over the watched CPUs: all their time, what no process had of it, and what the hypervisor took.
    counted: float = 0
    unused: float = 0
    stolen: float = 0
    overheated: float = 0
    # Summed over every CPU of the machine: all their time, and what processes had of it.
    all_counted: float = 0
    all_busy: float = 0
    over_quota: float = 0
    read: float = 0
    written: float = 0
    disks_busy: float = 0
    memory_stall: float = 0
    # Read again, after memory pressure had pushed it out.
    refaulted: float = 0

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*(max(now - then, 0) for now, then in zip(astuple(self), astuple(earlier), strict=True)))


def numbers_in(path: str | Path) -> dict[str, int]:
    """Of a file whose lines are a name and a number."""
    return {name: int(number) for name, number in re.findall(r"(?m)^(\w+):? (\d+)$", read_line(path))}


def own_groups() -> list[Path]:
    """This process's control groups and those above them, the innermost first. Those of version 1 come last."""
    paths = dict(re.findall(r"(?m)^\d+:(cpu|)(?:,cpuacct)?:/(.*)", read_line("/proc/self/cgroup")))
    unified = _CGROUPS / "unified" if (_CGROUPS / "unified").is_dir() else _CGROUPS
    groups = []
    for controller, top in ("", unified), ("cpu", _CGROUPS / "cpu"):
        if controller in paths:
            own = Path(paths[controller])
            groups += [top / path for path in (own, *own.parents)]
    return groups


class Machine:
    def __init__(self, watched: Collection[int], groups: Sequence[Path]) -> None:
        self._rows = {f"cpu{cpu}" for cpu in watched}
        self._heat = [path for cpu in watched for path in cpus.FOLDER.glob(f"cpu{cpu}/thermal_throttle/core_*total*ms")]
        self._quotas = [group / "cpu.stat" for group in groups]
        pressures = (group / "memory.pressure" for group in groups)
        self._pressure = next(filter(Path.exists, pressures), Path("/proc/pressure/memory"))
        self._disks = {path.parent.name for path in Path("/sys/block").glob("*/device")}

    def read(self) -> Counters:
        now, stat = time.monotonic(), read_line("/proc/stat").splitlines()
        counted, busy, stolen = _times(stat, self._rows)
        all_counted, all_busy, _ = _times(stat, {"cpu"})
        paging = numbers_in("/proc/vmstat")
        refaults = paging.get("workingset_refault_file", 0) + paging.get("pswpin", 0)
        disks = (line.split() for line in read_line("/proc/diskstats").splitlines())
        stall = re.search(r"total=(\d+)", read_line(self._pressure))
        return Counters(
            seconds=now,
            counted=counted,
            unused=counted - busy,
            stolen=stolen,
            all_counted=all_counted,
            all_busy=all_busy,
            overheated=sum(int(read_line(path) or 0) for path in self._heat) / 1e3,
            over_quota=sum(map(_throttled, self._quotas)),
            read=paging.get("pgpgin", 0) * 1024,
            written=paging.get("pgpgout", 0) * 1024,
            disks_busy=sum(int(disk[12]) for disk in disks if disk[2] in self._disks) / 1e3,
            memory_stall=int(stall[1]) / 1e6 if stall else 0,
            refaulted=refaults * PAGE,
        )


def _times(stat: Sequence[str], rows: Collection[str]) -> tuple[float, float, float]:
    """Summed over these rows of /proc/stat: all the time, what processes had, and what the hypervisor took."""
    counted = busy = stolen = 0
    for line in stat:
        if line.partition(" ")[0] in rows:
            user, nice, system, idle, iowait, irq, softirq, steal = map(int, line.split()[1:9])
            counted += user + nice + system + idle + iowait + irq + softirq + steal
            busy += user + nice + system
            stolen += steal
    return counted * TICK, busy * TICK, stolen * TICK


def _throttled(path: Path) -> float:
    counters = numbers_in(path)
    return counters.get("throttled_usec", 0) / 1e6 + counters.get("throttled_time", 0) / 1e9
