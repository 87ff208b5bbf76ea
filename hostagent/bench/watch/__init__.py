"""Watch a timed run, and name what disturbed it. The run is this process, with all that it starts."""

import os
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from hostagent.system.cpus import core_of, whole_cores

from ..disturbance import Disturbance
from . import tasks
from .gpus import Gpus
from .machine import Machine, own_groups
from .rules import Observed, judge

_SECONDS_BETWEEN_LOOKS = 0.25
# Of one CPU. A run with very many threads is looked at less often.
_MOST_COST = 0.004
# A short run could join another process on its GPU, and end, between two later looks.
_EARLY_LOOKS = 8


class Watch:
    """From `with` on. The run uses `cpus` and is in `groups`, which by default are this process's own."""

    def __init__(self, cpus: Collection[int] = (), groups: Sequence[Path] = ()) -> None:
        self._cpus = whole_cores(cpus or os.sched_getaffinity(0))
        self._cores = len(set(map(core_of, self._cpus)))
        self._machine, self._gpus = Machine(self._cpus, groups or own_groups()), Gpus()
        self._others: dict[int, tasks.Other] = {}
        self._lock, self._is_over = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)

    def __enter__(self) -> "Watch":
        self._others_before = tasks.everyone()
        self._family = tasks.Family()
        self._before = self._machine.read()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def look(self) -> None:
        """Before a child is reaped, since the record of its waits goes with it."""
        with self._lock:
            self._family.look()

    def disturbances(self) -> list[Disturbance]:
        """So far."""
        with self._lock:
            seen = self._observe()
            self._look_at_others()
            self._gpus.look(tasks.family)  # a short sample may have had no other look
            return [*judge(replace(seen, others=list(self._others.values()))), *self._gpus.found.values()]

    def _keep_looking(self) -> None:
        pause, looks = _SECONDS_BETWEEN_LOOKS, 0
        while not self._is_over.wait(pause):
            began = time.thread_time()
            with self._lock:
                self._gpus.look(tasks.family)
                # This costs more, so it is done only for a run that is spoilt already. The culprit may soon be gone.
                if judge(self._observe()):
                    self._look_at_others()
            looks += 1
            is_urgent = self._gpus.may_be_joined and looks < _EARLY_LOOKS
            pause = max(_SECONDS_BETWEEN_LOOKS, 0 if is_urgent else (time.thread_time() - began) / _MOST_COST)

    def _observe(self) -> Observed:
        machine = self._machine.read() - self._before
        self._family.look()
        return Observed(self._cpus, self._cores, machine, self._family.used(), list(self._others.values()))

    def _look_at_others(self) -> None:
        everyone, own = tasks.everyone(), tasks.family().keys() | self._family.pids
        for pid in everyone.keys() - own:
            self._others[pid] = everyone[pid].since(self._others_before.get(pid))
