"""The [pod] table, and the hosts and folders that it names."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name
from hostagent.base.toml import names, table
from hostagent.base.values import show
from hostagent.controller.config.inventory import Inventory, Target
from hostagent.controller.fleet.shell import Shell, Shells

_VARIABLE = re.compile(r"^~(?=/|$)|\$(USER|HOME)\b|\$\{(USER|HOME)\}")


@dataclass(frozen=True)
class Settings:
    main: str | None = None
    hosts: Sequence[str] = ()
    home: str | None = None
    sync: Sequence[str] = ()
    sync_if_present: Sequence[str] = ()
    exclude: Sequence[str] = ()
    vipu_partition: str | None = None
    interface: str | None = None
    mpi_global_args: Sequence[str] = ()
    mpi_local_args: Sequence[str] = ()

    @classmethod
    def read(cls, written: object, overrides: Mapping[str, Any]) -> "Settings":
        defaults = {field.name: field.default for field in fields(cls)}
        values = table(written, "[pod]", defaults) | {key: it for key, it in overrides.items() if it is not None}
        for key, value in values.items():
            texts = [value] if defaults[key] is None else names(value, f"[pod] `{key}`")
            if not all(isinstance(text, str) and text.strip() and not re.search("[\0\n]", text) for text in texts):
                raise Failure(f"[pod] `{key}` is {show(value)}.", "Write one line of text, in quotes.")
        return cls(**values)


def _is_this_machine(target: Target) -> bool:
    node = os.uname().nodename
    return not (target.user or target.port) and target.address in (node, node.partition(".")[0], "localhost")


class Pod:
    """`main` has the data and starts the job. `others` are the rest."""

    def __init__(self, settings: Settings, inventory: Inventory, shells: Shells) -> None:
        self.settings, self.shells = settings, shells
        node = host_name()
        chosen = inventory.select([settings.main]) if settings.main else [Target(node)]
        if len(chosen) != 1:
            raise Failure(f"[pod] `main` names {len(chosen)} hosts.", "Name one.")
        main = Target(chosen[0].name) if _is_this_machine(chosen[0]) else chosen[0]
        self.main = shells.of(main)
        self.others = [
            shells.of(target)
            for target in (inventory.select(settings.hosts) if settings.hosts else ())
            if target.name != main.name and not (main.address is None and _is_this_machine(target))
        ]
        self.everyone = [self.main, *self.others]

    def reach(self, shell: Shell) -> None:
        """The first login, which is the one that names a failure's cause and heeds --accept-new-keys."""
        if not shell.is_local:
            self.shells.every(Shell.connect, [shell])

    @cached_property
    def _account(self) -> dict[str, str]:
        self.reach(self.main)
        script = 'printf "%s\\n" "${USER:-$(id -un)}" "${HOME:-/}"'
        (said,) = self.shells.every(lambda shell: shell.must(script).text, [self.main])
        return dict(zip(("USER", "HOME"), said.splitlines(), strict=True))

    def _expand(self, path: str) -> str:
        return _VARIABLE.sub(lambda match: self._account[match[1] or match[2] or "HOME"], path)

    @cached_property
    def home(self) -> str:
        home = self._expand(self.settings.home or ("/localdata/$USER" if self.settings.vipu_partition else "~"))
        if not home.startswith("/"):
            raise Failure(f"the pod's home is {show(home)}, not an absolute path.", "Start it with /, ~ or $HOME.")
        return posixpath.normpath(home)

    def path(self, written: str) -> str:
        """The same on every host, because a virtual environment holds its own path."""
        path = "/" + posixpath.normpath(posixpath.join(self.home, self._expand(written))).lstrip("/")
        if path == "/":
            raise Failure(f"{show(written)} is the root folder.", "Name the folders that the job needs.")
        return path
