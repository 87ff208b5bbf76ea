"""The page's first screen: how many hosts are fit, why the others are not, and a map of them all."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from markupsafe import Markup

from ..analysis.causes import Cause, counted
from ..fleet import STATES, FleetReport
from .page import folded, joined, text

_OPEN_CAUSES = 5
_MOST_LABELLED = 200


def overview(report: FleetReport, anchors: Mapping[str, str]) -> Markup:
    cards = [_card(cause, anchors) for cause in report.causes]
    if lesser := cards[_OPEN_CAUSES:]:
        cards[_OPEN_CAUSES:] = [folded(f"{counted(len(lesser), 'lesser finding')}", lesser)]
    nothing = Markup('<p class="dim">None.</p>')
    form = '<div class="overview"><div><h2>Findings, worst first</h2>{}</div><div><h2>The fleet</h2>{}{}</div></div>'
    return Markup(form).format(joined(cards or [nothing]), joined(_map(report, anchors)), _legend(report))


def _legend(report: FleetReport) -> Markup:
    form = Markup('<li><i class="cell {0}"></i><span><b>{1:,} {0}.</b> {2}</span>')
    items = (form.format(state, count, STATES[state]) for state, count in report.counts().items() if count)
    return Markup('<ul class="legend">{}</ul>').format(joined(items))


def _card(cause: Cause, anchors: Mapping[str, str]) -> Markup:
    lines = joined(Markup("<p>{}</p>").format(text(line)) for line in cause.sentences)
    advice = Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(text(cause.advice))))
    links = [Markup('<a href="#{}">{}</a> ').format(anchors[host], text(host)) for host in cause.hosts]
    title, each = text(cause.title), Markup()
    if len(links) == 1:
        title = Markup('<a href="#{}">{}</a>').format(anchors[cause.hosts[0]], title)
    else:
        each = folded("See each host", links)
    form = '<article class="cause {}"><h3>{}</h3>{}<p><b>What to do:</b> {}</p>{}</article>'
    return Markup(form).format(cause.state, title, lines, advice, each)


def _map(report: FleetReport, anchors: Mapping[str, str]) -> Iterator[Markup]:
    """By name, so that a rack's hosts lie side by side."""
    groups = {name: sorted(host.name for host in hosts) for name, hosts in report.by_hardware().items()}
    groups["No results"] = sorted(report.states.keys() - {host.name for host in report.hosts})
    is_small = len(report.states) <= _MOST_LABELLED
    for name, hosts in groups.items():
        if hosts:
            form = '<a class="cell {0}" href="#{1}" title="{2}: {0}">{3}</a>'
            labels = _endings(hosts) if is_small else [""] * len(hosts)
            cells = (
                Markup(form).format(report.states[host], anchors[host], text(host), text(label))
                for host, label in zip(hosts, labels, strict=True)
            )
            yield Markup('<p class="dim">{}: {}</p>').format(text(name), counted(len(hosts), "host"))
            yield Markup('<div class="map{}">{}</div>').format(" named" * is_small, joined(cells))


def _endings(names: Sequence[str]) -> list[str]:
    """What tells the sorted names apart. A number stays whole."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(names[0], names[-1], strict=False))
    shared = len("".join(letter for letter, _ in alike).rstrip("0123456789")) if len(names) > 1 else 0
    return [name[shared:] or name for name in names]
