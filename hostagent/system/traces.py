"""Verify a seal without its list of files: take what identifies the machine, and search the disk for that."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hostagent.base.sysfs import host_name, machine_id

from . import commands
from .mounts import read_mounts

# /usr is the packages', and /boot names its entries after the machine that installed the kernel.
_SEARCHED = "etc", "home", "opt", "root", "srv", "tmp", "usr/local", "var"
_NOT_IN_AN_IMAGE = "tmpfs", "ramfs", "nfs", "nfs4", "cifs", "autofs", "rpc_pipefs", "fuse"
_LARGEST = 16 << 20
_SEEDS = {"/var/lib/systemd/random-seed": "the random seed", "/var/lib/systemd/credential.secret": "systemd's secret"}


@dataclass
class Traces:
    # What to call each.
    values: dict[bytes, str] = field(default_factory=dict)
    # It is no secret, and may be there by right. So it counts only in what was written to /etc since the bake began.
    name: str | None = None
    since: float = 0

    @classmethod
    def of_this_machine(cls, since: float, configuration: str) -> "Traces":
        values = {machine_id().encode(): "the machine id"}
        for path, label in (_SEEDS | dict.fromkeys(_host_key_files(), "an SSH host key")).items():
            with suppress(FileNotFoundError):
                values[Path(path).read_bytes().strip()] = label
        name = host_name()
        is_telling = re.search(r"[0-9-]", name) and name not in configuration  # unlike "builder" or "debian"
        return cls({value: values[value] for value in values if len(value) >= 16}, name if is_telling else None, since)

    def found_under(self, root: Path) -> Iterator[str]:
        elsewhere = {mount.path for mount in read_mounts() if mount.type.partition(".")[0] in _NOT_IN_AN_IMAGE}
        for top in (str(root / name) for name in _SEARCHED):
            for folder, folders, names in os.walk(top):
                if folder in elsewhere:
                    folders.clear()
                    continue
                for path in (f"{folder}/{name}" for name in names):
                    with suppress(FileNotFoundError):
                        yield from self._found_in(path, is_configuration=top == str(root / "etc"))

    def _found_in(self, path: str, *, is_configuration: bool) -> Iterator[str]:
        found = os.lstat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
            return
        content = Path(path).read_bytes()
        for value, label in self.values.items():
            if value in content or value in os.fsencode(path):
                yield f"{path} has {label}"
        is_new = is_configuration and found.st_mtime >= self.since
        if is_new and self.name and re.search(rb"(?<![\w-])%s(?![\w-])" % re.escape(self.name.encode()), content):
            yield f"{path} has the host's name"


def _host_key_files() -> list[str]:
    """As sshd itself says, wherever they are."""
    if not commands.which("sshd"):
        return []
    return re.findall(r"(?m)^hostkey (.+)", commands.run(["sshd", "-T"], check=False).stdout)
