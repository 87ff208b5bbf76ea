"""How every check is run, for `doctor` and for `health`: in a process of its own, with a deadline."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.system.facts import Facts

from .checks import CHECKS, Check, known_names
from .finding import Code, Finding
from .isolation import run_apart
from .verdict import Health

_SECONDS_FOR_DOCTOR = 600


@dataclass(frozen=True)
class Pending:
    """A check that has yet to be loaded. Its import may hang too."""

    # Of the findings that it gives.
    names: tuple[str, ...]
    load: Callable[[], Check]

    @classmethod
    def named(cls, name: str, facts: Facts, folder: str) -> "Pending":
        return cls((name,), lambda: CHECKS.named(name)(facts, folder))

    def unknown(self, detail: str, fix: str = "") -> list[Finding]:
        return [Finding(name, "unknown", detail, fix) for name in self.names]


def run_checks(checks: Mapping[str, Pending], seconds: float, at_once: int, memory: dict[str, Any]) -> Health:
    """`memory` has what each check kept from its last run in this boot, and is brought up to date."""
    health = Health([])
    works = {key: partial(_report, pending) for key, pending in checks.items()}
    for key, said in run_apart(works, seconds, at_once).items():
        for message in said.values:
            health.checks += map(Finding.from_json, message["findings"])
        if said.values:
            health.found |= said.values[-1]["found"]
            if kept := said.values[-1]["memory"]:
                memory[key] = kept
        if said.error:
            first, *others = checks[key].unknown(said.error, "Find out why, or raise `timeout`.")
            health.checks += [replace(first, code=Code.NO_ANSWER) if said.has_hung else first, *others]
    return health


def examine(facts: Facts, names: Iterable[str], folder: str) -> list[Finding]:
    """The checks of `doctor`: those that are named, or all. One at a time, since a GPU may serve only one process."""
    asked = known_names(names)
    checks = {name: Pending.named(name, facts, folder) for name in asked or sorted(CHECKS.names(), key=_order)}
    findings = run_checks(checks, _SECONDS_FOR_DOCTOR, 1, {}).checks
    return [replace(each, status="fail") if asked and each.code == Code.LACKING else each for each in findings]


def _order(name: str) -> float:
    try:
        return CHECKS.named(name).order
    except Failure:  # running it says why
        return float("inf")


def _report(pending: Pending) -> Iterator[dict[str, Any]]:
    """In the check's own process. Each finding is sent at once, since the next may never come."""
    try:
        check = pending.load()
    except Failure as failure:
        yield _message(pending.unknown(failure.cause, failure.fix))
        return
    for finding in _findings(check, pending):
        yield _message([finding], check)
    yield _message([], check)


def _message(findings: list[Finding], check: Check | None = None) -> dict[str, Any]:
    found, memory = check.kept() if check else ({}, {})
    return {"findings": list(map(asdict, findings)), "found": found, "memory": memory}


def _findings(check: Check, pending: Pending) -> Iterator[Finding]:
    is_silent = True
    try:
        for finding in check.findings():
            is_silent = False
            if not (isinstance(finding, Finding) and finding.is_sound):
                yield from pending.unknown(f"the check gave {finding!r}.", "Yield self.ok(), warn() or fail().")
                return
            yield finding
    except Failure as failure:
        yield from check.on_failure(failure)
    except OSError as error:
        yield from check.on_failure(Failure(explain(error)))
    except (Exception, SystemExit) as error:
        yield from pending.unknown(explain(error))
    else:
        if is_silent:
            yield from check.on_silence()
