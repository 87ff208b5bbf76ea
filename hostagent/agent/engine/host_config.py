"""The configuration as it is for one host."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The fields that come from the `[fleet]` table. Each is None where that leaves it out.
FLEET_FIELDS = "fleet", "store", "max_out"


@dataclass(frozen=True)
class HostConfig:
    # The file's name.
    config: str
    groups: list[str]
    # Layers, weakest first.
    vars: list[Mapping[str, Any]]
    steps: list[dict[str, Any]]
    secrets: dict[str, str]
    # What the host stays when it pulls a newer bundle.
    identity: dict[str, Any]
    # The values of `env:` and `cmd:` secrets, from where the command was typed.
    given_secrets: dict[str, str] = field(default_factory=dict)
    # What is known of its `digest`, its git `commit`, and the `source` folder that it came from.
    revision: dict[str, str | None] = field(default_factory=dict)
    # A host that pulls takes only this fleet's bundles.
    fleet: str | None = None
    store: str | None = None
    max_out: str | None = None

    @property
    def name(self) -> str:
        """The same wherever the command is typed."""
        return os.path.basename(self.config)


def portable(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The steps without the names of their files, which depend on where a command was typed."""
    return [
        {key: portable(value) if key == "steps" else value for key, value in step.items() if key != "place"}
        for step in steps
    ]
