"""One host's checks and workers."""

from collections.abc import Mapping
from typing import Any

from hostagent.base.terminal import STATUS_COLOURS, Terminal

Check = Mapping[str, Any]


def fault_line(check: Check) -> str:
    action = "" if check.get("action", "none") == "none" else f"Action: {check['action']}."
    return " ".join(filter(None, (f"{check['name']}: {check['detail'].rstrip('.')}.", action, check["fix"])))


def worker_line(worker: Mapping[str, Any]) -> str:
    by, reason = f" by {worker['by']}" if worker["by"] else "", f": {worker['reason']}" if worker["reason"] else ""
    line = f"{worker['name']} is {worker['state']}{by}{reason}"
    if "waits_for" in worker:
        line += f". The drain waits for {', '.join(worker['waits_for']) or 'its work to end'}"
    return line


def show_health(terminal: Terminal, host: str, health: Mapping[str, Any]) -> None:
    """Every check of one host."""
    rows = [
        (each["name"], each["status"], "\n".join(filter(None, (each["detail"], each["fix"]))))
        for each in health["checks"]
    ]
    terminal.table(["", "", ""], rows)
    for worker in health["workers"]:
        terminal.say(worker_line(worker))
    action = "" if health["action"] == "none" else f" Action: {health['action']}."
    terminal.say(f"{host}: {health['verdict']}.{action}", STATUS_COLOURS[health["verdict"]])
