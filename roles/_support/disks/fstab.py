"""Read and edit entries of /etc/fstab, leaving every other byte as it is."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from hostagent import Change, Host
from hostagent.system.mounts import unescape

from ..files import edit

PATH = "/etc/fstab"


class Entry(NamedTuple):
    source: str
    path: str
    type: str
    options: tuple[str, ...]

    @property
    def place(self) -> str:
        """What tells entries apart. Swap has no mount point."""
        return self.source if self.type == "swap" else self.path

    def line(self) -> str:
        fields = self.source, self.path, self.type, ",".join(self.options) or "defaults"
        return " ".join(re.sub(r"[\x01- \\]|^#", lambda m: f"\\{ord(m[0]):03o}", field) for field in fields) + " 0 0"


def _parse(line: str) -> Entry | None:
    words = re.findall(r"[^ \t\r]+", line)
    if len(words) < 3 or words[0].startswith("#"):
        return None
    source, path, kind, options, *_ = map(unescape, [*words, ""])
    return Entry(
        source, os.path.normpath(path), kind, tuple(o for o in options.split(",") if o not in ("", "defaults"))
    )


def read(host: Host) -> str:
    return host.files.read_text(os.path.realpath(PATH)) or ""


def entries(text: str) -> list[Entry]:
    return list(filter(None, map(_parse, text.split("\n"))))


def find(text: str, place: str) -> Entry | None:
    return next((entry for entry in entries(text) if entry.place == place), None)


def with_entry(text: str, wanted: Entry) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    places = [number for number, line in enumerate(lines) if (entry := _parse(line)) and entry.place == wanted.place]
    if places:
        lines[places[0]] = wanted.line()
    else:
        lines.append(wanted.line())
    return "\n".join(lines) + "\n"


def listing(host: Host, wanted: Entry) -> Change:
    return _change(host, f"list {wanted.place} in {PATH}", with_entry(read(host), wanted))


def unlisting(host: Host, what: str, unwanted: Callable[[Entry], bool]) -> Change:
    kept = (line for line in read(host).split("\n") if not ((entry := _parse(line)) and unwanted(entry)))
    return _change(host, f"take {what} out of {PATH}", "\n".join(kept))


def _change(host: Host, description: str, text: str) -> Change:
    def write() -> None:
        host.files.write(os.path.realpath(PATH), text)
        if host.systemd_running:
            host.run(["systemctl", "daemon-reload"])

    return edit.replacing(description, PATH, read(host), text, write)
