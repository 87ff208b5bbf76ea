"""The processes of one case, sampling from a common start."""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

from hostagent.base.errors import Failure

from ..disturbance import Disturbance
from ..watch import Watch
from .case import Case
from .processes import WorkerProcess

_PATIENCE_SECONDS = 300
# The slowest disk worth waiting for.
_FEWEST_BLOCKS_A_SECOND, _FEWEST_BYTES_A_SECOND = 50, 2 << 20
# Time for every process to set its threads up.
_COMMON_START_NS = 100_000_000
MIB = 1 << 20


class WrongData(Failure):
    """Verification failed."""


@dataclass(frozen=True)
class Round:
    """One sample of a case, or one load of a whole model."""

    size: int
    seconds: float
    cpu_cores: float
    # The share of its bytes that the kernel counted as going to or from a device.
    from_device: float
    # Unix times.
    began: float
    ended: float
    # What each process answered.
    parts: Sequence[dict[str, Any]] = ()
    disturbances: Sequence[Disturbance] = ()

    @classmethod
    def of(cls, parts: Sequence[dict[str, Any]]) -> "Round":
        """Of processes that worked side by side."""
        began, ended = min(part["began_ns"] for part in parts), max(part["ended_ns"] for part in parts)
        size, cpu_ns, on_device = (sum(part[key] for part in parts) for key in ("bytes", "cpu_ns", "device_bytes"))
        spent, boot = ended - began, time.time() - time.monotonic()
        return cls(
            size, spent / 1e9, cpu_ns / spent, on_device / max(size, 1), boot + began / 1e9, boot + ended / 1e9, parts
        )

    @property
    def mib_per_s(self) -> float:
        return self.size / MIB / self.seconds


def watched_rounds(take: Callable[[int], Round], count: int, *, may_retake: bool = True) -> list[Round]:
    """`take` gets each one's number. One that is disturbed is taken once more, unless that has already been in vain."""
    rounds = []
    for number in range(count):
        sample = _watched(take, number)
        if sample.disturbances and may_retake:
            sample = _watched(take, number)
            may_retake = not sample.disturbances
        rounds.append(sample)
    return rounds


def _watched(take: Callable[[int], Round], number: int) -> Round:
    with Watch() as watch:
        sample = take(number)
        return replace(sample, disturbances=watch.disturbances())


class Sampler:
    def __init__(self, case: Case, workers: Sequence[WorkerProcess]) -> None:
        assert case.size
        self.case = case
        self.workers = workers
        self.data_path = "unknown"
        slowest_pass = case.size / case.block_size / _FEWEST_BLOCKS_A_SECOND + case.size / _FEWEST_BYTES_A_SECOND
        self._pass_seconds = _PATIENCE_SECONDS + slowest_pass

    def open(self, assignments: Sequence[dict[str, Any]]) -> None:
        self.data_path = self._ask("open", assignments, self._pass_seconds)[0]

    def sample(self, seconds: float | None, at: float | None = None) -> Round:
        """For `seconds`, or for one whole pass. It starts at the Unix time `at`, or at once if that has passed."""
        self._ask("arm", [{"seed": secrets.randbits(63)} for _ in self.workers], self._pass_seconds)
        start_ns = time.monotonic_ns() + _COMMON_START_NS if len(self.workers) > 1 else 0
        wait = max(at - time.time(), 0) if at else 0
        start_ns = max(start_ns, time.monotonic_ns() + int(wait * 1e9))
        patience = seconds + _PATIENCE_SECONDS if seconds else self._pass_seconds
        timing = {"start_ns": start_ns, "duration_ns": int((seconds or 0) * 1e9)}
        return Round.of(self._ask("run", repeat(timing), wait + patience))

    def verify(self) -> None:
        if wrong := sum(self._ask("wrong_blocks", repeat({}), self._pass_seconds)):
            cause = f"{wrong} block{'s' * (wrong > 1)} held the wrong bytes after the {self.case.op}."
            raise WrongData(
                cause, "Try another engine and --target host, to tell the storage from the path to the GPU."
            )

    def close(self) -> None:
        self._ask("close", repeat({}), _PATIENCE_SECONDS)

    def _ask(self, method: str, arguments: Iterable[dict[str, Any]], patience: float) -> list[Any]:
        """Each worker with its own arguments, and all at once."""
        for worker, its in zip(self.workers, arguments, strict=False):
            worker.send(method, **its)
        return [worker.answer(patience) for worker in self.workers]
