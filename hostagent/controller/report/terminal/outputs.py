"""What `exec` shows: each output once, with the hosts that gave it."""

from collections.abc import Sequence

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.terminal import STATUS_COLOURS, Terminal

from .failures import abridged, show_failures


def show_outputs(terminal: Terminal, outcomes: Sequence[HostOutcome]) -> None:
    groups: dict[tuple[str, ...], list[str]] = {}
    silent = [outcome for outcome in outcomes if outcome.answers["stdout"] is None]
    for outcome in (outcome for outcome in outcomes if outcome.answers["stdout"] is not None):
        said = ((outcome.answers[stream] or "").removesuffix("\n") for stream in ("stdout", "stderr"))
        key = outcome.status, outcome.error or "", *said, "; ".join(outcome.notes)
        groups.setdefault(key, []).append(outcome.host)
    for number, (key, hosts) in enumerate(sorted(groups.items(), key=lambda group: -len(group[1]))):
        status, error, *texts = key
        if number:
            terminal.say()
        heading = f"{len(hosts)} {status}: {', '.join(abridged(hosts))}"
        terminal.say(f"{heading}: {error}" if error else heading, STATUS_COLOURS[status])
        for text, colour in zip(texts, (None, "yellow", "dim"), strict=True):
            if text:
                terminal.say("    " + text.replace("\n", "\n    "), colour)
    show_failures(terminal, silent)
