import hashlib
import json
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from hostagent import AbsolutePath, Bundled, Change, Failure, Host, Role

from ._support.files import edit
from ._support.files.links import is_behind_a_link
from ._support.files.packed_folder import FOLDER, Entry, link_mark, open_entry, pack, read_index
from ._support.files.unfinished import flush
from ._support.wording import some

_MOST_DIFFS = 20
# What each run's steps so far keep, by their folder and source.
_kept: WeakKeyDictionary[Host, dict[tuple[str, str], Collection[str]]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Tree(Role):
    """Copy what a folder of yours holds into `path`, beside what is there.

    Files keep their modes, less set-id bits and others' right to write. Links are copied as links. A file that is
    replaced is backed up, unless this step put it there. Folders that the step did not make keep their owner and mode.
    """

    path: AbsolutePath
    """The folder on the host, made if missing."""
    source: Annotated[str, Bundled(pack=pack)]
    """Your folder. Nothing in it is a template."""
    owner: str | None = None
    """A user's name or number."""
    group: str | None = None
    """A group's name or number."""
    delete: bool = False
    """Remove what an earlier run put there and `source` no longer has, unless it was edited since."""

    def changes(self, host: Host) -> Iterator[Change]:
        index, ids = read_index(self.source), (host.uid(self.owner), host.gid(self.group))
        key, looks = f"tree {self.path} from {os.path.basename(self.source)}", self._fingerprint(index, ids)
        _kept.setdefault(host, {})[self.path, self.source] = index
        if host.recall(key) == looks:
            return
        copy = _Copy(host, self, index)
        going = copy.stale() if self.delete else []
        if going:
            yield Change(f"remove {some(going)} from {self.path}", partial(copy.remove, going))
        differing, misowned = copy.differences(set(going))
        if differing:
            what = some([name for name in differing if index.get(name)]) or "an empty folder"
            yield Change(f"copy {what} to {self.path}", partial(copy.write, differing), copy.diff(differing))
        if misowned:
            what = some([name or "." for name in misowned])
            yield Change(f"set the owner and mode of {what} in {self.path}", partial(copy.set_attributes, misowned))
        if not (going or differing or misowned or copy.has_leftovers):
            host.remember(key, looks)

    def _fingerprint(self, index: Mapping[str, Entry], ids: object) -> str:
        """While this stays the same, no file is read. Any write, chmod or chown moves a file's ctime."""
        seen: list[object] = [ids, self.delete]
        for name, entry in {"": Entry(0, FOLDER), **index}.items():
            try:
                found = os.lstat(f"{self.path}/{name}")
            except OSError:
                seen.append(name)
                continue
            changed = (found.st_mode, found.st_uid, found.st_gid) if entry.mark == FOLDER else found.st_ctime_ns
            seen.append((name, entry.mode, entry.mark, found.st_ino, changed))
        return hashlib.sha256(json.dumps(seen).encode()).hexdigest()


class _Copy:
    """The host keeps a record of what each source put into the folder."""

    def __init__(self, host: Host, step: Tree, index: Mapping[str, Entry]) -> None:
        self._host, self._files, self._folder, self._packed = host, host.files, step.path, step.source
        self._index = {"": Entry(stat.S_IFDIR | 0o755, FOLDER), **index}
        self._uid, self._gid = host.uid(step.owner), host.gid(step.group)
        self._record = f"{host.state_folder}/trees/{hashlib.sha256(os.fsencode(step.path)).hexdigest()[:32]}.json"
        self._source = os.path.basename(step.source)
        self._ours, self._other_sources = self._load()
        self.has_leftovers = False

    def _load(self) -> tuple[dict[str, str], dict[str, Any]]:
        """A step that gets another source takes over its earlier one's marks."""
        try:
            sources = dict(json.loads(self._files.read_text(self._record) or "")["sources"])
            earlier = next((name for name in sources if sources[name]["step"] == self._host.step_id), "")
        except (ValueError, KeyError, TypeError):  # nothing is known, and so nothing is removed
            return {}, {}
        return dict(sources.pop(self._source if self._source in sources else earlier, {}).get("marks", {})), sources

    def _save(self) -> None:
        sources = self._other_sources | {self._source: {"step": self._host.step_id, "marks": self._ours}}
        self._files.write(self._record, json.dumps({"schema": 1, "sources": sources}), mode=0o600, backup=False)

    def _at(self, name: str) -> str:
        return os.path.join(self._folder, name) if name else self._folder

    def _mark(self, name: str, found: os.stat_result | None) -> str | None:
        if found is None or stat.S_ISDIR(found.st_mode):
            return found and FOLDER
        if stat.S_ISLNK(found.st_mode):
            return link_mark(os.readlink(self._at(name)))
        with self._files.open(self._at(name)) as file:
            return edit.checksum(file)

    def _live_mark(self, name: str) -> str | None:
        return self._mark(name, self._files.stat(self._at(name)))

    def stale(self) -> list[str]:
        """What a folder holds comes before it."""
        going: dict[str, None] = {}
        edited = []
        kept = _kept[self._host]
        others = [kept[path, source] for path, source in kept if path == self._folder and source != self._packed]
        for name, mark in sorted(self._ours.items(), reverse=True):
            wanted = self._index.get(name)
            if wanted and (wanted.mark == FOLDER) == (mark == FOLDER):
                continue
            if is_behind_a_link(self._folder, name) or not (live := self._live_mark(name)):
                continue
            if any(name in names for names in others):  # it has moved to an earlier step's source
                self.has_leftovers = True
                continue
            inside = os.listdir(self._at(name)) if live == FOLDER else []
            if live == mark and all(f"{name}/{each}" in going for each in inside):
                going[name] = None
            else:
                self.has_leftovers = True
                edited += [name] * (live != mark)
        if edited:
            self._host.note(f"`source` no longer has these, which were edited and so stay: {some(edited)}")
        return list(going)

    def differences(self, going: Collection[str]) -> tuple[list[str], list[str]]:
        """The names to write, and those that need only another owner or mode."""
        differing, misowned, absent = [], [], set()
        for name, entry in self._index.items():
            path, is_folder = self._at(name), entry.mark == FOLDER
            found = None if name in going or os.path.dirname(name) in absent else self._files.stat(path)
            # A link that was there first, such as /lib, stands for its folder. One in place of ours does not.
            is_ours = name and self._ours.get(name) == FOLDER
            if found and is_folder and stat.S_ISLNK(found.st_mode) and os.path.isdir(path) and not is_ours:
                found = self._files.stat_folder(path)
            if not found:
                absent.add(name)
                differing.append(name)
            elif is_folder != stat.S_ISDIR(found.st_mode):
                cause = f"{path} is in the way of the {'folder' if is_folder else 'file'} that `source` has there."
                raise Failure(cause, "Move it. If an earlier run put it there, `delete = true` does that.")
            elif self._mark(name, found) != entry.mark:
                differing.append(name)
            elif stat.S_ISREG(entry.mode) or (is_folder and self._ours.get(name) == FOLDER):
                is_owned = self._uid in (None, found.st_uid) and self._gid in (None, found.st_gid)
                if not is_owned or (not is_folder and found.st_mode != entry.mode):
                    misowned.append(name)
        return differing, misowned

    def diff(self, names: Collection[str]) -> str | None:
        diffs = []
        for name in [name for name in names if stat.S_ISREG(self._index[name].mode)][:_MOST_DIFFS]:
            found = self._files.stat(path := self._at(name))
            exists = bool(found and stat.S_ISREG(found.st_mode))
            diffs.append(edit.diff(self._host, path, open_entry(self._packed, self._index[name]), exists=exists))
        return "".join(diffs) or None

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            self._files.remove(self._at(name))
            del self._ours[name]
        self._save()

    def write(self, names: Collection[str]) -> None:
        earlier, self._ours = self._ours, self._ours | {name: self._index[name].mark for name in names}
        self._save()  # first, or what a killed run wrote would be nobody's
        for name in names:
            entry, path = self._index[name], self._at(name)
            mode = stat.S_IMODE(entry.mode)
            if entry.mark == FOLDER:
                self._files.make_folder(path, uid=self._uid, gid=self._gid, mode=mode)
            elif stat.S_ISLNK(entry.mode):
                self._files.link(path, entry.target)
            else:
                backup = self._live_mark(name) not in (None, earlier.get(name))
                with open_entry(self._packed, entry) as content:
                    self._files.write(
                        path, content, uid=self._uid, gid=self._gid, mode=mode, backup=backup, sync=backup
                    )
        flush(self._host, self._folder)

    def set_attributes(self, names: Collection[str]) -> None:
        for name in names:
            if (entry := self._index[name]).mark == FOLDER:
                self._files.make_folder(self._at(name), uid=self._uid, gid=self._gid)
            else:
                self._files.set_attributes(self._at(name), uid=self._uid, gid=self._gid, mode=stat.S_IMODE(entry.mode))
