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
    findings, first = peers.odd_hardware(healths), peers.odd_figures(healths)
    for host, warnings in peers.worn_gpus(healths).items():
        findings[host] += warnings
    suspects = [host for host in first if first[host]]
    again = _healths(ask_again(suspects)) if suspects else {}
    second = peers.odd_figures(healths | again)
    for host in suspects:
        measured = {
            (each.subject, *peers.series_of(each)) for each in again.get(host, Health([])).figures if each.value
        }
        for key, finding in first[host].items():
            if key not in measured and key[1:] not in measured:
                findings[host].append(
                    Finding(finding.name, "unknown", finding.detail, "It could not be measured again.")
                )
            elif key in second[host]:
                findings[host].append(second[host][key])
    for outcome in (each for each in outcomes if each.host in healths):
        said, health = outcome.answers["health"], healths[outcome.host]
        # Wrong data in the second run counts too.
        health.checks += [each for each in again.get(outcome.host, health).faults if not _has_failed(health, each.name)]
        _add(health, findings[outcome.host], said["expected"], said["ignored"])
        outcome.answers["health"] = health.as_json()
    return healths


def _healths(outcomes: Sequence[HostOutcome]) -> dict[str, Health]:
    healths = {}
    for outcome in (each for each in outcomes if each.succeeded):
        try:
            healths[outcome.host] = Health.from_json(outcome.answers["health"])
        except (ValueError, LookupError, TypeError):
            outcome.status, outcome.error = "failed", "its answer is damaged."
    return healths


def _has_failed(health: Health, name: str) -> bool:
    return any(each.name == name for each in health.faults)


def _add(health: Health, findings: Sequence[Finding], expected: Sequence[str], ignored: Sequence[str]) -> None:
    """The user's own word on a matter outranks the peers'."""
    new = [each for each in findings if each.name not in ignored and not (each.name in expected and each.name in KEYS)]
    new = [each for each in new if not (each.name in expected and _has_failed(health, each.name))]
    new = [
        replace(each, status="warn", action="none") if each.name in expected and "p99" not in each.detail else each
        for each in new
    ]
    health.checks = [
        each for each in health.checks if each.status != "ok" or each.name not in {it.name for it in new}
    ] + new
