"""What the pod's commands show."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.terminal import Terminal
from hostagent.base.values import figure, readable_bytes
from hostagent.bench.storage.case import Case
from hostagent.controller.report.terminal.hosts import show_checks

from .bench import headings


def show_sync(terminal: Terminal, outcomes: Sequence[HostOutcome], main: str, dry: bool) -> None:
    for outcome in outcomes if dry else ():
        for change in outcome.answers["changes"]:
            terminal.say(f"{outcome.host}  {change}")
    words = {"ok": "already in step", "changed": "to change" if dry else "changed", "failed": "failed"}
    counts = [(sum(outcome.status == status for outcome in outcomes), word) for status, word in words.items()]
    summary = ", ".join(f"{count} {word}" for count, word in counts if count) or "nothing to do"
    sources = [outcome.answers["sources"] for outcome in outcomes]
    if whole := sum(sum(each.values()) for each in sources):
        own = sum(each.get(main, 0) for each in sources)
        summary += f"; {readable_bytes(whole)} of files, {own / whole:.0%} of it from {main}"
    terminal.say(f"{len(outcomes)} host{'s' * (len(outcomes) != 1)}: {summary}", "bold")


def show_readiness(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    for outcome in outcomes:
        show_checks(terminal, outcome)
        terminal.say()
    terminal.say(f"{sum(outcome.succeeded for outcome in outcomes)} of {len(outcomes)} hosts are ready.", "bold")


def show_bench(
    terminal: Terminal,
    outcomes: Sequence[HostOutcome],
    sums: Sequence[Mapping[str, Any]],
    cases: Sequence[Case],
    saved: Sequence[Path],
) -> None:
    rows = [[each.host, *(figure(it["hosts"].get(each.host)) or "none" for it in sums)] for each in outcomes]
    rows += [["sum", *(figure(it["mib_per_s"]) or "none" for it in sums)]]
    rows += [["sustained", *(figure(it["sustained_mib_per_s"]) for it in sums)]]
    rows += [["overlap", *("" if it["overlap"] is None else f"{it['overlap']:.0%}" for it in sums)]]
    names = headings(cases)[: len(sums)]
    if sums:
        terminal.table(["MiB/s", *names], rows, right=names)
    for outcome in outcomes:
        if outcome.error:
            terminal.say(f"{outcome.host}: {outcome.error}", "red")
        sources = {result["source"] for result in (outcome.answers["benchmark"] or {}).get("results", ())}
        for source in sorted(sources & {"page-cache", "memory"}):
            terminal.say(f"{outcome.host}: some figures are of its {source}, not of storage.", "yellow")
    for path in saved:
        terminal.say(f"Saved as {path}")
    for name, total in zip(names, sums, strict=True):
        if total["reason"]:
            terminal.say(f"{name} has no sum: {total['reason']}", "red")
