"""Each host's phase. The worst come last, where the eye is when the command ends."""

from collections import Counter
from collections.abc import Sequence

from hostagent.base.terminal import Terminal

from ..analysis.causes import counted
from ..analysis.out_of_service import PHASES, Standing


def show_standings(terminal: Terminal, hosts: Sequence[Standing]) -> None:
    ordered = sorted(hosts, key=lambda each: (PHASES.index(each.phase), each.silent))
    columns = {
        "host": [each.host for each in ordered],
        "phase": [each.phase for each in ordered],
        "since": [each.since or "" for each in ordered],
        "silent since": [str(each.seen) if each.silent else "" for each in ordered],
        "bundle": [(each.bundle or "")[:12] for each in ordered],
        "tried": [", ".join(each.tried) for each in ordered],
        "why": [each.reason or "" for each in ordered],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    terminal.table(list(filled), zip(*filled.values(), strict=True))
    terminal.say()


def tally(hosts: Sequence[Standing]) -> str:
    counts = Counter(each.phase for each in hosts)
    phases = ", ".join(f"{counts[phase]:,} {phase.replace('_', ' ')}" for phase in PHASES if counts[phase])
    silent = sum(each.silent for each in hosts)
    return f"{counted(len(hosts), 'host')}: {phases}." + (f" {silent:,} of them fell silent." if silent else "")
