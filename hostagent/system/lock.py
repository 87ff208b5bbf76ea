"""One run at a time."""

import fcntl
import json
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from hostagent.base.errors import Failure
from hostagent.base.sysfs import process_identity, read_line

from . import commands, processes
from .stored import now

# The lock file has two: who holds it, and the command that they last started.
_FIELD = 512


def lock_file(path: Path) -> IO[str]:
    """Only root may open it, since whoever can open a file can lock it."""
    path.parent.mkdir(exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))


def wait_for_lock(descriptor: int, announce: Callable[[], None], give_up: Callable[[], bool] = lambda: False) -> None:
    """Take the lock. The kernel drops it when its holder dies, so it is never stale."""
    announced = False
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if give_up():
                raise Failure("stopped while waiting for another run.", "Run again when that one has ended.") from None
        time.sleep(0.2)  # also lets a new holder write its name
        if not announced:
            announce()
            announced = True


@contextmanager
def run_lock(folder: Path, who: str, tell: Callable[[str], None], give_up: Callable[[], bool]) -> Iterator[None]:
    access = os.O_RDWR | os.O_CREAT if os.access(folder, os.W_OK) else os.O_RDONLY  # `drain` works on a read-only disk
    descriptor = os.open(folder / "lock", access, 0o600)

    def announce() -> None:
        tell(f"waiting for another run: {os.pread(descriptor, _FIELD, 0).decode(errors='replace').strip()}")

    def record_command(pid: int, deadline: float) -> None:
        _record(descriptor, json.dumps([process_identity(pid), deadline]), _FIELD)

    with ExitStack() as leaving:
        leaving.callback(os.close, descriptor)
        wait_for_lock(descriptor, announce, give_up)
        _record(descriptor, f"{who}, process {os.getpid()}, since {now()}", 0)
        _wait_for_orphan(descriptor, tell, give_up)
        commands.observers.append(record_command)
        leaving.callback(commands.observers.remove, record_command)
        yield


def is_locked(folder: Path) -> bool:
    """Whether a run is under way."""
    try:
        with open(folder / "lock") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_held_by_an_ancestor(path: Path) -> bool:
    """Waiting for such a lock would never end."""
    if not path.exists():
        return False
    holders = re.findall(rf"(?m)^\d+: FLOCK +\w+ +WRITE +(\d+) \w+:\w+:{path.stat().st_ino} ", read_line("/proc/locks"))
    return any(str(process.pid) in holders for process in processes.ancestors())


def _record(descriptor: int, text: str, offset: int) -> None:
    with suppress(OSError):  # on a full disk, the run itself names the trouble
        os.pwrite(descriptor, text.encode()[:_FIELD].ljust(_FIELD), offset)


def _wait_for_orphan(descriptor: int, tell: Callable[[str], None], give_up: Callable[[], bool]) -> None:
    """A killed run's last command may be going on. Killing it could leave an install half done, so it gets its time."""
    try:
        identity, deadline = json.loads(os.pread(descriptor, _FIELD, _FIELD))
    except ValueError:
        return
    pid, told = identity[0], False
    while len(identity) == 3 and process_identity(pid) == identity:
        if not told:
            tell(f"waiting for process {pid}, a command that a killed run left running")
            told = True
        if give_up():
            raise Failure(f"stopped while waiting for process {pid}.", "Run again when it has ended.")
        if (late := time.monotonic() - deadline) > 0:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL if late > 5 else signal.SIGTERM)
        time.sleep(0.1)
