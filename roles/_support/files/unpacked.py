"""What each archive put into a folder, which several may share."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hostagent import Host

from .links import is_behind_a_link

# How many of an archive's paths are looked for on each run.
_SAMPLED = 200
_MOST_ARCHIVES = 50
_IN_ANY_ARCHIVE = re.compile("licen[cs]e|readme|notice|copying|change|authors|version", re.IGNORECASE)
# For each path, its size and time when it was unpacked.
_Manifest = dict[str, list[int] | None]


@dataclass(frozen=True)
class Unpacked:
    host: Host
    folder: str
    source: str
    url: str
    how: list[Any]

    def is_there(self) -> bool:
        """Only a missing file counts, so a build may edit them."""
        records = self._records()
        record = records.get(self.source)
        if not record or record["how"] != self.how:
            return False
        self.host.remember(self._key, records | {self.source: record | self._origin()})  # the step may have moved
        return all(os.path.lexists(f"{self.folder}/{name}") for name in record["names"])

    def record(self, names: Sequence[str]) -> None:
        written, records = set(names), self._records()
        manifests = {source: self._manifest(source) for source in records}
        replaced = [source for source in records if self._replaces(source, records[source], manifests[source], written)]
        wanted = written.union(*(manifests[s] or records[s]["names"] for s in records if s not in replaced))
        for source in replaced:
            self._remove({name: mark for name, mark in manifests[source].items() if name not in wanted})
        # Another step's archive that this one has mostly overwritten must be unpacked again.
        kept = {
            source: record
            for source, record in list(records.items())[-_MOST_ARCHIVES:]
            if source not in replaced and 2 * len(written.intersection(record["names"])) <= len(record["names"])
        }
        for source in records.keys() - kept.keys():
            self.host.files.remove(self._manifest_path(source))
        manifest = {"schema": 1, "files": {name: self._mark(name) for name in names}}
        self.host.files.write(self._manifest_path(self.source), json.dumps(manifest), mode=0o600, backup=False)
        sample = names[:: len(names) // _SAMPLED + 1]
        self.host.remember(self._key, kept | {self.source: {"how": self.how, "names": sample, **self._origin()}})

    def _replaces(self, source: str, record: Mapping[str, Any], manifest: _Manifest, written: set[str]) -> bool:
        """A step's id alone is not enough: another configuration may have one like it, for another program."""
        origin = self._origin()
        shared = (name for name in written.intersection(manifest) if not _IN_ANY_ARCHIVE.match(os.path.basename(name)))
        related = record.get("family") == origin["family"] or any(shared)
        return source == self.source or (record.get("step") == origin["step"] and related)

    def _origin(self) -> dict[str, str | None]:
        unversioned = re.sub(r"[0-9a-f]{7,}|[0-9][0-9.]*", "", self.url.partition("?")[0])
        step = f"{os.path.basename(self.host.step_place)}: {self.host.step_id}"
        return {"step": step, "family": hashlib.sha256(unversioned.encode()).hexdigest()[:16]}

    def _remove(self, stale: _Manifest) -> None:
        stale = {name: mark for name, mark in stale.items() if not is_behind_a_link(self.folder, name)}
        marks = {name: self._mark(name) for name in stale}
        unedited = [name for name in stale if marks[name] and marks[name] == stale[name]]
        for name in unedited:
            self.host.files.remove(f"{self.folder}/{name}")
        parents = {name[: slash.start()] for name in unedited for slash in re.finditer("/", name)}
        for parent in sorted(parents, reverse=True):
            with contextlib.suppress(OSError):  # it is not empty
                if not self.host.files.link_target(f"{self.folder}/{parent}"):
                    self.host.files.remove(f"{self.folder}/{parent}")
        if unedited:
            self.host.note(f"removed {len(unedited)} of the earlier archive's files, such as {unedited[0]}")
        if edited := [name for name in stale if marks[name] not in (None, stale[name])]:
            self.host.note(f"the new archive lacks these, which were edited and so stay: {', '.join(edited[:10])}")

    def _mark(self, name: str) -> list[int] | None:
        found = self.host.files.stat(f"{self.folder}/{name}")
        return [found.st_size, found.st_mtime_ns] if found else None

    @property
    def _key(self) -> str:
        return f"unpacked in {self.folder}"

    def _records(self) -> dict[str, Any]:
        return dict(self.host.recall(self._key) or {})

    def _manifest_path(self, source: str) -> str:
        name = hashlib.sha256(os.fsencode(self.folder + source)).hexdigest()[:32]
        return str(self.host.state_folder / "unpacked" / f"{name}.json")

    def _manifest(self, source: str) -> _Manifest:
        """Empty where it is not known, and nothing is then removed."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return dict(json.loads(self.host.files.read_text(self._manifest_path(source)) or "")["files"])
        return {}
