"""Find role classes: the built-in ones, and those in a user's roles/ folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hostagent.base import paths
from hostagent.base.errors import Failure, nearest
from hostagent.base.registry import class_in, names_in, package_of
from hostagent.base.values import Locate, convert, parameters, unlocated

from .role import Role
from .scope import Scope
from .templates import holds_template

_BUILT_IN = "hostagent.roles"
STEP_KEYS = ("role", "include", "id", "when", "each", "vars", "on_failure")


class RoleLoader:
    """A role's name is its file's name. A user's role wins, so that a new built-in one never breaks it."""

    def __init__(self, user_folder: Path | None = None) -> None:
        self._packages = dict.fromkeys(names_in(paths.BUILT_IN_ROLES), _BUILT_IN)
        self._main_folder = user_folder
        self._folders: list[Path] = []
        # The user's files, by their names in the one folder that a host has.
        self.user_files: dict[Path, Path] = {}
        if user_folder:
            self._add_folder(user_folder)
        self._main_names = set(self._packages)

    def look_beside(self, files: Sequence[Path], name: str) -> None:
        """An included file's roles/ counts once a step needs a role that only it has."""
        folders = (file.parent / "roles" for file in files if name not in self._main_names)
        if folder := next((each for each in folders if name in names_in(each)), None):
            if same := sorted(set(names_in(folder)) & set(names_in(paths.BUILT_IN_ROLES))):
                cause = f"{folder / same[0]}.py would replace the built-in role in every step."
                raise Failure(cause, "Rename it, or move it to the main configuration's roles/.")
            self._add_folder(folder)

    def _add_folder(self, folder: Path) -> None:
        """The main configuration's folder wins over an included file's."""
        if not folder.is_dir() or any(map(folder.samefile, (paths.BUILT_IN_ROLES, *self._folders))):
            return
        for path in folder.rglob("[!.]*.py"):  # only Python: the folder may also hold another tool's roles
            other = self.user_files.setdefault(name := path.relative_to(folder), path)
            if other != (self._main_folder or folder) / name and other.read_bytes() != path.read_bytes():
                raise Failure(f"{path} and {other} have the same name, and differ.", "Rename one of them.")
        self._folders.append(folder)
        package = package_of(self._folders, _BUILT_IN)
        self._packages |= {name: package for each in self._folders for name in names_in(each)}

    def names(self) -> list[str]:
        return sorted(self._packages)

    def replaces_built_in(self, name: str) -> bool:
        return self._packages[name] != _BUILT_IN and name in names_in(paths.BUILT_IN_ROLES)

    def load(self, name: str) -> type[Role]:
        if name not in self._packages:
            raise Failure(f"there is no role `{name}`.", nearest(name, self._packages))
        return _import_role(self._packages[name], name)


@cache
def _import_role(package: str, name: str) -> type[Role]:
    file, role = f"roles/{name}.py", class_in(package, name, Role)
    if "__dataclass_fields__" not in vars(role):
        raise Failure(f"{file}: {role.__name__} is not a dataclass.", "Add @dataclass(frozen=True, kw_only=True).")
    for field in dataclasses.fields(role):
        if field.name in STEP_KEYS:
            raise Failure(f"{file} has a parameter `{field.name}`, which is a key of every step.", "Rename it.")
    return role


def parameter_value(role: type[Role], name: str, written: Any, scope: Scope, locate: Locate = unlocated) -> Any:
    try:
        return convert(scope.render(written), parameters(role)[name], locate, loose=holds_template(written))
    except Failure as failure:
        raise failure.at(f"`{name}`") from None


def build_role(role: type[Role], written: Mapping[str, Any], scope: Scope, locate: Locate = unlocated) -> Role:
    return role(**{name: parameter_value(role, name, value, scope, locate) for name, value in written.items()})
