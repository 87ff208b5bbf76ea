"""The processes that run here."""

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line

_GRACE_SECONDS, _MOST_SECONDS = 5, 30


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    # The real one: a server of root's may act as a user for a moment.
    uid: int
    depth_of_containers: int
    group: int

    def variable(self, name: str) -> str | None:
        """Of the environment that it started with."""
        entries = (entry.partition("=") for entry in read_line(f"/proc/{self.pid}/environ").split("\0"))
        return next((value for key, _, value in entries if key == name), None)

    def arguments(self) -> list[str]:
        return read_line(f"/proc/{self.pid}/cmdline").split("\0")


def _read(pid: int) -> Process | None:
    try:
        status = dict(re.findall(r"(?m)^(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text(errors="replace")))
    except OSError:
        return None
    if status["State"].startswith("Z") and status["Threads"] == "1":
        return None
    depth = len(status.get("NSpid", "").split()[1:])
    uid, group = int(status["Uid"].split()[0]), int(status.get("NSpgid", "0").split()[0])
    return Process(pid, int(status["PPid"]), status["Name"], uid, depth, group)


def everyone() -> list[Process]:
    return list(filter(None, (_read(int(name)) for name in os.listdir("/proc") if name.isdecimal())))


def ancestors() -> list[Process]:
    found, pid = [], os.getppid()
    while process := _read(pid):
        found.append(process)
        pid = process.parent
    return found


def command_line_of(*names: str) -> str:
    """Of the daemon with one of these names, if it runs. A container's is not this host's."""
    daemons = (each for each in everyone() if each.name in names and not each.depth_of_containers)
    return next((" ".join(daemon.arguments()) for daemon in daemons), "")


def of_user(uid: int) -> set[int]:
    """With what they started, such as a root shell. In a container the same number is somebody else."""
    running = everyone()
    found = {process.pid for process in running if process.uid == uid and not process.depth_of_containers}
    return with_descendants(found, running)


def with_descendants(pids: set[int], running: list[Process]) -> set[int]:
    found = set(pids)
    while children := {process.pid for process in running if process.parent in found} - found:
        found |= children
    return found


def paths_in_use() -> set[str]:
    """Each process's program, working folder and open files."""
    paths = set()
    for process in everyone():
        top = Path(f"/proc/{process.pid}")
        with suppress(OSError):  # it has ended
            for link in top / "cwd", top / "exe", *(top / "fd").iterdir():
                with suppress(OSError):
                    paths.add(os.readlink(link))
    return paths


def end_all(find: Callable[[], set[int]]) -> None:
    """Until `find` gives no more."""
    began, asked = time.monotonic(), set[int]()
    while left := find() | set(filter(_read, asked)):
        waited = time.monotonic() - began
        if waited > _MOST_SECONDS:
            raise Failure(f"process {min(left)} outlives SIGKILL.", "Reboot the host, and run again.")
        for pid in left if waited > _GRACE_SECONDS else left - asked:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if waited > _GRACE_SECONDS else signal.SIGTERM)
        asked = left
        time.sleep(0.05)
