"""Checks on many hosts as one matrix, and then a line for each fault."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hostagent.agent.views.health import Check, fault_line
from hostagent.base.terminal import STATUS_COLOURS, Terminal

from .. import grouped
from .failures import abridged

_WORST_FIRST = ("fail", "unknown", "warn", "ok", "-")
_MOST_COLUMNS, _MOST_NAMES = 8, 4


def _some(hosts: Sequence[str]) -> str:
    names = abridged(hosts)
    return ", ".join(names) if len(names) <= _MOST_NAMES else f"{hosts[0]} and {len(hosts) - 1:,} more"


def show_matrix(terminal: Terminal, checks: Mapping[str, Sequence[Check]], verdicts: Mapping[str, str]) -> None:
    """Hosts that fare alike share a row. Checks that pass everywhere share a column, where there are many."""
    worst: dict[str, dict[str, str]] = {
        host: {each["name"]: each["status"] for each in sorted(own, key=_gravity, reverse=True)}
        for host, own in checks.items()
    }
    names = list(dict.fromkeys(each["name"] for own in checks.values() for each in own))
    telling = [name for name in names if any(own.get(name, "ok") != "ok" for own in worst.values())]
    columns = names if len(names) <= _MOST_COLUMNS else telling
    others = [f"{len(names) - len(columns)} {'other ' * bool(columns)}checks"] * (len(columns) < len(names))
    rows: dict[tuple[str, ...], list[str]] = {}
    for host, own in worst.items():
        cells = (*[verdicts.get(host, "")] * bool(verdicts), *(own.get(name, "-") for name in columns))
        rows.setdefault((*cells, *["ok"] * len(others)), []).append(host)
    headings = ["host", *["verdict"] * bool(verdicts), *columns, *others]
    terminal.table(headings, ([_some(hosts), *cells] for cells, hosts in rows.items()))
    _show_faults(terminal, checks)
    if verdicts:
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(verdicts.values()).items())
        terminal.say(f"\n{len(verdicts):,} hosts: {counts}", "bold")


def _gravity(check: Check) -> int:
    return _WORST_FIRST.index(check["status"])


def _show_faults(terminal: Terminal, checks: Mapping[str, Sequence[Check]]) -> None:
    faults = [(each, host) for host, own in checks.items() for each in own if each["status"] != "ok"]
    faults.sort(key=lambda fault: _gravity(fault[0]))
    lines = grouped(((check["status"], fault_line(check)), host) for check, host in faults)
    if lines:
        terminal.say()
    for (status, line), hosts in lines.items():
        word, names = terminal.paint(status.ljust(7), STATUS_COLOURS[status]), ", ".join(abridged(hosts))
        terminal.write(f"{word}  {terminal.paint(names, 'bold')}  {terminal.paint(line, None)}")
