"""The processes of one case, sampling from a common start."""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import Failure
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
    """One sample from each process."""

    parts: Sequence[dict[str, Any]]

    def total(self, key: str) -> int:
        return sum(part[key] for part in self.parts)

    @property
    def span_ns(self) -> tuple[int, int]:
        return min(part["began_ns"] for part in self.parts), max(part["ended_ns"] for part in self.parts)

    @property
    def seconds(self) -> float:
        return (self.span_ns[1] - self.span_ns[0]) / 1e9

    @property
    def mib_per_s(self) -> float:
        return self.total("bytes") / MIB / self.seconds

    @property
    def cpu_cores(self) -> float:
        return self.total("cpu_ns") / 1e9 / self.seconds

    @property
    def latencies(self) -> Counter[int]:
        return sum((Counter(dict(part["latencies"])) for part in self.parts), Counter[int]())


class Sampler:
    def __init__(self, case: Case, workers: Sequence[WorkerProcess]) -> None:
        assert case.size
        self.case = case
        self.workers = workers
        self.data_path = "unknown"
        slowest_pass = case.size / case.block_size / _FEWEST_BLOCKS_A_SECOND + case.size / _FEWEST_BYTES_A_SECOND
        self._pass_seconds = _PATIENCE_SECONDS + slowest_pass

    def open(self, assignments: Sequence[dict[str, Any]]) -> None:
        for worker, assignment in zip(self.workers, assignments, strict=True):
            worker.send("open", **assignment)
        self.data_path = self._answers(self._pass_seconds)[0]

    def sample(self, seconds: float | None, at: float | None = None) -> Round:
        """For `seconds`, or for one whole pass. It starts at the Unix time `at`, or at once if that has passed."""
        for worker in self.workers:
            worker.send("arm", seed=secrets.randbits(63))
        self._answers(self._pass_seconds)
        start_ns = time.monotonic_ns() + _COMMON_START_NS if len(self.workers) > 1 else 0
        wait = max(at - time.time(), 0) if at else 0
        start_ns = max(start_ns, time.monotonic_ns() + int(wait * 1e9))
        patience = seconds + _PATIENCE_SECONDS if seconds else self._pass_seconds
        return Round(self._all(wait + patience, "run", start_ns=start_ns, duration_ns=int((seconds or 0) * 1e9)))

    def verify(self) -> None:
        if wrong := sum(self._all(self._pass_seconds, "wrong_blocks")):
            cause = f"{wrong} block{'s' * (wrong > 1)} held the wrong bytes after the {self.case.op}."
            raise WrongData(
                cause, "Try another engine and --target host, to tell the storage from the path to the GPU."
            )

    def close(self) -> None:
        self._all(_PATIENCE_SECONDS, "close")

    def _all(self, patience: float, method: str, **arguments: Any) -> list[Any]:
        for worker in self.workers:
            worker.send(method, **arguments)
        return self._answers(patience)

    def _answers(self, patience: float) -> list[Any]:
        return [worker.answer(patience) for worker in self.workers]
