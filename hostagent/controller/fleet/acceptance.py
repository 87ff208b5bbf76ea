"""Ask hosts for their health, and add what their peers show."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.health import peers
from hostagent.health.expectations import KEYS
from hostagent.health.finding import Finding
from hostagent.health.verdict import Health


def compare(
    outcomes: Sequence[HostOutcome], ask_again: Callable[[list[str]], Sequence[HostOutcome]]
) -> dict[str, Health]:
    """Amends each outcome's `health`. A host whose figure stands out is measured again, and fails if it still does."""
    healths = _healths(outcomes)
    findings = peers.odd_hardware(healths)
    first = peers.odd_figures(healths)
    for host, warnings in peers.worn_gpus(healths).items():
        findings[host] += warnings
    suspects = [host for host in first if first[host]]
    again = _healths(ask_again(suspects)) if suspects else {}
    second = peers.odd_figures(healths | again)
    for host in suspects:
        figures = again[host].figures if host in again else []
        measured = {(each.subject, *peers.series_of(each)) for each in figures if each.value and not each.is_disturbed}
        for key, finding in first[host].items():
            if key not in measured and key[1:] not in measured:
                unknown = Finding(finding.name, "unknown", finding.detail, "It could not be measured again.")
                findings[host].append(unknown)
            elif key in second[host]:
                findings[host].append(second[host][key])
    for outcome in outcomes:
        if outcome.host not in healths:
            continue
        health = healths[outcome.host]
        if outcome.host in again:  # wrong data in the second run counts too
            health.checks += [each for each in again[outcome.host].faults if not _has_failed(health, each.name)]
        said = outcome.answers["health"]
        _add(health, findings[outcome.host], said["expected"], said["ignored"])
        outcome.answers["health"] = health.as_json()
    return healths


def _healths(outcomes: Sequence[HostOutcome]) -> dict[str, Health]:
    healths = {}
    for outcome in outcomes:
        if not outcome.succeeded:
            continue
        try:
            healths[outcome.host] = Health.from_json(outcome.answers["health"])
        except (ValueError, LookupError, TypeError):
            outcome.status, outcome.error = "failed", "its answer is damaged."
    return healths


def _has_failed(health: Health, name: str) -> bool:
    return any(each.name == name for each in health.faults)


def _add(health: Health, findings: Sequence[Finding], expected: Sequence[str], ignored: Sequence[str]) -> None:
    """The user's own word on a matter outranks the peers'."""
    new = []
    for finding in findings:
        if finding.name in ignored:
            continue
        if finding.name in expected:
            if finding.name in KEYS or _has_failed(health, finding.name):
                continue
            if "p99" not in finding.detail:
                finding = replace(finding, status="warn", action="none")
        new.append(finding)
    names = {finding.name for finding in new}
    kept = [each for each in health.checks if each.status != "ok" or each.name not in names]
    health.checks = kept + new
