"""A panel for each host: its verdict, its findings, and its history with its changes marked."""

from collections.abc import Iterator, Mapping

from markupsafe import Markup

from hostagent.base.values import figure

from .. import grouped
from ..analysis.causes import counted
from ..analysis.findings import Series
from ..analysis.history import HostHistory
from ..analysis.host_facts import hardware
from ..fleet import FleetReport
from ..terminal.fleet import standing_lines
from .out_of_service import moment
from .page import joined, table, text
from .plots import HistoryPlots, mark

_MOST_CHANGES = 20
_PANEL = Markup(
    '<article id="{0}"><h3>{1} <span class="cell {2}">{2}</span></h3><div class="plots">{3}</div>{4}</article>'
)
_KEY = (
    "Choose a host on the map. Its line is orange where it is flagged. "
    "The grey band holds the middle half of like hosts. A dashed line marks a change."
)


def host_panels(report: FleetReport, anchors: Mapping[str, str], plots: Mapping[Series, HistoryPlots]) -> list[str]:
    """One shows at a time: the one that the address names, or else the worst that has results."""
    histories, series = {host.name: host for host in report.hosts}, grouped((each.host, each) for each in plots)
    panels = []
    worst_first = dict.fromkeys([*(host for cause in report.causes for host in cause.hosts), *report.states])
    for name in sorted(worst_first, key=lambda name: name not in series):
        history, state = histories.get(name), report.states[name]
        changes = list(history.changes())[-_MOST_CHANGES:] if history else []
        marks = [mark(run.time, changed) for run, changed in changes]
        drawn = (
            plots[it].of_host(_caption(it), it, bool(report.flags(name, it.setup)), marks)
            for it in sorted(series.get(name, ()), key=lambda it: not report.flags(name, it.setup))
        )
        about = joined(Markup("<p>{}</p>").format(text(line)) for line in _about(report, name, history))
        below = joined(Markup('<p class="change">{}</p>').format(text(line)) for _, _, line in marks)
        panels.append(
            _PANEL.format(anchors[name], text(name), state, joined(drawn), below + about + _episodes(report, name))
        )
    return [Markup('<p class="dim">{}</p><div class="panels">{}</div>').format(_KEY, joined(panels))]


def _episodes(report: FleetReport, name: str) -> Markup:
    episodes = report.standings[name].episodes if name in report.standings else []
    rows = [[moment(it.started), moment(it.ended), it.reason, ", ".join(it.remedies), it.outcome] for it in episodes]
    return table(["out from, UTC", "until", "why", "tried", "outcome"], rows) if rows else Markup()


def _caption(series: Series) -> str:
    newest = series.newest
    return f"{series.label}: " + (f"{figure(newest.value)} {series.unit}" if newest.value else newest.conditions.status)


def _about(report: FleetReport, name: str, history: HostHistory | None) -> Iterator[str]:
    if history:
        yield f"{hardware(history.facts)}. {counted(len(history.runs), 'run')}, up to {history.runs[-1].started}."
    yield from standing_lines(report, name)
