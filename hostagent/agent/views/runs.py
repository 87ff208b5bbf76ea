"""Past runs, and the configuration that each had."""

import itertools
from collections.abc import Mapping
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.terminal import STATUS_COLOURS, Terminal

_MOST_CHANGES = 12


def revision(config: Any) -> str:
    """Empty for a run that recorded only its configuration's name."""
    if not isinstance(config, dict):
        return ""
    return " ".join(filter(None, (config["digest"], config["commit"] and f"(commit {config['commit'][:10]})")))


def configuration(run: Mapping[str, Any]) -> str:
    """With the flags that made the run differ from the files."""
    name = run["config"]["name"] if isinstance(run["config"], dict) else run["config"]
    flags = [f"--{flag} {','.join(run[flag])}" for flag in ("only", "skip", "var") if run.get(flag)]
    return " ".join(filter(None, (name, revision(run["config"]), *flags, "--prune" * bool(run.get("prune")))))


def show_history(terminal: Terminal, outcome: HostOutcome) -> None:
    def likeness(run: Mapping[str, Any]) -> object:
        return (run["by"], configuration(run), run.get("warning")) if run["status"] == "ok" else id(run)

    terminal.say(outcome.host, "bold")
    if not outcome.answers["runs"]:
        terminal.say("No run is recorded.")
    for _, alike in itertools.groupby(outcome.answers["runs"], likeness):
        run, *earlier = alike
        again = f"; and {len(earlier)} more like it, back to {earlier[-1]['started']}" if earlier else ""
        line = f"{run['started']}  {run['status']:7}  {configuration(run)}, by {run['by']}{again}"
        terminal.say(line, STATUS_COLOURS.get(run["status"]))
        for change in run["changes"][:_MOST_CHANGES]:
            terminal.say(f"    {change['step']}: {change['description']}")
        if more := len(run["changes"][_MOST_CHANGES:]) + run["changes_left_out"]:
            terminal.say(f"    and {more:,} more changes", "dim")
        for key, colour in ("error", "red"), ("warning", "yellow"):
            if run.get(key):
                terminal.say("    " + run[key].replace("\n", "\n    "), colour)

    for episode in outcome.answers.get("episodes") or ():
        end = f"until {episode['ended']}" if episode["ended"] else "until now"
        tried = f" Tried {', '.join(episode['remedies'])}." if episode["remedies"] else ""
        outcome_word = f" {episode['outcome'].capitalize()}." if episode["outcome"] else ""
        terminal.say(f"Out from {episode['started']} {end}: {episode['reason'].rstrip('.')}.{tried}{outcome_word}")
