"""What the commands that reach hosts show at their end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..agent.values import readable_bytes
from .benchmark import show_benchmark
from .terminal import Terminal

Entry = Mapping[str, Any]


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def show_run_summary(terminal: Terminal, entries: Sequence[Entry], *, planning: bool) -> None:
    def word(status: str) -> str:
        return "to change" if planning and status == "changed" else status

    for entry in entries:
        if entry.get("benchmark"):
            terminal.say()
            show_facts(terminal, {"host": entry["host"], "facts": entry["benchmark"]["host"]})
            terminal.say()
            show_benchmark(terminal, entry["benchmark"])
    terminal.say()
    if len(entries) > 1:
        terminal.say(f"{len(entries)} hosts: {_counted(Counter(word(entry['status']) for entry in entries))}", "bold")
        return
    steps = Counter(word(step["status"]) for step in entries[0]["steps"])
    outcome = "differs" if planning and entries[0]["status"] == "changed" else entries[0]["status"]
    details = f" ({_counted(steps)})" if steps else ""
    terminal.say(f"{entries[0]['host']}: {outcome}{details} in {entries[0]['seconds']:.1f} s", "bold")


def _gpu(gpu: Mapping[str, Any]) -> str:
    if not gpu["driver"]:
        return f"{gpu['name']} at {gpu['pci']}, no driver"
    memory = f", {readable_bytes(gpu['memory'])}" if gpu["memory"] else ""
    link = f", PCIe {gpu['pcie_generation']} x{gpu['pcie_width']}" if gpu["pcie_width"] else ""
    return f"{gpu['name']}{memory}{link}, driver {gpu['driver']}"


def show_facts(terminal: Terminal, entry: Entry) -> None:
    facts = entry["facts"]
    rows = [
        ("hostname", facts["fqdn"]),
        ("system", f"{facts['os']['name']}, kernel {facts['kernel']}, {facts['arch']}"),
        ("cpus", ", ".join(str(part) for part in (facts["cpus"], facts.get("cpu_model")) if part)),
        ("memory", readable_bytes(facts["memory"])),
        *([("gpu", _gpu(gpu)) for gpu in facts["gpus"]] or [("gpu", "none")]),
        ("cloud", facts["cloud"] or "none"),
    ]
    terminal.say(entry["host"], "bold")
    terminal.table(["", ""], rows)


def show_checks(terminal: Terminal, entry: Entry) -> None:
    terminal.say(entry["host"], "bold")
    rows = [
        (check["name"], check["status"], "\n".join(filter(None, (check["detail"], check["fix"]))))
        for check in entry["checks"]
    ]
    terminal.table(["", "", ""], rows)


def show_status(terminal: Terminal, entry: Entry) -> None:
    terminal.say(entry["host"], "bold")
    if run := entry["last_run"]:
        steps = f" ({_counted(run['counts'])})" if run["counts"] else ""
        terminal.say(f"Last run: {run['status']}{steps}; {run['config']}, started {run['started']} by {run['by']}")
        if run["error"]:
            terminal.say(run["error"], "red")
    else:
        terminal.say("Last run: none")
    if entry["benchmark"]:
        show_benchmark(terminal, entry["benchmark"])
    else:
        terminal.say("Benchmark: none")
