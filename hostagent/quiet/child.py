"""Run the command under watch, as if nothing stood between it and its caller."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any

from hostagent.bench.disturbance import Disturbance
from hostagent.bench.watch import Watch, tasks
from hostagent.system.cpus import PARTITION, SHIELDED, whole_cores

from . import shield

SCHEMA = 1
_PR_SET_CHILD_SUBREAPER = 36
_FROM_THE_KEYBOARD = signal.SIGINT, signal.SIGQUIT


@dataclass(frozen=True)
class Outcome:
    code: int
    seconds: float
    cpus: list[int]
    shielded: bool
    disturbances: list[Disturbance]

    def as_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self), "disturbed": bool(self.disturbances)}


def run_watched(script: str, given: set[int], is_shielded: bool, options: dict[str, Any]) -> Outcome:
    """`options` are for `Popen`."""
    # A process whose parent ends stays in the family, and so its work does not look like another's.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    # Under a shield the kernel places this process. To pin it too would outlast the shield.
    aside = nullcontext() if is_shielded else _on(os.sched_getaffinity(0) - whole_cores(given) or given)
    with aside, Watch(given, [SHIELDED, PARTITION] if is_shielded else []) as watch:
        with shield.inside() if is_shielded else _on(given):
            began = time.monotonic()
            # Over SSH, bash would read .bashrc inside the timing.
            child = subprocess.Popen(["bash", "--norc", "-c", "--", script], close_fds=False, **options)
        with _passing_signals_on():
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)) and ended.si_pid != child.pid:
                os.waitpid(ended.si_pid, 0)
        seconds = time.monotonic() - began
        watch.look()
        code = child.wait()
        disturbances = watch.disturbances()
    if is_shielded:
        shield.release_leftovers()
    return Outcome(code if code >= 0 else 128 - code, round(seconds, 3), sorted(given), is_shielded, disturbances)


@contextmanager
def _on(cpus: set[int]) -> Iterator[None]:
    """This thread, and what it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _passing_signals_on() -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        if number in _FROM_THE_KEYBOARD and _is_in_the_foreground():  # the terminal has told the command too
            return
        for pid in tasks.family().keys() - {os.getpid()}:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    before = {number: signal.signal(number, pass_on) for number in (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
