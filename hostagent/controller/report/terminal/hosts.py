"""What the commands that reach hosts show at their end."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.views.runs import revision
from hostagent.agent.views.status import counted, gate_lines, tolerating_nonsense
from hostagent.base.terminal import Terminal
from hostagent.base.values import figure, readable_bytes
from hostagent.bench.measurement import measurements_in
from hostagent.bench.view import show_benchmark

from .failures import abridged

_MOST_COLUMNS = 16


def show_run_summary(terminal: Terminal, outcomes: Sequence[HostOutcome], *, planning: bool) -> None:
    def word(status: str) -> str:
        return "to change" if planning and status == "changed" else status

    if not planning:
        show_measurements(terminal, outcomes)
    terminal.say()
    if len(outcomes) > 1:
        counts = Counter(word(outcome.status) for outcome in outcomes)
        terminal.say(f"{len(outcomes)} hosts: {counted(counts)}", "bold")
        return
    steps = Counter(word(step.status) for step in outcomes[0].steps.values())
    outcome = "differs" if planning and outcomes[0].status == "changed" else outcomes[0].status
    details = f" ({counted(steps)})" if steps else ""
    terminal.say(f"{outcomes[0].host}: {outcome}{details} in {outcomes[0].seconds:.1f} s", "bold")


def show_measurements(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    measured = [outcome for outcome in outcomes if outcome.answers.get("benchmark")]
    if measured and len(outcomes) > 1:
        terminal.say()
        _show_fleet(terminal, measured, lambda _: {})
    elif measured:
        document = measured[0].answers["benchmark"]
        with tolerating_nonsense(terminal, measured[0]):
            terminal.say()
            show_facts(terminal, HostOutcome(measured[0].host, answers={"facts": document["host"]}))
            terminal.say()
            show_benchmark(terminal, document)


def show_each(
    terminal: Terminal, outcomes: Sequence[HostOutcome], show: Callable[[Terminal, HostOutcome], None]
) -> None:
    for number, outcome in enumerate(outcomes):
        if number:
            terminal.say()
        with tolerating_nonsense(terminal, outcome):
            show(terminal, outcome)


def _show_fleet(
    terminal: Terminal, outcomes: Sequence[HostOutcome], columns: Callable[[HostOutcome], dict[str, str]]
) -> None:
    """A line for each host: `columns`, then its newest benchmark."""
    rows = []
    for outcome in outcomes:
        with tolerating_nonsense(terminal, outcome):
            rows.append({"host": outcome.host, **columns(outcome), **_speeds(outcome.answers["benchmark"])})
    headings = list(dict.fromkeys(heading for row in rows for heading in row))[:_MOST_COLUMNS]
    right = headings[headings.index("into") + 1 :] if "into" in headings else []
    terminal.table(headings, ([row.get(heading, "") for heading in headings] for row in rows), right)


def _speeds(document: Mapping[str, Any] | None) -> dict[str, str]:
    if not document:
        return {}
    found = measurements_in(document)
    # With several engines for a case, the best comes last and stays.
    names = {id(each): " ".join(filter(None, (each.name, each.of_what, each.unit))) for each in found}
    best = {names[id(each)]: each for each in sorted(found, key=lambda each: each.merit)}
    figures = {name: figure(best[name].value) or best[name].status for name in names.values()}
    return {"measured": document["started"], "into": found[0].settings.get("target", "")} | figures


def show_fleet_status(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    def last_run(outcome: HostOutcome) -> dict[str, str]:
        run = outcome.answers["last_run"] or {"status": "none", "started": "", "by": ""}
        columns = {"last run": run["status"], "started": run["started"], "by": run["by"]}
        columns |= {"configuration": said} if (said := revision(run.get("config"))) else {}
        columns |= {"health": health["verdict"]} if (health := outcome.answers.get("health")) else {}
        return columns | ({"benchmark": standing["state"]} if (standing := outcome.answers.get("standing")) else {})

    _show_fleet(terminal, outcomes, last_run)
    for outcome in outcomes:
        with tolerating_nonsense(terminal, outcome):
            for key, colour in ("error", "red"), ("warning", "yellow"):
                if said := (outcome.answers["last_run"] or {}).get(key):
                    terminal.say(f"{outcome.host}: its last run said, at the time: {said}", colour)
            for reason in (outcome.answers.get("standing") or {}).get("reasons", ()):
                terminal.say(f"{outcome.host}: {reason}", "red")
            for line, colour in gate_lines(outcome):
                terminal.say(f"{outcome.host}: {line}", colour)


def _gpu(gpu: Mapping[str, Any]) -> str:
    if not gpu["driver"]:
        return f"{gpu['name']} at {gpu['pci']}, no driver"
    memory = f", {readable_bytes(gpu['memory'])}" if gpu["memory"] else ""
    link = f", PCIe {gpu['pcie_generation']} x{gpu['pcie_width']}" if gpu["pcie_width"] else ""
    return f"{gpu['name']}{memory}{link}, driver {gpu['driver']}"


def show_facts(terminal: Terminal, outcome: HostOutcome) -> None:
    facts = outcome.answers["facts"]
    instance = facts.get("instance") or {}
    rows = [
        ("hostname", facts["fqdn"]),
        ("system", f"{facts['os']['name']}, kernel {facts['kernel']}, {facts['arch']}"),
        ("cpus", ", ".join(str(part) for part in (facts["cpus"], facts.get("cpu_model")) if part)),
        ("memory", readable_bytes(facts["memory"])),
        *([("gpu", _gpu(gpu)) for gpu in facts["gpus"]] or [("gpu", "none")]),
        ("cloud", ", ".join(filter(None, (facts["cloud"], instance.get("type"), instance.get("zone")))) or "none"),
    ]
    terminal.say(outcome.host, "bold")
    terminal.table(["", ""], rows)


def show_checks(terminal: Terminal, outcome: HostOutcome) -> None:
    terminal.say(outcome.host, "bold")
    rows = [
        (check["name"], check["status"], "\n".join(filter(None, (check["detail"], check["fix"]))))
        for check in outcome.answers["checks"]
    ]
    terminal.table(["", "", ""], rows)


def show_behind(terminal: Terminal, name: str, outcomes: Sequence[HostOutcome]) -> None:
    words = {True: (f"Behind {name}", "yellow"), None: ("No digest to compare yet", "dim")}
    for behind, (heading, colour) in words.items():
        if hosts := [outcome.host for outcome in outcomes if outcome.answers["behind"] is behind]:
            terminal.say(f"{heading}: {', '.join(abridged(hosts))}", colour)
    if all(outcome.answers["behind"] is False for outcome in outcomes):
        terminal.say(f"No host that answered is behind {name}.", "green")
