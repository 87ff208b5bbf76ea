"""What processes have used: this one with all that it started, and the others."""

import os
import resource
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from hostagent.base.sysfs import read_line

from .machine import PAGE, TICK, numbers_in

_KERNEL_THREAD = 0x200000


@dataclass(frozen=True)
class OwnUse:
    """Times are in seconds, and sizes in bytes."""

    cpu: float = 0
    read: float = 0
    written: float = 0
    write_calls: float = 0
    # The kernel forgets a thread's waits when it ends. These are of the threads that were seen alive.
    seen_cpu: float = 0
    waited: float = 0
    # The longest that any of them ran or was ready to.
    longest_awake: float = 0
    # The most that it was seen to hold, less what the watcher's own process held at the start.
    memory: int = 0


@dataclass(frozen=True)
class Other:
    """A process that is not part of the run."""

    pid: int
    name: str
    is_kernel: bool = False
    last_cpu: int = 0
    memory: int = 0
    cpu: float = 0
    # Known only of one's own processes, or to root.
    read: int = 0
    written: int = 0

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    def since(self, earlier: "Other | None") -> "Other":
        if not earlier or earlier.cpu > self.cpu:  # its number has been used again
            return self
        cpu, read, written = self.cpu - earlier.cpu, self.read - earlier.read, self.written - earlier.written
        return replace(self, cpu=cpu, read=read, written=written, memory=max(self.memory, earlier.memory))


def _threads(pid: int) -> list[str]:
    with suppress(OSError):
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    return []


def _children(threads: list[str]) -> set[int]:
    return {int(child) for thread in threads for child in read_line(f"{thread}/children").split()}


# After `hog & exec hostagent ...` the hog is a child of this process, and yet no part of the run.
_INHERITED = _children(_threads(os.getpid()))


def family() -> dict[int, list[str]]:
    """This process and its descendants, each with its threads' folders."""
    found, left = {}, [os.getpid()]
    while left:
        pid = left.pop()
        found[pid] = _threads(pid)
        left += _children(found[pid]) - _INHERITED
    return found


def _stat(pid: int) -> tuple[str, list[str]]:
    """Its name, and the fields from the third on. None, if it has ended."""
    head, _, rest = read_line(f"/proc/{pid}/stat").rpartition(")")
    return head.partition("(")[2], rest.split()


def _memory(pid: int) -> int:
    return sum(map(int, read_line(f"/proc/{pid}/statm").split()[1:2])) * PAGE


class Family:
    def __init__(self) -> None:
        self.pids: set[int] = set()
        # For each thread, how long it has run, and how long it has waited for a CPU.
        self._threads: dict[str, tuple[float, float]] = {}
        self._most_memory, self._watchers_memory = 0, _memory(os.getpid())
        self.look()
        self._threads_before, self._before = dict(self._threads), self._totals()

    def look(self) -> None:
        members = family()
        self.pids = set(members)
        self._most_memory = max(self._most_memory, sum(map(_memory, members)))
        for thread in (thread for threads in members.values() for thread in threads):
            if times := read_line(f"{thread}/schedstat").split():
                self._threads[thread] = int(times[0]) / 1e9, int(times[1]) / 1e9

    def used(self) -> OwnUse:
        """From the start up to the last `look`."""
        spent = []
        for thread, (ran, waited) in self._threads.items():
            ran_before, waited_before = self._threads_before.get(thread, (0, 0))
            spent.append((max(ran - ran_before, 0), max(waited - waited_before, 0)))
        now = self._totals()
        return OwnUse(
            cpu=max(now.cpu - self._before.cpu, 0),
            read=max(now.read - self._before.read, 0),
            written=max(now.written - self._before.written, 0),
            write_calls=max(now.write_calls - self._before.write_calls, 0),
            seen_cpu=sum(ran for ran, _ in spent),
            waited=sum(waited for _, waited in spent),
            longest_awake=max(map(sum, spent), default=0),
            memory=self._most_memory - self._watchers_memory,
        )

    def _totals(self) -> OwnUse:
        """A process's counters take in those of each child that it has waited for."""
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        cpu = sum(usage.ru_utime + usage.ru_stime for usage in usages)
        for pid in self.pids - {os.getpid()}:
            cpu += sum(map(int, _stat(pid)[1][11:15])) * TICK
        traffic = Counter[str]()
        for pid in self.pids:
            traffic.update(numbers_in(f"/proc/{pid}/io"))
        return OwnUse(cpu, traffic["read_bytes"], traffic["write_bytes"], traffic["syscw"])


def everyone() -> dict[int, Other]:
    found = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        name, fields = _stat(pid)
        if not fields:
            continue
        is_kernel = bool(int(fields[6]) & _KERNEL_THREAD)
        traffic = {} if is_kernel else numbers_in(f"/proc/{pid}/io")
        found[pid] = Other(
            pid,
            name,
            is_kernel,
            last_cpu=int(fields[36]),
            memory=int(fields[21]) * PAGE,
            cpu=(int(fields[11]) + int(fields[12])) * TICK,
            read=traffic.get("read_bytes", 0),
            written=traffic.get("write_bytes", 0),
        )
    return found
