"""The folder that `collect` fills: a folder for each host, with its result files as they are on the host."""

import json
from collections import Counter
from pathlib import Path

from hostagent.agent.engine.events import Event, ResultFile
from hostagent.agent.engine.outcome import HostEnded
from hostagent.agent.jobs import Collect
from hostagent.agent.jobs.collect import LARGEST, fingerprint
from hostagent.base.errors import Failure
from hostagent.bench import standing
from hostagent.health.gate import status
from hostagent.store.records import file_name
from hostagent.system import stored
from hostagent.system.files import Files

# A host keeps 1,000 results of a few KiB.
_MOST_FILES, _MOST_BYTES = 10_000, 256 << 20


def _started(content: bytes) -> object:
    try:
        return json.loads(content)["started"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


class Collection:
    def __init__(self, folder: Path, marker: str) -> None:
        """A file named `marker` says that its folder is named after a host."""
        if folder.exists() and not folder.is_dir():
            raise Failure(f"--out {folder} is a file.", "Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._marker = marker
        self._began = stored.now()
        self._bytes: Counter[str] = Counter()
        self.fetched: Counter[str] = Counter()

    def folder_of(self, host: str) -> Path:
        return self._folder / file_name(host)

    def job_for(self, host: str) -> Collect:
        paths = filter(Path.is_file, self.folder_of(host).glob("[!.]*.json"))
        return Collect([fingerprint(path.read_bytes()) for path in paths])

    def hear(self, host: str, event: Event) -> None:
        if isinstance(event, HostEnded):
            self._mark_asked(host)
            event.outcome.answers |= {"fetched": self.fetched[host], "folder": str(self.folder_of(host))}
        elif isinstance(event, ResultFile):
            if not event.name.endswith(".json") or len(event.text) > LARGEST:
                raise Failure("the host sent something that is not a result file.", "Check the host.")
            self._store(host, event.name, event.text)

    def _store(self, host: str, name: str, text: str) -> None:
        self._bytes[host] += len(text)
        if self.fetched[host] >= _MOST_FILES or self._bytes[host] > _MOST_BYTES:
            most = f"{_MOST_FILES:,} files or {_MOST_BYTES >> 20} MiB"
            raise Failure(f"the host has more than {most} of new results.", "Run again to fetch more.")
        if name == status.FILE and not (self.folder_of(host) / name).exists():
            said = json.loads(text)
            if not (said["health"] or said.get("workers")):
                return
        if name in (standing.FILE, status.FILE):
            Files().write(str(self.folder_of(host) / name), text)
            self._mark_asked(host)
            return
        content = text.encode()
        path = self.folder_of(host) / f"{file_name(name[:-5])[:200] or 'result'}.json"
        # A damaged copy is replaced, and so is an earlier state of the same sweep. Another run of that name stays.
        if path.exists() and _started(path.read_bytes()) not in (None, _started(content)):
            path = path.with_stem(f"{path.stem}-{fingerprint(content)}")
        Files().write(str(path), text)
        if not self.fetched[host]:
            self._mark_asked(host)
        self.fetched[host] += 1

    def _mark_asked(self, host: str) -> None:
        """Whether or not it answered: `report` counts a host's silence up to this time."""
        if self.folder_of(host).is_dir():
            stored.save(self.folder_of(host) / self._marker, {"schema": 1, "asked": self._began}, 0o644)
