"""Active tests that give figures."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from hostagent.base import store
from hostagent.base.errors import Failure
from hostagent.base.paths import PACKAGE
from hostagent.base.registry import IN_BUNDLE, Registry, name_of

from ..measurement import Better, Measurement
from ..statistics import median_interval


class Probe:
    unit: ClassVar[str] = ""
    better: ClassVar[Better] = "higher"
    # The folders that it uses, whose disks the result file describes.
    places: Sequence[str] = ()
    # What bounded each figure. Each has a `text`.
    verdicts: Sequence[Mapping[str, Any]] = ()

    def __init__(self, tell: Callable[[str], None]) -> None:
        if not isinstance(self.unit, str) or self.better not in ("higher", "lower"):
            fix = 'Set `unit` to text, and `better` to "higher" or "lower".'
            raise Failure(f"the probe `{name_of(type(self))}` has a bad `unit` or `better`.", fix)
        self.tell = tell

    def measure(self) -> Iterable[Measurement]:
        """One for each subject. An exception gives a failed measurement, and those before it stay."""
        raise NotImplementedError

    def notes(self, host: Mapping[str, Any]) -> Iterable[str]:
        """What may spoil the figures, from the host's report."""
        return ()

    def measured(
        self, samples: Iterable[float], subject: str = "", *, verified: bool | None = None, **settings: Any
    ) -> Measurement:
        """Work that was checked and found wrong gets no figure."""
        figures = list(map(float, samples))
        measurement = self.failed("its result was wrong.", subject)
        measurement.verified, measurement.settings = verified, settings
        if verified is None or verified:
            if not figures or not all(math.isfinite(figure) and figure > 0 for figure in figures):
                raise Failure(f"it gave the samples {figures[:5]}.", "A probe's figures must be above 0.")
            measurement.status, measurement.reason, measurement.samples = "ok", None, figures
            measurement.value, measurement.interval = statistics.median(figures), median_interval(figures)
        return measurement

    def failed(self, reason: str, subject: str = "") -> Measurement:
        name = name_of(type(self))
        measurement = Measurement(probe=name, name=name, subject=subject, unit=self.unit, better=self.better)
        measurement.status, measurement.reason, measurement.disturbances = "failed", reason, ()
        return measurement


PROBES = Registry(Probe)


def users_code() -> str:
    """On a host, a digest of the probes that came with the bundle."""
    return store.digest(store.files_in(f"{PACKAGE.parent}/{IN_BUNDLE}/probes"))
