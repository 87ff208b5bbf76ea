"""The child process that runs an engine, so that a crash in a driver costs one result."""

import ctypes
import json
import os
import signal
import sys
from dataclasses import asdict
from typing import Any

from hostagent.base.errors import explain
from hostagent.base.sysfs import read_line

from .case import Case, Unavailable
from .core.gpu import Gpu
from .core.memory import Device
from .engines import Assignment, Engine, open_engine

_PR_SET_PDEATHSIG = 1


class Worker:
    """Each public method is a call that the parent can make."""

    def __init__(self) -> None:
        self._device: Device | None = None
        self._engine: Engine | None = None

    def open(self, case: dict[str, Any], gpu: int | None, **rest: Any) -> str:
        self.close()
        if gpu is not None and not self._device:
            self._device = Gpu(gpu)
        self._assignment = Assignment(Case(**case), **rest)
        self._engine = open_engine(self._assignment, None if gpu is None else self._device)
        return self._engine.data_path

    def arm(self, seed: int) -> None:
        assert self._engine
        self._engine.arm(seed)
        with open(self._assignment.path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def run(self, start_ns: int, duration_ns: int) -> dict[str, Any]:
        assert self._engine
        before = device_bytes(op := self._assignment.case.op)
        sample = self._engine.run(start_ns, duration_ns)
        return asdict(sample) | {"device_bytes": device_bytes(op) - before}

    def wrong_blocks(self) -> int:
        assert self._engine
        return self._engine.wrong_blocks()

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()


def device_bytes(op: str) -> int:
    """What the kernel has sent to a device for this whole process, its polling threads included."""
    counters = dict(line.split(": ") for line in read_line("/proc/self/io").splitlines())
    return int(counters.get(f"{op}_bytes", 0))


def serve(worker: object) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"value": getattr(worker, method)(**arguments)}
        except Exception as error:
            answer = {"error": explain(error), "unavailable": isinstance(error, Unavailable)}
        print(json.dumps(answer), file=answers)
    os._exit(0)  # cuFile can crash in an ordinary exit
