"""The steps that put a host back. Each can be taken twice, or for a change that was never made."""

import errno
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import process_identity, read_line
from hostagent.base.word import Word
from hostagent.health.gate.events import HoldLifted
from hostagent.health.gate.gate import open_gate
from hostagent.health.holds import HoldKind
from hostagent.system import commands, cpus, processes
from hostagent.system.controls import write

# With this, a unit stops or starts alone, and not those that require it too.
ALONE = "--job-mode=ignore-dependencies"
_SECONDS_TO_DIE = 30
# The command's processes are known by this variable, once their parent is gone.
MARK = "HOSTAGENT_QUIET"


class Action(Word):
    WRITE = "write"  # a kernel file, and what it held
    EMPTY_GROUP = "empty_group"  # a control group
    REMOVE_GROUP = "remove_group"
    PIN = "pin"  # a thread as `identity` names it, and its CPUs
    START = "start"  # units
    CATCH_UP = "catch_up"  # a unit, and the Unix time at which its timer was due
    LIFT_HOLD = "lift_hold"
    END_COMMAND = "end_command"  # the value of its MARK


@dataclass(frozen=True)
class Step:
    action: Action
    subject: str = ""
    value: str = ""

    def take(self) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):  # it is gone, and its change with it
            match self.action:
                case Action.WRITE:
                    _write_back(Path(self.subject), self.value)
                case Action.EMPTY_GROUP:
                    _empty(Path(self.subject))
                case Action.REMOVE_GROUP:
                    os.rmdir(self.subject)
                case Action.PIN:
                    _pin(self.subject, cpus.parse_list(self.value))
                case Action.START:
                    commands.run(["systemctl", "start", ALONE, "--", *self.subject.split()])
                case Action.CATCH_UP if time.time() >= float(self.value):
                    commands.run(["systemctl", "start", "--no-block", "--", self.subject])
                case Action.LIFT_HOLD:
                    with open_gate() as gate:
                        gate.handle(HoldLifted(HoldKind.QUIET))
                case Action.END_COMMAND:
                    processes.end_all(lambda: _marked(self.subject))


def identity(thread: int) -> str:
    return " ".join(map(str, process_identity(thread)))


def members(group: Path) -> list[int]:
    return list(map(int, read_line(group / "cgroup.procs").split()))


def _marked(value: str) -> set[int]:
    running = processes.everyone()
    return processes.with_descendants({each.pid for each in running if each.variable(MARK) == value}, running)


def _write_back(path: Path, value: str) -> None:
    if read_line(path) == value:
        return
    try:
        write(path, value)
    except OSError as error:
        if not (value.startswith("-") and error.errno == errno.EBUSY):  # a controller that others now use stays on
            raise


def _empty(group: Path) -> None:
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while pids := members(group):
        if time.monotonic() > deadline:
            raise Failure(f"process {pids[0]} outlives SIGKILL.")
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)


def _pin(known_as: str, wanted: set[int]) -> None:
    thread = int(known_as.split()[0])
    if identity(thread) != known_as or os.sched_getaffinity(thread) == wanted:
        return
    try:
        os.sched_setaffinity(thread, wanted)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the kernel places some of its own threads, and moves them about
            raise
