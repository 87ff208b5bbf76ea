"""What the scheduled runs have measured: the full level, and the `benchmark` step."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from hostagent.base.paths import RESULTS
from hostagent.base.sysfs import machine_id
from hostagent.bench import results, service_run
from hostagent.bench.measurement import Measurement, measurements_in
from hostagent.bench.request import Installed

from .finding import Code, Finding
from .floors import judge, unconfirmed
from .settings import FULL_UNIT, Settings

_PAST_RUNS = 30


@dataclass(frozen=True)
class Standing:
    # The unit that measures it.
    unit: str
    findings: list[Finding]
    # When the newest run began.
    newest: str = ""

    @property
    def is_unconfirmed(self) -> bool:
        return any(each.code == Code.UNCONFIRMED for each in self.findings)

    @property
    def wants_a_run(self) -> bool:
        return self.is_unconfirmed or not all(each.passes for each in self.findings)


def standings(settings: Settings, faults: Collection[str] = ()) -> Iterator[Standing]:
    """`faults` names the checks that keep the host out."""
    if settings.measures:
        yield _standing(FULL_UNIT, settings.parameters(), settings.limits, settings.ignore, faults)
    if "benchmark" not in settings.ignore and (installed := Installed.load()):
        asked = installed.request
        names = [case.name for case in asked.cases()] + asked.probes
        doubted = names if "benchmark" in faults else []
        found = _standing(service_run.UNIT, asked.parameters(), asked.floor, settings.ignore, doubted)
        findings = []
        for each in found.findings:
            if each.status != "ok":
                findings.append(replace(each, name="benchmark", detail=f"{each.name}: {each.detail}"))
        if found.newest and not findings:
            findings.append(Finding("benchmark", "ok", f"the run of {found.newest} passed"))
        yield replace(found, findings=findings)


def _own_runs(request: Mapping[str, Any]) -> Iterator[results.Document]:
    """A result that was baked into an image is another machine's. One from before a new kernel still counts."""
    machine = machine_id() or None
    for document in results.newest_first(RESULTS, lambda _: None):
        if document.get("request") == request and document["host"].get("machine_id") == machine:
            yield document


def past_figures(request: Mapping[str, Any]) -> list[Measurement]:
    return [each for run in islice(_own_runs(request), _PAST_RUNS) for each in measurements_in(run)]


def _standing(
    unit: str, request: Mapping[str, Any], floors: Mapping[str, float], ignore: list[str], faults: Collection[str]
) -> Standing:
    runs = list(islice(_own_runs(request), 2))
    if not runs:
        return Standing(
            unit, [unconfirmed(name, "it has not been measured yet") for name in floors if name not in ignore]
        )
    before = measurements_in(runs[1]) if len(runs) > 1 else []
    findings = []
    for each in judge(measurements_in(runs[0]), before, floors, partial(past_figures, request)):
        # With no floor and no fault, nothing hangs on a figure.
        if each.status == "unknown" and each.name not in (*floors, *faults):
            each = replace(each, status="warn")
        if each.name not in ignore:
            findings.append(each)
    return Standing(unit, findings, runs[0]["started"])
