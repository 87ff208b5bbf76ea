"""An experiment on a terminal, and in JSON."""

from collections.abc import Sequence
from typing import Any

from hostagent.agent.engine.events import Progress
from hostagent.base.terminal import Terminal
from hostagent.controller.report.terminal.live import LiveView

from .backend import ENDED, Attempt, Resource
from .experiment import Experiment
from .spec import as_text

MOST_ROWS = 50
_COLOURS = {"succeeded": "green", "failed": "red", "stopped": "yellow"}


def summary(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def entries(experiment: Experiment) -> list[dict[str, Any]]:
    return [
        job.as_json()
        | {"status": it.state, "attempt": it.number, "exit_code": it.exit_code, "seconds": it.seconds}
        | {"reason": it.reason, "host": it.handle.get("host"), "id": it.handle.get("id")}
        for job, it in zip(experiment.jobs, experiment.attempts(), strict=True)
    ]


def show_table(terminal: Terminal, headings: Sequence[str], rows: Sequence[Sequence[object]], whole: int = 0) -> None:
    terminal.table(headings, [["" if cell is None else as_text(cell) for cell in row] for row in rows[:MOST_ROWS]])
    if (more := (whole or len(rows)) - MOST_ROWS) > 0:
        terminal.say(f"and {more:,} more, which --json lists.", "dim")


def show_plan(terminal: Terminal, experiment: Experiment) -> None:
    spec, jobs = experiment.spec, experiment.jobs
    keys = list({key: None for machine in spec.machines for key in machine.values})
    rows = [[job.name, *map(job.machine.row.get, keys), *job.cell.values()] for job in jobs[:MOST_ROWS]]
    show_table(terminal, ["job", *keys, *spec.matrix], rows, len(jobs))
    so_far = f" So far: {summary(experiment.counts())}." if experiment.state.attempts else ""
    terminal.say(f"{len(jobs):,} job{'s' * (len(jobs) != 1)} on {spec.backend}.{so_far}\n", "bold")


def show_resources(terminal: Terminal, resources: Sequence[Resource]) -> None:
    terminal.say("A run makes these, where they are missing:")
    charged = any(resource.cost for resource in resources)
    rows = [[it.kind, it.name, *[it.cost or "nothing"] * charged] for it in resources]
    terminal.table(["", "", *["costs money for"] * charged], rows)


def _seconds(attempt: Attempt) -> str:
    return "" if attempt.seconds is None else f"{attempt.seconds:.1f} s"


def follow(terminal: Terminal, experiment: Experiment) -> None:
    """A line for each job that ends, and for each new reason to wait."""
    reasons: set[str | None] = {None}
    with LiveView(terminal, 1) as view:
        for changes in experiment.watch():
            view.hear(experiment.spec.name, Progress(summary(experiment.counts())))
            for it in changes:
                if it.state in ENDED:
                    words = [it.state.ljust(9), it.job, _seconds(it), it.reason]
                    view.write(terminal.paint("  ".join(filter(None, words)), _COLOURS[it.state]))
                elif it.reason not in reasons:
                    reasons.add(it.reason)
                    view.write(terminal.paint(f"waiting    {it.job}  {it.reason}", "dim"))


def show_status(terminal: Terminal, experiment: Experiment, *, listing: bool) -> None:
    counts, planned = experiment.counts(), {job.name for job in experiment.jobs}
    attempts = [it for it in experiment.attempts() if listing or it.state == "failed"]
    if len(attempts) > MOST_ROWS:
        attempts.sort(key=lambda it: (it.state != "failed", it.state != "running"))
    if attempts:
        rows = [
            [it.job, it.state, it.number or None, it.handle.get("host"), _seconds(it), it.reason] for it in attempts
        ]
        show_table(terminal, ["job", "status", "attempt", "host", "took", ""], rows)
    terminal.say(f"{experiment.spec.name}: {summary(counts)}", "bold")
    if earlier := sum(it.job not in planned for it in experiment.active()):
        terminal.say(f"{earlier} jobs of an earlier matrix are still active. experiment.stop ends them too.", "yellow")
    if "failed" in counts or "stopped" in counts:
        why = "experiment.logs --failed shows why. " * ("failed" in counts)
        terminal.say(f"{why}experiment.run --retry-failed runs those jobs again.", "dim")
