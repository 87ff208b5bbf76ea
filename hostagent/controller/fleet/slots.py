"""How many hosts are worked on at once. One that is slow to answer lends its place to the next."""

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT_SECONDS = 2
_MOST_SLOW_CONNECTIONS = 128
# A socket and a jump's error file, or the pipes of `ssh -G`.
_FILES_PER_HOST = 4
_OTHER_FILES = 64


def _most_connections(wanted: int) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * _FILES_PER_HOST + _OTHER_FILES
    if soft != resource.RLIM_INFINITY and soft < needed:
        soft = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max((soft - _OTHER_FILES) // _FILES_PER_HOST, 1)
    return wanted


class Slots:
    def __init__(self, parallel: int, *, lending: bool = True) -> None:
        self._lending = lending
        connections = _most_connections(parallel + _MOST_SLOW_CONNECTIONS)
        self._working = threading.Semaphore(min(parallel, connections))
        self._slow = threading.Semaphore(max(connections - parallel, 0) if lending else 0)

    def take(self) -> None:
        self._working.acquire()

    def give_back(self) -> None:
        self._working.release()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For a pause, in which the host has no connection."""
        if self._lending:
            self.give_back()
        try:
            yield
        finally:
            if self._lending:
                self.take()

    @contextmanager
    def lent_if_slow(self) -> Iterator[None]:
        """For an attempt to connect, which a dead host draws out until it times out."""
        lent = threading.Event()

        def lend() -> None:
            if self._slow.acquire(blocking=False):
                lent.set()
                self.give_back()

        timer = threading.Timer(_PATIENT_SECONDS, lend)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if lent.is_set():
                self.take()
                self._slow.release()
