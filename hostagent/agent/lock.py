"""One run at a time."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Failure
from .stored import now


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
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:

        def announce() -> None:
            tell(f"waiting for another run: {os.pread(descriptor, 512, 0).decode(errors='replace').strip()}")

        wait_for_lock(descriptor, announce, give_up)
        os.pwrite(descriptor, f"{who}, process {os.getpid()}, since {now()}".encode().ljust(512), 0)
        yield
    finally:
        os.close(descriptor)
