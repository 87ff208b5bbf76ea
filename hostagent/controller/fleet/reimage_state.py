"""How far each host of an unfinished `reimage` has got, kept on this machine."""

import fcntl
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.word import Word
from hostagent.system import stored

from .machines import state_folder

SCHEMA = 1


class Stage(Word):
    WAITING = "waiting"
    WIPING = "wiping"  # it is drained, and the command was started
    WIPED = "wiped"  # the command has succeeded
    ARRIVED = "arrived"  # a new machine has answered, and its key is known
    DONE = "done"


@dataclass(frozen=True)
class Machine:
    id: str
    boot_id: str
    # A file that only this machine has, or None if it could not be written.
    mark: str | None = None


@dataclass(frozen=True)
class Entry:
    # The same for hosts that were asked for together. They are forgotten together, when all are done.
    run: str
    # A digest, since the command may hold a password.
    command: str
    stage: Stage = Stage.WAITING
    # Empty until the host has been taken out of service.
    since: str = ""
    old: Machine | None = None
    # The command's, which outlives a hostagent that is killed.
    process: list[int | str] = field(default_factory=list)

    @staticmethod
    def from_json(written: dict[str, Any]) -> "Entry":
        old = Machine(**written["old"]) if written["old"] else None
        return replace(Entry(**written), stage=Stage(written["stage"]), old=old)


def read_entries(path: Path) -> dict[str, Entry]:
    fix = "It says which hosts are re-imaged already. Remove it, and leave those out of --hosts."
    try:
        hosts = (stored.load(path, SCHEMA) or {"hosts": {}})["hosts"]
        return {name: Entry.from_json(written) for name, written in hosts.items()}
    except (stored.Damaged, AttributeError, KeyError, TypeError, ValueError):
        raise Failure(f"{path} is damaged.", fix) from None


class ReimageState:
    """One file for each configuration."""

    def __init__(self, config: Path, command: str) -> None:
        self.command, self.digest = command, _digest(command)
        self.path = state_folder() / f"reimage-{_digest(str(config.resolve()))}.json"
        self._entries: dict[str, Entry] = {}
        self._saving = threading.Lock()

    def __getitem__(self, host: str) -> Entry:
        return self._entries[host]

    def read(self, hosts: Sequence[str], *, afresh: bool) -> None:
        """A host that is being wiped is first seen through. Only `afresh` has a finished one wiped again."""
        self._entries = read_entries(self.path)
        fresh = Entry(os.urandom(8).hex(), self.digest)
        joined = {self._entries[host].run for host in hosts if host in self._entries}
        for host, entry in self._entries.items():
            if entry.run in joined:
                self._entries[host] = replace(entry, run=fresh.run)
        for host in hosts:
            entry = self._entries.setdefault(host, fresh)
            if entry.stage in (Stage.WIPING, Stage.WIPED):
                self._entries[host] = replace(entry, command="") if afresh else entry
            elif entry.stage == Stage.DONE and entry.command != fresh.command and not afresh:
                cause = f"an unfinished run has re-imaged {host} with another command."
                raise Failure(cause, "Leave the finished hosts out of --hosts, or add --again to wipe them anew.")
            elif afresh or entry.command != fresh.command:
                self._entries[host] = replace(fresh, since="" if entry.stage == Stage.DONE else entry.since)

    @contextmanager
    def kept(self, hosts: Sequence[str], *, afresh: bool) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failure("another `reimage` with this configuration is running.", "Wait for it.") from None
            self.read(hosts, afresh=afresh)
            self._save()
            yield
            with self._saving:
                unfinished = {entry.run for entry in self._entries.values() if entry.stage != Stage.DONE}
                self._entries = {host: entry for host, entry in self._entries.items() if entry.run in unfinished}
                self._save()

    def advance(self, host: str, stage: Stage, **known: Any) -> None:
        with self._saving:
            self._entries[host] = replace(self._entries[host], stage=stage, since=stored.now(), **known)
            self._save()

    def _save(self) -> None:
        hosts = {host: asdict(entry) for host, entry in self._entries.items()}
        stored.save(self.path, {"schema": SCHEMA, "hosts": hosts}, 0o600, indent=None)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
