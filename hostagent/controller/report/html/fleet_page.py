"""A fleet's report as one HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from markupsafe import Markup

from hostagent.base.values import figure, readable_bytes

from .. import grouped
from ..analysis.causes import counted, some_names
from ..analysis.findings import Series
from ..analysis.grids import Result, grids
from ..analysis.history import HostHistory, current_setups
from ..analysis.host_facts import tally
from ..analysis.records import PERCENTILES, Setup
from ..fleet import FleetReport, as_result, heading
from .host_panels import host_panels
from .out_of_service import out_of_service
from .overview import overview
from .page import Cell, Section, folded, joined, page, table, text
from .plots import HistoryPlots, Mark, hosts_plot, mark

_TONES = {"unfit": "bad", "out": "dim", "flagged": "flagged", "unknown": "dim", "fit": ""}
_OPEN_CASES = 6
# A change is marked in a group's history if this share of its hosts had it.
_COMMON = 0.25


def fleet_page(report: FleetReport) -> str:
    anchors = {name: f"host-{number}" for number, name in enumerate(report.states)}
    drawable = [group for group in report.groups.values() if any(series.measured for series in group)]
    backgrounds = [HistoryPlots(f"axes-{number}", group) for number, group in enumerate(drawable)]
    plots = {series: each for group, each in zip(drawable, backgrounds, strict=True) for series in group}
    shared = Markup('<svg class="shared"><defs>{}</defs></svg>').format(joined(it.background for it in backgrounds))
    sections = [
        *out_of_service(report, anchors),
        Section("One host", host_panels(report, anchors, plots)),
        Section("Cases", list(_cases(report, plots))),
        Section("All hosts", list(_hosts(report, anchors))),
        Section("Sweeps", [_sweep(host, len(report.hosts) <= 3) for host in report.hosts if host.newest_sweep()]),
        Section("Facts that differ", list(_facts(report))),
        Section("Remarks", _remarks(report)),
        Section("Skipped files", [table(["why"], [[each["error"]] for each in report.skipped])] * bool(report.skipped)),
    ]
    filled = [section for section in sections if section.blocks]
    return page(report.headline(), report.basis(), filled, overview(report, anchors) + shared)


def _heading(words: str) -> Markup:
    return Markup("<h3>{}</h3>").format(text(words))


def _number(value: float | None) -> Cell:
    return Cell(figure(value), value)


def _figure_cell(report: FleetReport, host: HostHistory, setup: Setup) -> Cell | None:
    if setup not in host.current:
        return None
    newest, tone = host.current[setup][-1], "flagged" * bool(report.flags(host.name, setup))
    return Cell(report.figure_text(host, setup), newest.value, tone, newest.conditions.reason or "")


def _hosts(report: FleetReport, anchors: Mapping[str, str]) -> Iterator[str]:
    if report.groups:
        yield "The newest run of each. * marks a finding."
    for name, hosts in report.by_hardware().items():
        if setups := current_setups(hosts):
            rows = (
                [
                    Markup('<a href="#{}">{}</a>').format(anchors[host.name], text(host.name)),
                    Cell(state := report.states[host.name], tone=_TONES[state]),
                    len(host.runs),
                    Cell(host.runs[-1].started.replace("T", " ")[:16], host.runs[-1].time),
                    *(_figure_cell(report, host, setup) for setup in setups),
                ]
                for host in hosts
            )
            yield _heading(f"{name}: {counted(len(hosts), 'host')}")
            yield table(["host", "state", "runs", "newest, UTC", *(heading(hosts[0], it) for it in setups)], rows)


def _common_changes(hosts: Sequence[HostHistory]) -> list[Mark]:
    changes = ((each, (host.name, run.time)) for host in hosts for run, changed in host.changes() for each in changed)
    times = {change: dict(its) for change, its in grouped(changes).items()}
    common = {change: its for change, its in times.items() if len(its) >= _COMMON * len(hosts)}
    return sorted(mark(median(its.values()), [it], f", on {counted(len(its), 'host')}") for it, its in common.items())


def _cases(report: FleetReport, plots: Mapping[Series, HistoryPlots]) -> Iterator[str]:
    marks = {name: _common_changes(hosts) for name, hosts in report.by_hardware().items()}
    flags = {it: report.flags(it.host, it.setup) for group in report.groups.values() for it in group}
    groups = sorted(report.groups.items(), key=lambda item: (not any(map(flags.get, item[1])), -len(item[1])))
    details = ["95% interval", "IOPS", *(f"{name} \u00b5s" for name in PERCENTILES), "engine", "path"]
    for number, ((hardware, _), group) in enumerate(groups):
        ranked, unit = sorted(group, key=lambda each: each.levels[-1:] if each.newest.value else []), group[0].unit
        slow = {it: bool({*flags[it]} - {"tail"}) for it in ranked}
        speeds = [(it.host, it.newest.value, slow[it]) for it in ranked if it.newest.value]
        tails = [(it.host, p99, "tail" in flags[it]) for it in ranked if (p99 := it.figures.latency[2])]
        drawn = [hosts_plot(f"Newest run, {unit}", speeds, unit)] if len(speeds) > 1 else []
        if len(tails) > 1:
            drawn.append(hosts_plot("p99 latency, \u00b5s", sorted(tails, key=lambda each: -each[1]), "\u00b5s"))
        if any(len(series.measured) > 1 for series in group):
            drawn.append(plots[group[0]].of_group(f"History, {unit}", slow, marks.get(hardware, [])))
        figures = table(["host", unit, *details], (_case_row(series, bool(flags[series])) for series in ranked))
        content = [
            Markup('<div class="plots">{}</div>').format(joined(drawn)),
            folded("Figures and latency by host", [figures], len(group) <= 3),
        ]
        yield folded(f"{group[0].label} on {hardware}", content, number < _OPEN_CASES)


def _case_row(series: Series, flagged: bool) -> list[object]:
    newest, settings = series.newest, series.newest.named_settings()
    low, high, iops, latency = series.figures
    path = ", ".join(str(settings[name]) for name in ("source", "data_path") if settings[name])
    return [
        Cell(series.host, tone="flagged" * flagged),
        _number(newest.value) if newest.value else newest.conditions.status,
        Cell(f"{figure(low)} to {figure(high)}", low) if high else None,
        *map(_number, (iops, *latency)),
        settings["engine"],
        newest.conditions.reason or path,
    ]


def _heat_cell(result: Result | None, best: float) -> Markup:
    if not result:
        return Markup("<td>")
    if not result["mib_per_s"]:
        return Markup('<td class="bad" title="{}">{}').format(text(result["reason"]), text(result["status"]))
    share = result["mib_per_s"] / best
    shade = f"background:hsl(212 60% {96 - 68 * share:.0f}%);color:{'#fff' if share > 0.7 else '#000'}"
    return Markup('<td style="{}">{}').format(shade, figure(result["mib_per_s"]))


def _sweep(host: HostHistory, opened: bool) -> Markup:
    results = list(map(as_result, host.newest_sweep()))
    best = max(result["mib_per_s"] or 0 for result in results)
    across, maps = grids(results)
    tables = []
    for title, cells in maps.items():
        columns = sorted({column for _, column in cells})
        rows = [Markup("<tr><td>") + joined(Markup("<th>{}").format(column or "") for column in columns)]
        for block in sorted({block for block, _ in cells}):
            cells_of_row = joined(_heat_cell(cells.get((block, column)), best) for column in columns)
            rows.append(Markup("<tr><th>{}{}").format(readable_bytes(block), cells_of_row))
        caption = text(f"{title}: MiB/s by block size (down) and {across.replace('_', ' ')} (across)")
        form = Markup('<div class="scroll"><table class="heat"><caption>{}</caption>{}</table></div>')
        tables.append(form.format(caption, joined(rows)))
    return folded(f"{host.name}, {results[0]['started'][:10]}: at best {figure(best)} MiB/s", tables, opened)


def _facts(report: FleetReport) -> Iterator[str]:
    for name, hosts in report.by_hardware().items():
        facts = {host.name: dict(host.facts) for host in hosts}
        rows, alike = [], []
        for fact, values in tally(facts.values()).items():
            if len(values) == 1:
                alike.append([fact, *values])
                continue
            holders = grouped((its.get(fact, "none"), host) for host, its in facts.items())
            for value, count in values.most_common():
                names = holders[value]
                flagged = [host for host in names if host in report.flagged]
                rows.append([fact, value, count, some_names(names), Cell(some_names(flagged), tone="flagged")])
        yield _heading(name)
        yield table(["fact", "value", "hosts", "which", "of those, flagged"], rows) if rows else "None."
        yield folded("Facts that all share", [table(["fact", "value"], alike)], len(report.hosts) == 1)


def _remarks(report: FleetReport) -> list[str]:
    hosts = grouped((remark, host.name) for host in report.hosts for remark in host.all_remarks())
    rows = [[len(names), some_names(names), remark] for remark, names in hosts.items()]
    return [table(["hosts", "which", "of the newest run"], rows)] if rows else []
