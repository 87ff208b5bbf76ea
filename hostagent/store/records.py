"""What each host keeps of itself in the store, and for how long. Times are in seconds."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote, unquote

from .stores import Store

SCHEMA = 1
# A host writes its record at least this often.
HEARTBEAT = 300
# After this it is silent, and no longer counts as one of the hosts.
SILENT = 3 * HEARTBEAT
# After this it is taken to be gone, and its drain no longer counts either.
GONE = 3600
_DAY = 86400
_LONGEST_KEY = 255
_SECONDS_TO_TIDY = 3


def file_name(text: str) -> str:
    """One visible name in one folder, whatever the text."""
    name = quote(text, safe="@", errors="replace")
    return f"%2E{name[1:]}" if name.startswith(".") else name


@dataclass(frozen=True)
class Shelf:
    """Documents of one kind. Their suffix tells them from anything else that the user keeps in the store."""

    prefix: str
    suffix: str
    # How long one stays after its last write.
    kept: int

    def key(self, name: str) -> str:
        return f"{self.prefix}{file_name(name)}{self.suffix}"

    def written(self, store: Store) -> dict[str, float]:
        """By name."""
        times = {}
        for key, when in store.written(self.prefix).items():
            name = unquote(key.removeprefix(self.prefix).removesuffix(self.suffix))
            if name and name.isprintable() and self.key(name) == key and len(key) <= _LONGEST_KEY:
                times[name] = when
        return times


HOSTS = Shelf("hosts/", ".host.json", 3 * _DAY)
RESULTS = Shelf("results/", ".results.json", 30 * _DAY)
TOLD = Shelf("told/", ".told.json", _DAY)


def forget_the_old(store: Store, spared: Collection[str]) -> None:
    """As many as there is time for. The next call goes on."""
    for shelf in HOSTS, RESULTS, TOLD:
        deadline = time.monotonic() + _SECONDS_TO_TIDY
        times, now = shelf.written(store), store.now()
        for name, when in times.items():
            if now - when > shelf.kept and name not in spared and time.monotonic() < deadline:
                store.delete(shelf.key(name))
