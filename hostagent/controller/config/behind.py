"""Which hosts lack the configuration as it now is in its files."""

import os
from collections.abc import Sequence

from hostagent.agent.engine.outcome import HostOutcome

from .inventory import Target
from .load import Config
from .steps import file_label


def mark_behind(config: Config, outcomes: Sequence[HostOutcome]) -> str:
    """Set each answer `behind`: null for a host whose last run recorded no digest. Gives the file's name."""
    name = os.path.basename(file_label(config.path))
    for outcome in outcomes:
        applied, run = outcome.answers["applied"], outcome.answers["last_run"]
        if not isinstance(applied, dict) or _is_of_an_older_release(run, name):
            continue
        record = applied.get(name)
        if isinstance(record, dict) and record.get("since"):
            groups = tuple(group for group in record.get("groups", ()) if group in config.inventory.groups)
            target = config.inventory.hosts.get(outcome.host) or Target(outcome.host, groups=groups)
            outcome.answers["behind"] = record.get("digest") != config.digest_for(target)
        else:
            outcome.answers["behind"] = True
    return name


def _is_of_an_older_release(run: object, name: str) -> bool:
    config = run.get("config") if isinstance(run, dict) and "journal" in run else None
    return isinstance(config, str) and os.path.basename(config) == name
