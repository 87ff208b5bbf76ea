"""What a unit's [Install] section asks of `systemctl enable`. It is read from the disk, so no systemd need run."""

import glob
import os
import re
from pathlib import Path

_LINKS = "/etc/systemd/system"
_FOLDERS = _LINKS, *(f"{top}/systemd/system" for top in ("/run", "/usr/local/lib", "/usr/lib", "/lib"))
_LINK_FOLDERS = {"WantedBy": "wants", "RequiredBy": "requires"}


class InstallSection:
    def __init__(self, unit: str) -> None:
        self._unit = unit if re.search(r"\.[a-z]+$", unit) else f"{unit}.service"
        self._settings: dict[str, list[str]] = {}
        # Of the unit's file and its drop-ins, less the comments.
        self.text = ""
        names = list(dict.fromkeys([self._unit, re.sub(r"@.*\.", "@.", self._unit)]))
        places = [Path(folder, name) for name in names for folder in _FOLDERS]
        drop_ins = {path.name: path for place in reversed(places) for path in Path(f"{place}.d").glob("*.conf")}
        self._file = next(filter(os.path.exists, places), places[0])
        for path in filter(Path.is_file, [self._file, *(drop_ins[name] for name in sorted(drop_ins))]):
            text = re.sub(r"(?m)^\s*[#;].*\n?", "", path.read_text(errors="replace")).replace("\\\n", " ")
            self.text += text
            for section in re.findall(r"(?ms)^\s*\[Install\](.*?)(?=^\s*\[|\Z)", text):
                for key, value in re.findall(r"(?m)^\s*(\w+)[ \t]*=(.*)", section):
                    words = [word.strip("\"'") for word in value.split()]
                    self._settings[key] = [*self._settings.get(key, ()), *words] if words else []

    @property
    def also(self) -> list[str]:
        return [unit for unit in self._settings.get("Also", ()) if "%" not in unit]

    def links(self) -> list[str] | None:
        """None where systemd's specifiers or templates decide."""
        links = [
            f"{_LINKS}/{target}.{ending}/{self._unit}"
            for key, ending in _LINK_FOLDERS.items()
            for target in self._settings.get(key, ())
        ]
        aliases = [f"{_LINKS}/{name}" for name in self._settings.get("Alias", ()) if name != self._unit]
        links += [] if "@" in self._unit else aliases
        return None if "@." in self._unit or "%" in "".join(links) else sorted(set(links))

    def is_followed(self) -> bool:
        """Whether every link is there, and leads to the unit's own file. An empty one is a mask."""
        ends = {os.path.islink(link) and os.path.realpath(link) for link in self.links() or ()}
        return ends == {os.path.realpath(self._file)} and self._file.exists() and self._file.stat().st_size > 0

    def links_that_start_it(self) -> list[str]:
        patterns = (f"{_LINKS}/*.{ending}/{glob.escape(self._unit)}" for ending in _LINK_FOLDERS.values())
        return [link for pattern in patterns for link in glob.glob(pattern)]
