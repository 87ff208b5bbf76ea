"""The end of a run on many hosts: each failure once, with the hosts that had it."""

import re
from collections.abc import Iterable, Sequence

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.terminal import STATUS_COLOURS, Terminal

from .. import grouped

# What differs between hosts that have the same trouble: addresses, keys, and figures that were measured.
_PARTICULARS = re.compile(
    r"\S+ port \d+|(?<=the name )\S+|`ssh \S+|SHA256:\S+|\b\d+(\.\d+){3}\b|(?<=reached )[\d,.]+|(?<=process )\d+"
)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")


def abridged(names: Iterable[str]) -> list[str]:
    """bot-01, bot-02 and bot-03 become bot-[01:03], which --hosts reads."""
    runs: list[list[str]] = []
    for name in names:
        if runs and name == _successor(runs[-1][-1]):
            runs[-1].append(name)
        else:
            runs.append([name])
    return [name for run in runs for name in (run if len(run) < 3 else [_range(run[0], run[-1])])]


def _successor(name: str) -> str | None:
    match = _NUMBERED.fullmatch(name)
    return match and f"{match[1]}{int(match[2]) + 1:0{len(match[2])}}{match[3]}"


def _range(first: str, last: str) -> str:
    start, end = _NUMBERED.fullmatch(first), _NUMBERED.fullmatch(last)
    assert start and end
    return f"{start[1]}[{start[2]}:{end[2]}]{start[3]}"


def _kind(outcome: HostOutcome) -> tuple[str, str, str]:
    own_name = rf"(?<![\w-]){re.escape(outcome.host)}(?![\w-])"
    cause, _, output = re.sub(own_name, "", _PARTICULARS.sub("", outcome.error or "")).partition("\n")
    return outcome.status, cause, re.sub(r"[0-9]+", "", output)  # a command's output has times and process ids


def show_failures(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    groups = grouped((_kind(outcome), outcome) for outcome in outcomes)
    for group in sorted(groups.values(), key=lambda group: (group[0].status == "skipped", -len(group))):
        first, names = group[0], ", ".join(abridged(outcome.host for outcome in group))
        terminal.say()
        terminal.say(f"{len(group)} {first.status}: {names}", STATUS_COLOURS.get(first.status))
        example = "" if all(outcome.error == first.error for outcome in group) else f"as on {first.host}: "
        terminal.say("    " + f"{example}{first.error}".replace("\n", "\n    "))
