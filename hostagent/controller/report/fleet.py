"""A fleet's report: how each host stands, and why."""

import fnmatch
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure, nearest
from hostagent.base.values import figure
from hostagent.controller.config.inventory import expand
from hostagent.health.peers import FEWEST

from . import grouped
from .analysis.causes import causes, counted
from .analysis.findings import KINDS, Finding, Series, find, peer_groups, undisturbed
from .analysis.history import CURRENT_SECONDS, Fleet, HostHistory
from .analysis.host_facts import hardware
from .analysis.oddities import long_tails, odd_hardware, slow_parts
from .analysis.out_of_service import collected_standings, drained_workers
from .analysis.records import PERCENTILES, Point, Setup, scale_of
from .analysis.standings import standing_findings
from .analysis.verdicts import verdicts
from .store_view import StoreView

# The worst first.
STATES = {
    "unfit": "Its own health check fails.",
    "out": "It, or a worker of it, is out of service, though no check fails.",
    "flagged": "Its benchmark results show a fault.",
    "unknown": "Its health check cannot tell, or it has none and too few like hosts to be compared with.",
    "fit": "Nothing is flagged, and it passes its health check or, if it has none, keeps up with like hosts.",
}


def speed(value: float | None, unit: str | None) -> float | None:
    """For the keys and the column named `mib_per_s`."""
    return (value or None) if unit == "MiB/s" else None


def as_result(point: Point) -> dict[str, Any]:
    """As in a result file."""
    low, high, iops, latency = point.figures
    return point.named_settings() | {
        "started": point.run.started,
        "status": point.conditions.status,
        "reason": point.conditions.reason,
        "disturbed_by": list(point.conditions.disturbed_by),
        "mib_per_s": speed(point.value, point.scale.unit),
        "value": point.value or None,
        **point.scale._asdict(),
        "ci95": None if high is None else [low, high],
        "iops": iops,
        "latency_us": dict(zip(PERCENTILES, latency, strict=True)),
    }


def heading(host: HostHistory, setup: Setup) -> str:
    return f"{host.labels[setup]} {scale_of(setup).unit}"


class FleetReport:
    def __init__(self, path: Path, view: StoreView | None = None) -> None:
        """With a `view`, `path` is where that copied its store to."""
        fleet = Fleet(path)
        self.hosts, self.view = fleet.hosts, view
        self.standings = {each.host: each for each in (view.hosts if view else collected_standings(fleet))}
        self.verdicts = verdicts(fleet)
        odd = list(odd_hardware(self.hosts, self.verdicts))
        fleet.label_setups()
        self.groups = peer_groups(fleet)
        groups = undisturbed(self.groups.values())
        measured = [*find(groups), *slow_parts(groups), *(each for group in groups for each in long_tails(group))]
        self.findings = [*standing_findings(fleet), *sorted(measured, key=lambda each: -each.share_lost), *odd]
        self.drained = drained_workers(fleet)
        self.causes = causes(self.findings, self.verdicts, self.drained)
        self.flagged = grouped((finding.host, finding) for finding in self.findings)
        self.states = self._states(groups)
        self.skipped = [{key: self.sourced(text) for key, text in each.items()} for each in fleet.skipped]
        self.skipped += view.skipped if view else []

    def sourced(self, text: str) -> str:
        """With each file named as the user knows it."""
        return self.view.sourced(text) if self.view else text

    def _states(self, judged: list[list[Series]]) -> dict[str, str]:
        """Of every host, with results or without, by name."""
        compared: set[str] = set()
        for group in judged:
            if len(working := [series for series in group if series.newest.value]) >= FEWEST:
                # The middle one, because one host's clock may be wrong.
                now = sorted(series.newest.run.time for series in working)[len(working) // 2]
                compared |= {series.host for series in working if now - series.newest.run.time <= CURRENT_SECONDS}
        states = dict.fromkeys(self.standings, "unknown")
        states |= {host.name: "fit" if host.name in compared else "unknown" for host in self.hosts}
        states |= {name: health.verdict for name, health in self.verdicts.items()}
        states |= {name: "flagged" for name in self.flagged if states.get(name) != "unfit"}
        out = [each.host for each in self.drained] + [name for name, each in self.standings.items() if each.is_out]
        states |= {name: "out" for name in out if states.get(name) != "unfit"}
        return dict(sorted(states.items()))

    @property
    def has_faults(self) -> bool:
        return bool(self.findings) or "unfit" in self.states.values()

    def flags(self, host: str, setup: Setup) -> list[str]:
        return list(dict.fromkeys(each.kind for each in self.flagged.get(host, ()) if each.setup == setup))

    def figure_text(self, host: HostHistory, setup: Setup) -> str:
        newest = host.series[setup][-1]
        text = figure(newest.value or None) or newest.conditions.status
        if newest.conditions.disturbed_by:
            text += " (disturbed)"
        return "* " * bool(self.flags(host.name, setup)) + text

    def chosen(self, selectors: str) -> list[str]:
        """Names, ranges and globs, a state, or `all`."""
        names: dict[str, None] = {}
        for selector in [selectors] if selectors in self.states else map(str.strip, selectors.split(",")):
            globs = expand(selector)
            exact = {*globs}.intersection(self.states)
            found = exact or {name for glob in globs for name in fnmatch.filter(self.states, glob)}
            found = found or {name for name, state in self.states.items() if selector in (state, "all")}
            if not found:
                raise Failure(f"--show: no host here is `{selector}`.", nearest(selector, ["all", *self.states]))
            names |= dict.fromkeys(sorted(found))
        return list(names)

    def by_hardware(self) -> dict[str, list[HostHistory]]:
        """The commonest hardware first, and within each the worst hosts."""
        worst_first = sorted(self.hosts, key=lambda host: list(STATES).index(self.states[host.name]))
        kinds = grouped((host.group, host) for host in worst_first)
        return dict(sorted(kinds.items(), key=lambda kind: -len(kind[1])))

    def counts(self) -> dict[str, int]:
        counts = Counter(self.states.values())
        return {state: counts[state] for state in STATES}

    def headline(self) -> str:
        counts, total = self.counts(), len(self.states)
        if counts["unknown"] == total:
            return f"Nothing is flagged, but too little is known to call {'this' if total == 1 else 'any'} host fit."
        fit = counts.pop("fit")
        others = ", ".join(
            f"{count:,} {'out of service' if state == 'out' else state}" for state, count in counts.items() if count
        )
        verb = "is" if 1 in (fit, total) else "are"
        return f"{fit:,} of {counted(total, 'host')} {verb} fit. {others or 'Nothing is flagged'}."

    def basis(self) -> str:
        """What the headline rests on."""
        times = [run for host in self.hosts for run in (host.runs[0], host.runs[-1])]
        days = dict.fromkeys(pick(times, key=lambda run: run.time).started[:10] for pick in (min, max) if times)
        runs = sum(len(host.runs) for host in self.hosts)
        results = f"{counted(runs, 'run')} of {counted(len(self.hosts), 'host')}, {' to '.join(days)}."
        checked = max((health.checked for health in self.verdicts.values()), default="")
        gates = f"Health verdicts of {counted(len(self.verdicts), 'host')}, up to {checked[:16].replace('T', ' ')} UTC."
        skipped = [f"{counted(len(self.skipped), 'file')} skipped."] * bool(self.skipped)
        return " ".join([results if runs else "No results.", gates if checked else "No health verdicts.", *skipped])

    def document(self) -> dict[str, Any]:
        hosts = [
            {
                "host": host.name,
                "hardware": hardware(host.facts),
                "runs": len(host.runs),
                "results": [
                    as_result(series[-1]) | {"flags": self.flags(host.name, setup)}
                    for setup, series in host.current.items()
                ],
            }
            for host in self.hosts
        ]
        findings = {key: [_as_json(it) for it in self.findings if it.kind == kind] for kind, key in KINDS.items()}
        states = {state: [name for name, its in self.states.items() if its == state] for state in STATES}
        verdicts = [{"host": name, "health": health.as_json()} for name, health in sorted(self.verdicts.items())]
        added = {"states": states, "causes": list(map(asdict, self.causes)), "verdicts": verdicts}
        added["drained"] = list(map(asdict, self.drained))
        added["standings"] = list(map(asdict, self.standings.values()))
        budget = self.view.budget if self.view else None
        return {"hosts": hosts, "budget": budget and asdict(budget), **findings, **added, "skipped": self.skipped}


def _as_json(finding: Finding) -> dict[str, Any]:
    speeds = {"mib_per_s": speed(finding.value, finding.unit), "usual_mib_per_s": speed(finding.usual, finding.unit)}
    inner = ("setup", "kind", "faster_hosts", "fix")
    return {name: value for name, value in asdict(finding).items() if name not in inner} | speeds
