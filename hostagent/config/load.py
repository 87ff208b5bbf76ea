"""A whole configuration, and the job that it makes for each host."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..agent.errors import Failure, nearest
from ..agent.loader import RoleLoader
from .inventory import Inventory, Target
from .overrides import split_assignments, typed
from .preflight import Preflight
from .steps import Step, StepReader, file_label, preset_path
from .toml import read_toml, table

DEFAULT_FILE = Path("hostagent.toml")
_TABLES = ("vars", "groups", "hosts", "step", "pod", "experiment")


def config_path(config: str | None, preset: str | None) -> Path:
    if config and preset:
        raise Failure("--config and --preset do not go together.", f'In the file, write include = "preset:{preset}".')
    if preset:
        return preset_path(preset)
    path = Path(config).expanduser() if config else DEFAULT_FILE
    if not path.exists():
        raise Failure(f"there is no {path}.", "Write one with `hostagent init`, or give --config or --preset.")
    return path


def read_document(path: Path) -> dict[str, Any]:
    return table(read_toml(path), file_label(path), _TABLES)


def read_inventory(path: Path, document: Mapping[str, Any]) -> Inventory:
    try:
        return Inventory.read(document)
    except Failure as failure:
        raise failure.at(file_label(path)) from None


@dataclass(frozen=True)
class Jobs:
    """What to send: a job for each host's name, and the user's files by their names in the bundle."""

    by_host: dict[str, dict[str, Any]]
    files: dict[str, Path]


class Config:
    def __init__(self, path: Path) -> None:
        document = read_document(path)
        self.path = path
        self.inventory = read_inventory(path, document)
        self.roles = RoleLoader(path.parent / "roles")
        reader = StepReader(path.parent, self.roles)
        self.steps: list[Step] = reader.read(path, document)
        self._variables = [document.get("vars", {}) for document in reader.documents()]
        self._used_variables = reader.used_variables

    def jobs(self, command: str, targets: Sequence[Target], assignments: Sequence[str] = ()) -> Jobs:
        """Check all that can be checked without a host."""
        if not self.steps:
            raise Failure(f"{file_label(self.path)} has no steps.", "Add a [[step]] table.")
        overrides = split_assignments(assignments)
        preflight = Preflight(self.path.parent, self.roles)
        by_host, checked = {}, set()
        for target in targets:
            job = by_host[target.name] = self._job(command, target, overrides)
            if (kind := json.dumps([target.groups, target.variables])) not in checked:
                checked.add(kind)
                try:
                    preflight.check(job)
                except Failure as failure:
                    raise (failure.at(f"for {target.name}") if len(checked) > 1 else failure) from None
        self._refuse_unused(overrides, preflight.used_variables)
        return Jobs(by_host, preflight.files | self._role_files())

    def _job(self, command: str, target: Target, overrides: Mapping[str, str]) -> dict[str, Any]:
        layers = [*self._variables, *(self.inventory.groups[group] for group in target.groups), target.variables]
        return {
            "command": command,
            "config": file_label(self.path),
            "groups": list(target.groups),
            "vars": [*layers, typed(overrides, layers)],
            "steps": self.steps,
        }

    def _refuse_unused(self, overrides: Mapping[str, str], used_by_files: set[str]) -> None:
        hosts = (host.variables for host in self.inventory.hosts.values())
        known = self._used_variables.union(used_by_files, *self._variables, *self.inventory.groups.values(), *hosts)
        for name in overrides:
            if name not in known:
                raise Failure(f"--var {name}: the configuration has no such variable.", nearest(name, known))

    def _role_files(self) -> dict[str, Path]:
        folder = self.roles.user_folder
        # Only Python: a folder of this name may also hold another tool's roles.
        found = folder.rglob("[!.]*.py") if folder else ()
        return {f"roles/{path.relative_to(folder or '')}": path for path in found}
