"""The full level: the storage suite, and the probes on every GPU."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.paths import RESULTS, STATE
from hostagent.bench import results
from hostagent.bench.measurement import STORAGE, Measurement, measurements_in
from hostagent.bench.results import Document
from hostagent.bench.storage.grid import cases_of
from hostagent.bench.storage.outcome import unmeasured
from hostagent.bench.suite import new_document
from hostagent.bench.suite_process import Suite, run_apart

from . import floors
from .finding import Code, Finding
from .quick import quick_level
from .settings import GPU_PROBES, Settings
from .stored_results import past_figures
from .verdict import Health
from .workers import Workers, may_be_busy

_SECONDS_FOR_A_SUITE = 300


class Busy(Failure):
    """A job would spoil the figures, and the figures the job."""


def measure(settings: Settings, tell: Callable[[str], None], memory: dict[str, Any]) -> list[Document]:
    """One run, or two if the first misses a floor. Oldest first. `memory` gains what the links had under load."""
    if can_save := os.access(STATE, os.W_OK):
        RESULTS.mkdir(exist_ok=True)  # a suite that fails to start has not made it
    runs = [_run_once(settings, tell, memory)]
    if any(each.code == Code.UNCONFIRMED for each in floors.judge(measurements_in(runs[0]), [], settings.limits)):
        runs.append(_run_once(settings, tell, memory))
    if can_save:
        for document in runs:
            tell(f"Saved as {results.save(document, RESULTS)}")
        results.prune(RESULTS)
    return runs


@contextmanager
def _watching_links(memory: dict[str, Any]) -> Iterator[Callable[[str], None]]:
    """Gives what hears the suite's progress. Once a GPU probe has begun, the GPUs are checked again and again."""
    is_loaded, is_over = threading.Event(), threading.Event()

    def watch() -> None:
        while not is_over.wait(1):
            if is_loaded.is_set():
                quick_level(Settings(), memory, only="gpus")

    def hear(text: str) -> None:
        if text.startswith(GPU_PROBES):
            is_loaded.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield hear
    finally:
        is_over.set()
        watcher.join()


def require_idle(when: str) -> Health:
    seen = quick_level(Settings(), {}, only="gpus")
    busy = [worker.name for worker in Workers().where(may_be_busy)]
    busy += [gpu for gpu, processes in seen.found.get("gpu_processes", {}).items() if processes]
    if busy:
        raise Busy(f"{', '.join(busy)} {when}.", "Drain the host, or wait until it is idle.")
    return seen


def _run_once(settings: Settings, tell: Callable[[str], None], memory: dict[str, Any]) -> Document:
    has_gpus = require_idle("had work, or cannot tell, so nothing was measured").found.get("gpus")
    # The noise comes first, since the links are checked from the first GPU probe on.
    probes = [*settings.ceiling, *(GPU_PROBES if has_gpus else ())]
    fixed = {"dirs": (settings.dir,), "size": settings.size, "seconds": 0.5, "target": "auto" if has_gpus else "host"}
    cases = cases_of(fixed, {})
    suite = Suite([STORAGE, *probes], [case.as_json() for case in cases], bounds=False)
    with _watching_links(memory) as hear:

        def progress(text: str) -> None:
            hear(text)
            tell(text)

        try:
            document = run_apart(suite, progress, _SECONDS_FOR_A_SUITE)
        except Failure as failure:  # a full disk, say, must not hide a bad GPU
            document = new_document([], "bench")
            if probes:
                document = run_apart(Suite(probes, []), progress, _SECONDS_FOR_A_SUITE)
            document["results"] += [unmeasured(case, failure).as_json() for case in cases]
    require_idle("took work meanwhile, so the figures were thrown away")
    return document | {"request": settings.parameters()}


def full_level(
    settings: Settings, run_quick_level: Callable[[], Health], tell: Callable[[str], None], memory: dict[str, Any]
) -> Health:
    """The quick level comes last, so that it knows the links under load."""
    runs: list[list[Measurement]] = [[]]
    try:
        runs += map(measurements_in, measure(settings, tell, memory))
        findings = floors.judge(runs[-1], runs[-2], settings.limits, partial(past_figures, settings.parameters()))
    except Failure as failure:
        findings = [Finding("figures", "unknown", failure.cause, failure.fix)]
    quick = run_quick_level()
    # Today's figures take the place of the stored ones.
    kept = [each for each in quick.checks if each.name not in {fresh.name for fresh in findings}]
    checks = kept + [each for each in findings if each.name not in settings.ignore]
    return replace(quick, level="full", checks=checks, figures=runs[-1])
