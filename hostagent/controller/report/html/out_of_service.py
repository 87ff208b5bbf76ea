"""For the person on call: who is out, who is unfit and still working, and the budget."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from ..analysis.out_of_service import Standing
from ..fleet import FleetReport
from .page import Cell, Section, table, text

_WAITING = "These take jobs although a check fails, because the budget has no room for them or cannot be read."


def out_of_service(report: FleetReport, anchors: Mapping[str, str]) -> list[Section]:
    """The longest out come first."""

    def listed(hosts: Sequence[Standing]) -> Markup:
        return table(["host", "phase", "since, UTC", "why", "tried"], (_row(each, anchors) for each in hosts))

    hosts = sorted(report.standings.values(), key=lambda each: each.since or "")
    waiting = [each for each in hosts if each.is_waiting]
    out = [each for each in hosts if each.is_out]
    return [
        Section("Unfit and still working", [_WAITING, listed(waiting)] if waiting else []),
        Section("Out of service", [listed(out)] if out else []),
        Section("Budget", list(report.view.sentences()) if report.view else []),
    ]


def _row(host: Standing, anchors: Mapping[str, str]) -> list[object]:
    phase = Markup("{}<br>silent since {}").format(host.phase, moment(host.seen)) if host.silent else host.phase
    return [
        Markup('<a href="#{}">{}</a>').format(anchors[host.host], text(host.host)),
        Cell(phase, tone="bad" if host.silent or host.phase == "quarantined" else "warn"),
        moment(host.since),
        host.reason,
        ", ".join(host.tried) or Cell("nothing", tone="dim"),
    ]


def moment(when: str | None) -> Markup:
    """To the minute."""
    return Markup("<time>{}</time>").format(text((when or "")[:16].replace("T", " ")))
