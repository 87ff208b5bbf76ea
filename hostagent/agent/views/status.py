"""One host's status, and what became of its workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from hostagent.base.terminal import STATUS_COLOURS, Terminal
from hostagent.bench.view import show_benchmark

from ..engine.outcome import HostOutcome
from .health import fault_line, worker_line
from .runs import configuration


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


@contextmanager
def tolerating_nonsense(terminal: Terminal, outcome: HostOutcome) -> Iterator[None]:
    """One host's malformed answer must not hide the others'."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        terminal.say(f"{outcome.host}: its answer is damaged, and cannot be shown. --json gives it as it came.", "red")


def gate_lines(outcome: HostOutcome) -> Iterator[tuple[str, str]]:
    for check in (outcome.answers.get("health") or {}).get("checks", ()):
        if check["status"] != "ok":
            yield fault_line(check), "red" if check["status"] == "fail" else "yellow"
    for worker in outcome.answers.get("workers") or ():
        if worker["state"] != "running" or worker.get("reason"):
            yield worker_line(worker), "yellow"


def show_workers(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    rows = []
    for outcome in outcomes:
        with tolerating_nonsense(terminal, outcome):
            if (workers := outcome.answers.get("workers")) is not None:
                states = [(worker["name"], worker["state"]) for worker in workers] or [("no worker", "")]
                rows += [(outcome.host, *state) for state in states]
    terminal.table(["", "", ""], rows)
    for outcome in (each for each in outcomes if (each.answers.get("health") or {}).get("verdict") == "unfit"):
        terminal.say(f"{outcome.host} is unfit, and stays out.", "red")
        for line, colour in gate_lines(HostOutcome(answers={"health": outcome.answers["health"]})):
            terminal.say(f"  {line}", colour)


def show_status(terminal: Terminal, outcome: HostOutcome) -> None:
    terminal.say(outcome.host, "bold")
    if run := outcome.answers["last_run"]:
        steps = f" ({counted(run['counts'])})" if run["counts"] else ""
        terminal.say(f"Last run: {run['status']}{steps}; {configuration(run)}, started {run['started']} by {run['by']}")
        if run["error"]:
            terminal.say(f"That run said, at the time: {run['error']}", "red")
        if run.get("rebooting"):
            terminal.say("It ended in a reboot, and the steps after that have not run.", "yellow")
        if run.get("warning"):
            terminal.say(run["warning"], "yellow")
    else:
        terminal.say("Last run: none")
    for name, record in (outcome.answers.get("applied") or {}).items():
        since = f"since {record['since']}" if record["since"] else "in part"
        terminal.say(f"Has {configuration({'config': {'name': name, **record}})} {since}")
    if bundle := outcome.answers.get("bundle"):
        trial = f", on trial: {bundle['trial'].replace('_', ' ')}" if bundle["trial"] else ""
        terminal.say(f"Runs the bundle {bundle['id'][:12]}{trial}")
    if health := outcome.answers.get("health"):
        verdict, phase = health["verdict"], str(health.get("phase", "")).replace("_", " ")
        terminal.say(f"Health: {verdict}, checked {health['checked']}", STATUS_COLOURS[verdict])
        if phase not in ("", "in service"):
            since = f" since {health['since']}" if health.get("since") else ""
            kinds = ", ".join(hold["kind"] for hold in health["holds"])
            terminal.say(f"Phase: {phase}{since}. Holds: {kinds or 'none'}", "yellow")
    for line, colour in gate_lines(outcome):
        terminal.say(line, colour)
    if outcome.answers["benchmark"]:
        show_benchmark(terminal, outcome.answers["benchmark"])
    else:
        terminal.say("Benchmark: none")
    if standing := outcome.answers.get("standing"):
        under_way = " A run is under way." if standing["running"] else ""
        colour = {"passing": "green", "disturbed": "yellow"}.get(standing["state"], "red")
        state = f"Standing: {standing['state']}{':' if standing['reasons'] else '.'}"
        if (health or {}).get("verdict") == "unfit" and standing["state"] == "passing":
            state, colour = "The `benchmark` step has no fault of its own, and the host is still unfit.", "yellow"
        terminal.say(" ".join([state, *standing["reasons"]]) + under_way, colour)
