"""Remember which machine answered to each name, so that a re-imaged or replaced one is noticed."""

import contextlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target
from hostagent.system import stored

SCHEMA = 1
_KEPT = 20_000


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "hostagent")


def read_machines(path: Path) -> dict[str, str]:
    try:
        return dict((stored.load(path, SCHEMA) or {})["machines"])
    except (Failure, OSError, KeyError, TypeError, ValueError):
        return {}  # only a note depends on it


class Machines:
    def __init__(self) -> None:
        self._path = state_folder() / "machines.json"
        self._new: dict[str, str] = {}

    @cached_property
    def _known(self) -> dict[str, str]:
        return read_machines(self._path)

    def meet(self, target: Target, machine: Any) -> str | None:
        """What to tell the user, if this is not the machine of last time."""
        name = f"{target.address or target.name}:{target.port or ''}"
        known, identity = self._known.get(name), str(machine["id"])[:32]
        if known != identity:
            self._new[name] = identity
        if known and known != identity:
            return f"this is a new machine, re-imaged or replaced: its machine id was {known}, and is {identity}"
        if known and machine["new"]:
            return "this is a new machine: it has the old machine id, but no record of any earlier run"
        return None

    def save(self) -> None:
        if self._new:
            machines = list((read_machines(self._path) | self._new).items())[-_KEPT:]
            with contextlib.suppress(Failure, OSError):  # a home that is read-only, as in CI
                stored.save(self._path, {"schema": SCHEMA, "machines": dict(machines)}, 0o600)
