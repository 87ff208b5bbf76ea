"""The full level: the storage suite, and the probes on every GPU."""

from collections.abc import Callable
from dataclasses import replace

from ..base.errors import Failure
from ..bench.measurement import STORAGE, Measurement, measurements_in
from ..bench.results import Document
from ..bench.storage.grid import cases_of
from ..bench.storage.outcome import unmeasured
from ..bench.suite import new_document
from ..bench.suite_process import Suite, run_apart
from . import figures
from .checks import Finding
from .quick import quick_look
from .settings import GPU_PROBES, Settings
from .verdict import Health
from .workers import Workers, may_be_busy

_SECONDS_FOR_A_SUITE = 300


class Busy(Failure):
    """A job would spoil the figures, and the figures the job."""


def measure(settings: Settings, tell: Callable[[str], None]) -> list[Document]:
    """One run, or two if the first misses a floor. Oldest first."""
    runs = [_run_once(settings, tell)]
    if any(each.fix == figures.AGAIN for each in figures.judge(measurements_in(runs[0]), [], settings.floor)):
        runs.append(_run_once(settings, tell))
    return runs


def require_idle(when: str) -> Health:
    seen = quick_look(Settings(), {}, only="gpus")
    busy = [worker.name for worker in Workers().where(may_be_busy)]
    busy += [gpu for gpu, processes in seen.found.get("gpu_processes", {}).items() if processes]
    if busy:
        raise Busy(f"{', '.join(busy)} {when}.", "Drain the host, or wait until it is idle.")
    return seen


def _run_once(settings: Settings, tell: Callable[[str], None]) -> Document:
    probes = GPU_PROBES if require_idle("had work, or cannot tell, so nothing was measured").found.get("gpus") else ()
    fixed = {"dirs": (settings.dir,), "size": settings.size, "seconds": 0.5, "target": "auto" if probes else "host"}
    cases = cases_of(fixed, {})
    suite = Suite([STORAGE, *probes], [case.as_json() for case in cases], bounds=False)
    try:
        document = run_apart(suite, tell, _SECONDS_FOR_A_SUITE)
    except Failure as failure:  # a full disk, say, must not hide a bad GPU
        document = (
            run_apart(Suite(list(probes), []), tell, _SECONDS_FOR_A_SUITE) if probes else new_document([], "bench")
        )
        document["results"] += [unmeasured(case, failure).as_json() for case in cases]
    require_idle("took work meanwhile, so the figures were thrown away")
    return document | {"request": settings.parameters()}


def full_look(settings: Settings, quick: Health, tell: Callable[[str], None]) -> Health:
    runs: list[list[Measurement]] = [[]]
    try:
        runs += map(measurements_in, measure(settings, tell))
        findings = figures.judge(runs[-1], runs[-2], settings.floor)
    except Failure as failure:
        findings = [Finding("figures", "unknown", failure.cause, failure.fix)]
    # Today's figures take the place of the stored ones.
    kept = [each for each in quick.checks if each.name not in {fresh.name for fresh in findings}]
    checks = kept + [each for each in findings if each.name not in settings.ignore]
    return replace(quick, level="full", checks=checks, figures=runs[-1])
