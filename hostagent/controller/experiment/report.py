"""Each job's result beside its parameters."""

from collections.abc import Iterator
from typing import Any

from hostagent.base.errors import Failure, nearest
from hostagent.base.terminal import Terminal
from hostagent.base.values import show
from hostagent.controller.report.html.page import Cell, Section, page, table
from hostagent.controller.report.spreadsheet import csv_text
from hostagent.system.stored import now

from .experiment import Experiment
from .results import Row, parse_result, typed
from .spec import as_text, finite
from .view import MOST_ROWS, show_table, summary

_TONES = {"succeeded": "good", "failed": "bad", "stopped": "warn"}
_OUTCOME = ("job_status", "job_exit_code", "job_seconds", "job_error")


class Report:
    def __init__(self, experiment: Experiment) -> None:
        self._spec, self._counts = experiment.spec, experiment.counts()
        self.rows: list[Row] = []
        self.problems: list[str] = []
        self.notes: list[str] = []
        parameters: dict[str, None] = {}
        without = 0
        for job, attempt in zip(experiment.jobs, experiment.attempts(), strict=True):
            price = {"price_per_hour": job.machine.price_per_hour} if job.machine.price_per_hour else {}
            own = {key: finite(value) for key, value in {**job.machine.values, **price, **job.cell}.items()}
            own = {f"parameter.{key}" if key in ("job", *_OUTCOME) else key: value for key, value in own.items()}
            parameters |= dict.fromkeys(own)
            path, results, error = experiment.state.result(attempt), [], attempt.reason
            try:
                results = parse_result(path.read_bytes()) if path.exists() else []
                without += attempt.state == "succeeded" and not results
            except Failure as failure:
                error = error or str(failure)
                self.problems.append(f"{job.name}: {failure}")
            outcome = zip(_OUTCOME, (attempt.state, attempt.exit_code, attempt.seconds, error), strict=True)
            known = {"job": job.name, **own, **dict(outcome)}
            self.rows += [_joined(known, result, self._spec.metric) for result in results or [{}]]
        self._parameters = list(parameters)
        first = ["job", *parameters, _OUTCOME[0]]
        measured = {key: None for row in self.rows for key in row if key not in first and key not in _OUTCOME}
        self.headings = [*first, *measured, *_OUTCOME[1:]]
        if without:
            self.notes.append(f"{without} jobs succeeded, and wrote nothing to $HOSTAGENT_RESULT.")
        metric = self._spec.metric or ""
        self._metric = f"result.{metric}" if f"result.{metric}" in measured else metric
        if metric in self.headings:
            self._read_metric()
        elif metric and measured:
            self.problems.append(f"no result has the `metric`, {metric}. {nearest(metric, measured)}")

    def _read_metric(self) -> None:
        """A row that cannot be ranked must not drop out unseen."""
        metric = self._metric
        for row in (row for row in self.rows if isinstance(row.get(metric), str | bool)):
            row[metric] = typed(as_text(row[metric]))
            if isinstance(row[metric], str):
                self.problems.append(f"{row['job']}: {metric} is {show(row[metric])}. Write a plain number, as 1234.5.")
        if lacking := [row["job"] for row in self.rows if row["job_status"] == "succeeded" and row.get(metric) is None]:
            first = f"The first is of {lacking[0]}."
            self.notes.append(f"Rows that are not ranked, having no {self._spec.metric}: {len(lacking):,}. {first}")

    def cells(self) -> list[list[Any]]:
        return [[row.get(heading) for heading in self.headings] for row in self.rows]

    def rankings(self) -> Iterator[tuple[str, list[str], list[list[Any]]]]:
        """A title, headings and rows for each `case` of the results, ranked by `metric`. Failed jobs do not compete."""
        metric, higher = self._metric, self._spec.better == "higher"
        cases: dict[object, list[Row]] = {}
        for row in self.rows:
            if row["job_status"] == "succeeded" and type(row.get(metric)) in (int, float):
                cases.setdefault(row.get("case"), []).append(row)
        for case, rows in cases.items():
            rows.sort(key=lambda row: row[metric], reverse=higher)
            varied = [key for key in self._parameters if len({row.get(key) for row in rows}) > 1] or ["job"]
            priced = any(row.get("price_per_hour") for row in rows)
            headings = [*varied, metric, *[f"{metric} {'/' if higher else 'x'} price"] * priced]
            cells = [[*map(row.get, [*varied, metric]), *[_for_money(row, metric, higher)] * priced] for row in rows]
            yield f"{f'{case}: ' * bool(case)}{metric}, best first", headings, cells

    def csv(self) -> str:
        return csv_text(self.headings, self.cells())

    def html(self) -> str:
        status = self.headings.index("job_status")
        rows = [
            [*row[:status], Cell(row[status], tone=_TONES.get(row[status], "dim")), *row[status + 1 :]]
            for row in self.cells()
        ]
        remarks = [*self.problems, *self.notes]
        command = self._spec.command if isinstance(self._spec.command, str) else " ".join(self._spec.command)
        sections = [
            *([Section("To look at", remarks)] if remarks else []),
            *(Section(title, [table(headings, ranked)]) for title, headings, ranked in self.rankings()),
            Section("Jobs and results", [f"Each job ran: {command}", table(self.headings, rows)]),
        ]
        return page(
            f"Experiment {self._spec.name}", f"{summary(self._counts)}, on {self._spec.backend}. {now()}", sections
        )


def _joined(known: Row, result: Row, metric: str | None) -> Row:
    """A result never hides a parameter. Where the two disagree, or the name is the metric's, both are kept."""
    joined = dict(known)
    for key, value in result.items():
        if key not in known:
            joined[key] = value
        elif key == metric or (value != known[key] and as_text(value) != as_text(known[key])):
            joined[f"result.{key}"] = value
    return joined


def _for_money(row: Row, metric: str, higher: bool) -> float | None:
    price = row.get("price_per_hour")
    return float(f"{row[metric] / price if higher else row[metric] * price:.5g}") if price else None


def show_report(terminal: Terminal, report: Report) -> None:
    for title, headings, rows in (rankings := list(report.rankings())):
        terminal.say(title, "bold")
        show_table(terminal, headings, rows)
    if not rankings:
        shown = [heading for heading in report.headings[1:] if heading not in ("job_exit_code", "job_seconds")]
        show_table(terminal, shown, [list(map(row.get, shown)) for row in report.rows[:MOST_ROWS]], len(report.rows))
    for problem in report.problems[:MOST_ROWS]:
        terminal.say(problem, "red")
    for note in report.notes:
        terminal.say(note, "yellow")
