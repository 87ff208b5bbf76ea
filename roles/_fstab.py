"""Read and edit one entry of /etc/fstab, leaving every other byte as it is."""

import os
import re
from dataclasses import dataclass

PATH = "/etc/fstab"


@dataclass(frozen=True)
class Entry:
    source: str
    path: str
    type: str
    options: tuple[str, ...]

    def line(self) -> str:
        fields = self.source, self.path, self.type, ",".join(self.options) or "defaults"
        return " ".join(re.sub(r"[ \t\r\n\\]", lambda m: f"\\{ord(m[0]):03o}", field) for field in fields) + " 0 0"


def _parse(line: str) -> Entry | None:
    words = re.findall(r"[^ \t\r]+", line)
    if len(words) < 3 or words[0].startswith("#"):
        return None
    source, path, kind, options, *_ = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), w) for w in [*words, ""])
    return Entry(
        source, os.path.normpath(path), kind, tuple(o for o in options.split(",") if o not in ("", "defaults"))
    )


def find(text: str, path: str) -> Entry | None:
    return next((entry for entry in map(_parse, text.split("\n")) if entry and entry.path == path), None)


def with_entry(text: str, wanted: Entry) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    places = [number for number, line in enumerate(lines) if (entry := _parse(line)) and entry.path == wanted.path]
    if places:
        lines[places[0]] = wanted.line()
    else:
        lines.append(wanted.line())
    return "\n".join(lines) + "\n"
