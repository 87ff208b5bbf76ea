"""Which revision of each configuration a host has, and since when. Everyone may read it."""

from pathlib import Path
from typing import Any

from hostagent.system import stored

from .host_config import HostConfig

SCHEMA = 1


class Applied:
    """By the configuration's file name. `since` is null until a run has gone through all of that revision's steps."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "applied.json"
        try:
            self.configs: dict[str, Any] = dict((stored.load(self._path, SCHEMA) or {}).get("configs", {}))
        except stored.Damaged:  # the next run writes it again
            self.configs = {}

    def begin(self, config: HostConfig) -> bool:
        """Whether the revision is new here."""
        known = self.configs.get(config.name, {})
        digest = config.revision.get("digest")
        commit = config.revision.get("commit")
        is_new: bool = known.get("digest") != digest
        if is_new or not known:
            self._put(config, {"digest": digest, "commit": commit, "groups": config.groups, "since": None})
        else:
            # `bootstrap` and startup scripts carry no commit, or each one would be a change on every host.
            self._put(config, known | {"commit": commit or known.get("commit")})
        return is_new

    def finish(self, config: HostConfig) -> None:
        known = self.configs[config.name]
        self._put(config, known | {"since": known.get("since") or stored.now()})

    def _put(self, config: HostConfig, record: dict[str, Any]) -> None:
        if self.configs.get(config.name) != record:
            self.configs[config.name] = record
            stored.save(self._path, {"schema": SCHEMA, "configs": self.configs}, 0o644)
