import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Role

from ._support.files import edit

_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_CLOUD_INIT = "/etc/cloud/cloud.cfg.d"
_OWN_ADDRESS = re.compile(r"^(127\.0\.1\.1[ \t]+)([^#\r\n]*[^#\s])", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Hostname(Role):
    """Keep the host's name, now and after a boot.

    It resolves through /etc/hosts, where it takes the old name's place at 127.0.1.1. cloud-init is told to leave it.
    """

    name: str
    """A short name, or a full one with dots."""

    def __post_init__(self) -> None:
        if len(self.name) > 64 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", self.name):
            raise Failure(f"`{self.name}` cannot name a host.", "Use up to 64 letters, digits, `-` and `.`.")

    def changes(self, host: Host) -> Iterator[Change]:
        host.leave_for_first_boot("each host has its own name")
        live = os.uname().nodename
        old = host.files.read_text("/etc/hosts") or ""
        if (new := self._hosts(old, live)) != old:
            write = partial(host.files.write, "/etc/hosts", new)
            yield edit.replacing(f"name {self.name} in /etc/hosts", "/etc/hosts", old, new, write)
        if host.files.stat_folder(_CLOUD_INIT):
            yield from edit.whole_file(host, f"{_CLOUD_INIT}/99-hostagent-hostname.cfg", "preserve_hostname: true\n")
        yield from edit.whole_file(host, "/etc/hostname", f"{self.name}\n")
        if live != self.name and host.may_mount:  # the same capability
            yield Change(f"rename {live} to {self.name}", partial(socket.sethostname, self.name))
        elif live != self.name:
            host.note(f"this container may not change its name, so it is still {live}")

    def _hosts(self, text: str, old_name: str) -> str:
        if _OWN_ADDRESS.search(text):
            return _OWN_ADDRESS.sub(partial(self._renamed, old_name), text, count=1)
        if self.name in re.sub("#.*", "", text).split():
            return text
        names = dict.fromkeys([self.name, self.name.partition(".")[0]])
        line_end = "\n" if text and not text.endswith("\n") else ""
        return f"{text}{line_end}127.0.1.1 {' '.join(names)}\n"

    def _renamed(self, old: str, line: re.Match[str]) -> str:
        names, own = line[2].split(), dict.fromkeys([self.name, self.name.partition(".")[0]])
        if own.keys() <= set(names):
            return line[0]
        aliases = [name for name in names if name not in own and name.partition(".")[0] != old.partition(".")[0]]
        return line[1] + " ".join([*own, *aliases])
