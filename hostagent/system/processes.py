"""The processes that run here."""

import os
import re
import signal
import time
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


def of_user(uid: int) -> set[int]:
    """With what they started, such as a root shell. In a container the same number is somebody else."""
    running = everyone()
    found = {process.pid for process in running if process.uid == uid and not process.depth_of_containers}
    while children := {process.pid for process in running if process.parent in found} - found:
        found |= children
    return found


def end_all(uid: int) -> None:
    began, asked = time.monotonic(), set[int]()
    while left := of_user(uid) | set(filter(_read, asked)):
        waited = time.monotonic() - began
        if waited > _MOST_SECONDS:
            raise Failure(f"process {min(left)} of user {uid} outlives SIGKILL.", "Reboot the host, and run again.")
        for pid in left if waited > _GRACE_SECONDS else left - asked:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if waited > _GRACE_SECONDS else signal.SIGTERM)
        asked = left
        time.sleep(0.05)
