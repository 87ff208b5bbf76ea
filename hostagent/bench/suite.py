"""Run a list of cases into one result document."""

from collections.abc import Callable, Sequence

from ..agent import stored
from ..agent.errors import Failure
from .case import Case
from .host_report import host_report
from .outcome import Result, unmeasured
from .results import SCHEMA, Document
from .runner import Runner

INTERRUPTED = "interrupted."


def new_document(runner: Runner, cases: Sequence[Case]) -> Document:
    host = host_report(place for case in cases for place in case.places)
    notes = []
    if any(case.target == "host" for case in cases) and not runner.admission.gpus:
        notes.append("No GPU was found, so this measures into host memory.")
    return {"schema": SCHEMA, "started": stored.now(), "host": host, "notes": notes, "results": []}


def run_cases(runner: Runner, cases: Sequence[Case], on_result: Callable[[Case, Result], None]) -> bool:
    """False if Ctrl-C ended it. That costs the running case alone."""
    for case in cases:
        try:
            result = runner.run(case)
        except KeyboardInterrupt:
            on_result(case, unmeasured(case, Failure(INTERRUPTED)))
            return False
        on_result(case, result)
    return True


def run_suite(runner: Runner, cases: Sequence[Case]) -> Document:
    admitted = [runner.admission.admit(case) for case in cases]
    document = new_document(runner, admitted)
    run_cases(runner, admitted, lambda _, result: document["results"].append(result))
    return document


def passed(document: Document, *, every_engine: bool = True) -> bool:
    """Without `every_engine`, one that cannot run here is no failure."""
    statuses = {result["status"] for result in document["results"]}
    return "ok" in statuses and "failed" not in statuses and not (every_engine and "unavailable" in statuses)
