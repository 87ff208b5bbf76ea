"""A fleet's report on a terminal. The answer comes last, where the eye is when the command ends."""

from collections.abc import Collection, Iterator, Sequence
from statistics import median

from hostagent.agent.views.health import fault_line, worker_line
from hostagent.base.terminal import Terminal
from hostagent.base.values import figure

from ..analysis.causes import as_changes, counted, some_names
from ..analysis.history import HostHistory, current_setups
from ..analysis.host_facts import tally
from ..analysis.records import Setup
from ..fleet import FleetReport, as_result, heading
from .heat_map import show_heat_maps
from .standings import show_standings

_MOST_ROWS = 60
_MOST_COLUMNS = 6
_MOST_CHANGES = 10
_COLOURS = {"unfit": "red", "out": "yellow", "flagged": "yellow", "unknown": "cyan"}


def show_fleet(terminal: Terminal, report: FleetReport, chosen: Collection[str] = ()) -> None:
    """Only the `chosen` hosts' figures, if there are any. The causes are always the whole fleet's."""
    shown = chosen or report.states
    for name, everyone in report.by_hardware().items():
        if not (hosts := [host for host in everyone if host.name in shown]):
            continue
        terminal.say(f"{name}: {counted(len(hosts), 'host') if len(hosts) > 1 else hosts[0].name}", "bold")
        if len(hosts) > _MOST_ROWS and not chosen:
            _show_summary(terminal, hosts)
        elif len(hosts) > 1:
            _show_side_by_side(terminal, report, hosts)
        elif hosts[0].series:
            _show_alone(terminal, report, hosts[0])
        for fact, values in tally(dict(host.facts) for host in hosts).items():
            if len(values) > 1:
                shares = ", ".join(f"{value} ({count})" for value, count in values.most_common(5))
                terminal.say(f"{fact} differs: {shares}{', ...' if len(values) > 5 else ''}", "dim")
        terminal.say()
    if len(shown) == 1:
        _show_details(terminal, report, *shown)
    for cause in report.causes:
        terminal.say(cause.title, _COLOURS[cause.state])
        for line in *cause.sentences, f"What to do: {cause.advice}":
            terminal.say("    " + line.replace("\n", "\n    "))
        terminal.say()
    if troubled := [each for each in report.standings.values() if each.is_out or each.is_waiting]:
        show_standings(terminal, troubled)
    for sentence in report.view.sentences() if report.view else ():
        terminal.say(sentence)
    unjudged = [name for name, state in report.states.items() if state == "unknown" and name not in report.verdicts]
    if unjudged and len(unjudged) < len(report.states):
        terminal.say(f"No health verdict, and no like hosts' results to compare with: {some_names(unjudged)}.", "dim")
    terminal.say(report.basis(), "dim")
    terminal.say(report.headline(), "bold")


def _show_details(terminal: Terminal, report: FleetReport, name: str) -> None:
    lines = []
    for host in (host for host in report.hosts if host.name == name):
        if sweep := host.newest_sweep():
            show_heat_maps(terminal, list(map(as_result, sweep)))
        changes = list(host.changes())[-_MOST_CHANGES:]
        lines += [f"{run.started[:10]}: {as_changes(changed)}" for run, changed in changes]
        lines += host.all_remarks()
    if lines := [*lines, *standing_lines(report, name)]:
        terminal.say("\n".join(lines) + "\n")


def standing_lines(report: FleetReport, name: str) -> Iterator[str]:
    """What a cause of many hosts does not say of each."""
    if health := report.verdicts.get(name):
        yield f"By its health check, {name} is {health.verdict}."
        yield from (fault_line(vars(check)) for check in health.checks if check.status != "ok")
        yield from map(worker_line, health.workers)
    if len(report.states) > 1:
        yield from (f"{each.case}: {each.what}" for each in report.flagged.get(name, ()))


def _show_summary(terminal: Terminal, hosts: Sequence[HostHistory]) -> None:
    rows = []
    for setup in current_setups(hosts):
        newest = [(host.current[setup][-1], host.name) for host in hosts if setup in host.current]
        ranked = sorted((point.value, name) for point, name in newest if point.value)
        ranked = ranked if newest[0][0].scale.better == "higher" else ranked[::-1]
        ends = [cell for value, name in ranked[:1] + ranked[-1:] for cell in (figure(value), name)]
        middle = figure(median(value for value, _ in ranked)) if ranked else ""
        rows.append([heading(hosts[0], setup), f"{len(ranked):,}", middle, *ends])
    terminal.table(["case", "hosts", "median", "worst", "on", "best", "on"], rows, ["hosts", "median", "worst", "best"])
    terminal.say("`--show all` lists each host, and `--show NAME` gives one in full.", "dim")


def _show_alone(terminal: Terminal, report: FleetReport, host: HostHistory) -> None:
    rows = []
    for setup, series in host.current.items():
        newest, earlier = series[-1], [each.value for each in series[:-1] if each.value]
        low, high, iops, latency = newest.figures
        interval = f"{figure(low)} to {figure(high)}" if high else ""
        figures = iops, latency[0], latency[2], median(earlier) if earlier else None
        ran = newest.run.started, newest.named_settings()["engine"] or ""
        shown = report.figure_text(host, setup), interval, *map(figure, figures), len(series)
        rows.append([heading(host, setup), *ran, *shown])
    headings = ["case", "newest", "engine", "median", "95% interval", "IOPS", "p50 us", "p99 us", "earlier", "runs"]
    terminal.table(headings, rows, right=headings[3:])


def _show_side_by_side(terminal: Terminal, report: FleetReport, hosts: Sequence[HostHistory]) -> None:
    def middle(setup: Setup) -> str:
        speeds = [value for host in hosts if setup in host.current and (value := host.current[setup][-1].value)]
        return figure(median(speeds)) if speeds else ""

    setups = current_setups(hosts)
    for first in range(0, len(setups), _MOST_COLUMNS):
        columns = setups[first : first + _MOST_COLUMNS]
        rows = [
            [host.name, report.states[host.name], str(len(host.runs)), host.runs[-1].started]
            + [report.figure_text(host, setup) if setup in host.current else "" for setup in columns]
            for host in hosts
            if any(setup in host.current for setup in columns)
        ]
        if len(rows) > 2:
            rows.append(["(median)", "", "", "", *map(middle, columns)])
        headings = [heading(hosts[0], setup) for setup in columns]
        terminal.table(["host", "state", "runs", "newest", *headings], rows, right=["runs", *headings])
