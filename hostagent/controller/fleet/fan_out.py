"""Work on many hosts at once: --parallel, --batch, --max-fail, --boot-wait and Ctrl-C, for every command."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from .errors import NotAnswering, NotReady, Skipped
from .options import Options
from .slots import Slots

T = TypeVar("T")
# Enough for an sshd that restarts, or that sheds a burst of logins.
RETRY_SECONDS = 2
_LONGEST_PAUSE = 5


class FanOut:
    def __init__(self, options: Options, hosts: int) -> None:
        self.slots = Slots(min(options.parallel, hosts) or 1, lending=not options.draining)
        self.stopping = threading.Event()
        self._options = options
        self._keeps_places = options.draining and options.max_fail is None
        self._failures = 0
        self._counting = threading.Lock()
        # With batches, those that were known when this batch began.
        self._failures_before = 0
        self._crashes: list[Exception] = []

    def run(self, works: Sequence[Callable[[], bool]], on_interrupt: Callable[[], None] | None = None) -> None:
        """A work gives False if its host failed. With `on_interrupt`, only a second Ctrl-C does not wait for them."""
        done = threading.Event()
        threading.Thread(target=self._dispatch, args=(works, done), daemon=True).start()
        try:
            done.wait()
        except KeyboardInterrupt:
            self.stopping.set()
            if not on_interrupt:
                raise
            on_interrupt()
            done.wait()
        if self._crashes:
            raise self._crashes[0]

    def admit(self) -> None:
        """Raises Skipped if no more hosts may start."""
        allowed = self._options.max_fail
        if self.stopping.is_set():
            raise Skipped("interrupted before it was reached.")
        if self._keeps_places and self._failures >= self._options.parallel:
            raise Skipped("not started, because as many hosts are out as --parallel allows. --max-fail allows more.")
        failures = self._failures_before if self._options.batch else self._failures
        if allowed is not None and failures > allowed:
            raise Skipped(f"not started, because more hosts failed than --max-fail {allowed} allows.")

    def _dispatch(self, works: Sequence[Callable[[], bool]], done: threading.Event) -> None:
        try:
            size = self._options.batch or len(works) or 1
            for first in range(0, len(works), size):
                self._run_batch(works[first : first + size])
        except Exception as error:
            self._crash(error)
        finally:
            done.set()

    def _run_batch(self, works: Sequence[Callable[[], bool]]) -> None:
        self._failures_before = self._failures
        threads = [threading.Thread(target=self._work, args=(work,), daemon=True) for work in works]
        for thread in threads:
            self.slots.take()
            thread.start()
        for thread in threads:
            thread.join()

    def _work(self, work: Callable[[], bool]) -> None:
        keeps_place = False
        try:
            if not work():
                with self._counting:
                    self._failures += 1
                    # The last place is given back all the same, so that the hosts that are left can be skipped.
                    keeps_place = self._keeps_places and self._failures < self._options.parallel
        except Exception as error:  # such as a closed standard output
            self._crash(error)
        finally:
            if not keeps_place:
                self.slots.give_back()

    def _crash(self, error: Exception) -> None:
        self._crashes.append(error)
        self.stopping.set()


def next_pause(tries: int, deadline: float) -> float:
    """The jitter keeps hosts behind one jump host from returning together."""
    pause = min(0.25 * 1.5 ** min(tries - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
    return min(pause, max(deadline - time.monotonic(), 0))


def log_in(connect: Callable[[], T], boot_wait: int | None, default: float, wait: Callable[[float, str], None]) -> T:
    """Try until the host lets us in. `wait` gets the seconds to pause, and the reason."""
    deadline = time.monotonic() + (default if boot_wait is None else boot_wait)
    tries = 0
    while True:
        try:
            return connect()
        except NotReady as failure:
            if not (boot_wait or isinstance(failure, NotAnswering)):
                raise
            if time.monotonic() >= deadline:
                if boot_wait:
                    raise failure.at(f"after waiting {boot_wait} s") from None
                failure.fix += " If it is still booting, add --boot-wait 300."
                raise
            tries += 1
            wait(next_pause(tries, deadline), failure.cause)
