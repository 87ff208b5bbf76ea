"""From storage into GPU or host memory, and back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hostagent.base.errors import Failure

from ..measurement import Measurement
from ..storage.bottleneck import verdicts
from ..storage.case import Case
from ..storage.conditions import bad_conditions
from ..storage.core.bindings import library
from ..storage.outcome import unmeasured
from ..storage.runner import Runner
from . import Probe


@dataclass(frozen=True)
class Timetable:
    """Hosts with the same timetable and flags take each sample together."""

    start: float
    slot_seconds: float

    def starts(self, cases: Sequence[Case]) -> Iterator[list[float]]:
        slot = 0
        for case in cases:
            yield [self.start + (slot + number) * self.slot_seconds for number in range(case.repeats)]
            slot += case.repeats + 1  # one for the next case to set up and warm up


class Storage(Probe):
    unit = "MiB/s"

    def __init__(
        self,
        tell: Callable[[str], None],
        cases: Sequence[Case],
        timetable: Timetable | None = None,
        bounds: bool = True,
    ) -> None:
        super().__init__(tell)
        self.runner, self._timetable = Runner(tell), timetable
        self._finds_bounds = bounds and not timetable  # the other hosts would be in the way
        self.cases = list(map(self.runner.admission.admit, cases))
        library()  # with no compiler there is no run, rather than a result that failed
        self.places = [place for case in self.cases for place in case.places]
        self._done: list[Measurement] = []

    def notes(self, host: Mapping[str, Any]) -> Iterator[str]:
        return bad_conditions(self.cases, host, self.runner.admission.gpus)

    def measure(self) -> Iterator[Measurement]:
        with self.runner:
            for measurement in self._together(self._timetable) if self._timetable else map(self.runner.run, self.cases):
                self._done.append(measurement)
                yield measurement
            if self._finds_bounds:
                with contextlib.suppress(KeyboardInterrupt):  # every figure is in
                    self.verdicts = list(verdicts(self.runner, list(zip(self.cases, self._done, strict=True))))

    def failed(self, reason: str, subject: str = "") -> Measurement:
        return unmeasured(self.cases[min(len(self._done), len(self.cases) - 1)], Failure(reason))

    def _together(self, timetable: Timetable) -> Iterator[Measurement]:
        ready = list(map(self._made_ready, self.cases))
        for case, settled, starts in zip(self.cases, ready, timetable.starts(self.cases), strict=True):
            measurement = self.runner.run(settled, starts)
            measurement.settings = {**measurement.settings, "chosen": case.left_open}
            yield measurement

    def _made_ready(self, case: Case) -> Case:
        with contextlib.suppress(Failure):  # the run meets it again, and reports it
            case = self.runner.settle(case)
            self.runner.glance(case, 0.01)
        return case
