"""Bring every host's folders to the main host's."""

import itertools
import os
import shlex
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hostagent.agent.engine.events import Change, Event, Note, Progress
from hostagent.agent.engine.outcome import HostEnded, HostOutcome
from hostagent.base.errors import Failure
from hostagent.base.values import readable_bytes
from hostagent.controller.fleet.shell import Shell

from .rsync import Item, Rsync
from .settings import Pod
from .swarm import Swarm, Transfer
from .trees import Trees, admit, find_trees, try_venvs

# Below this, logging in from host to host costs more than it saves.
_SMALLEST_PIECE = 4 << 20
_MOST_PIECES = 16
# What a file costs to list and make, in bytes' worth of time.
_FILE_COST = 2048
_LISTED = 100
# A synced folder, and a name in it.
_File = tuple[str, bytes]
_SECONDS_BETWEEN_LINES = 60


@dataclass
class Difference:
    """What one host lacks."""

    files: int = 0
    size: int = 0
    deleted: int = 0
    other: int = 0
    folders: set[str] = field(default_factory=set)
    paths: list[str] = field(default_factory=list)
    new_bytes: Counter[str] = field(default_factory=Counter)

    def add(self, item: Item) -> None:
        self.folders.add(item.folder)
        if item.is_copied:
            self.files += 1
            self.size += item.size
            self.new_bytes[item.folder] += item.size * item.is_new
        elif item.is_deleted:
            self.deleted += 1
        else:
            self.other += 1
        if len(self.paths) < _LISTED:
            path = os.path.normpath(f"{item.folder}/{os.fsdecode(item.name)}")
            self.paths.append(f"{'delete' if item.is_deleted else 'copy' if item.is_copied else 'set'} {path}")

    @property
    def count(self) -> int:
        return self.files + self.deleted + self.other

    def __str__(self) -> str:
        parts = [
            (self.files, f"file{'s' * (self.files != 1)} ({readable_bytes(self.size)})"),
            (self.other, "folder, link or mode" if self.other == 1 else "folders, links or modes"),
            (self.deleted, "to delete"),
        ]
        return ", ".join(f"{count:,} {what}" for count, what in parts if count)


def trees_to_sync(pod: Pod) -> Trees:
    if not (pod.settings.sync or pod.settings.sync_if_present):
        raise Failure("no folder is named.", 'Give --folder, or write sync = ["code"] under [pod].')
    if not pod.settings.hosts:
        raise Failure("no host is named.", 'Give --hosts, or write hosts = ["node-2"] under [pod].')
    return find_trees(pod)


class Sync:
    def __init__(
        self, pod: Pod, trees: Trees, watcher: Callable[[str, Event], None], *, delete: bool, checksum: bool
    ) -> None:
        self._pod, self._trees, self._watcher = pod, trees, watcher
        self._rsync = Rsync(pod, checksum=checksum, delete=delete)
        self._shells = {shell.name: shell for shell in pod.everyone}
        self._bits = {shell.name: 1 << number for number, shell in enumerate(pod.others)}
        # For each file, its size and a bit for each host that lacks it: one entry however many hosts there are.
        self._wanted: dict[_File, tuple[int, int]] = {}
        self._counting = threading.Lock()
        self._differences = {shell.name: Difference() for shell in pod.others}
        self._received: dict[str, Counter[str]] = {shell.name: Counter() for shell in pod.others}
        self._notes: dict[str, list[str]] = {shell.name: [] for shell in pod.others}
        self._began = time.monotonic()
        self._told: dict[str, float] = {}

    def run(self, *, dry: bool, relay: bool) -> list[HostOutcome]:
        pod = self._pod
        pod.shells.every(self._examine, pod.others, "Nothing was copied.")
        behind = {it: folders for it in pod.others if (folders := self._differences[it.name].folders) and not dry}
        # A new folder stays private until the last pass gives it its mode.
        pod.shells.every(lambda it: it.must(f"mkdir -p -m 700 {shlex.join(behind[it])}"), list(behind))
        if relay and not dry and len(pod.others) > 1:
            self._spread()
        entries = pod.shells.each(lambda shell: self._finish(shell, dry), pod.others)
        return [entry for entry in entries if not isinstance(entry, Failure)]

    def _examine(self, shell: Shell) -> None:
        difference, bit = self._differences[shell.name], self._bits[shell.name]

        def hear(item: Item) -> None:
            difference.add(item)
            if item.is_copied:
                with self._counting:
                    file = item.folder, item.name
                    self._wanted[file] = item.size, self._wanted.get(file, (0, 0))[1] | bit

        self._watcher(shell.name, Progress("comparing"))
        room, closed = admit(shell, self._trees)
        self._rsync.compare(shell, self._trees.folders, hear)
        for folder in sorted(difference.folders & closed):
            raise Failure(f"{folder} differs, and cannot be written by this user.", "Ask its owner.")
        for mount, free in set(room.values()):
            needed = sum(difference.new_bytes[folder] for folder, (on, _) in room.items() if on == mount)
            if needed > free and needed - self._partly_there(shell) > free:
                cause = f"the new files need {readable_bytes(needed)}, and {mount} has {readable_bytes(free)} free."
                raise Failure(cause, "Free some space there.")

    def _partly_there(self, shell: Shell) -> int:
        """Files that an interrupted run began already have their room."""
        folders = shlex.join(f"{folder}/" for folder in self._trees.folders)
        return sum(map(int, shell.run(f"find {folders} -path '*/.hostagent-partial/*' -printf '%s '").text.split()))

    def _pieces(self) -> list[list[_File]]:
        """Runs of neighbouring files, of about one size."""
        total = sum(size + _FILE_COST for size, _ in self._wanted.values())
        count = min(total // _SMALLEST_PIECE, _MOST_PIECES)
        pieces: dict[int, list[_File]] = {}
        before = 0
        for name in sorted(self._wanted) if count else ():
            pieces.setdefault(before * count // total, []).append(name)
            before += self._wanted[name][0] + _FILE_COST
        return list(pieces.values())

    def _spread(self) -> None:
        pod, pieces = self._pod, self._pieces()
        if not pieces:
            return
        masks = [{self._wanted[name][1] for name in piece} for piece in pieces]
        lacking = {
            host: {number for number, kinds in enumerate(masks) if any(mask & bit for mask in kinds)}
            for host, bit in self._bits.items()
        }

        def carry(transfer: Transfer) -> None:
            sender, receiver = transfer.sender, transfer.receiver
            route, bit = (self._shells[sender], self._shells[receiver]), self._bits[receiver]
            files = [file for file in pieces[transfer.piece] if self._wanted[file][1] & bit]
            for folder, own in itertools.groupby(files, key=lambda file: file[0]):
                self._rsync.copy(route, folder, [name for _, name in own], self._meter(receiver, sender))
            self._received[receiver][sender] += sum(self._wanted[file][0] for file in files)

        swarm = Swarm(pod.main.name, lacking)
        swarm.run(carry, pod.shells.options.parallel)
        for (sender, receiver), reason in {pair[1]: (pair, it) for pair, it in swarm.broken.items()}.values():
            note = f"{sender} could not pass the data on ({reason}), so it came another way."
            self._notes[receiver].append(note)
            self._watcher(receiver, Note(note))

    def _meter(self, host: str, sender: str) -> Callable[[int], None]:
        def hear(under_way: int) -> None:
            whole = self._differences[host].size
            done = min(self._received[host].total() + under_way, whole)
            share = f"{readable_bytes(done)} of {readable_bytes(whole)}, {done / max(whole, 1):.0%}"
            self._watcher(host, Progress(f"{share}, from {sender}"))
            if time.monotonic() - self._told.setdefault(host, self._began) > _SECONDS_BETWEEN_LINES:
                self._told[host] = time.monotonic()  # a log has no live view
                self._watcher(host, Note(share))

        return hear

    def _finish(self, shell: Shell, dry: bool) -> HostOutcome:
        """The last pass is from the main host, which has the last word."""
        difference, received = self._differences[shell.name], self._received[shell.name]
        main, error = self._pod.main, None
        try:
            if difference.count and not dry:
                for folder in sorted(difference.folders):
                    self._rsync.copy((main, shell), folder, None, self._meter(shell.name, main.name))
                received[main.name] += max(0, difference.size - received.total())
            if difference.count:
                self._watcher(shell.name, Change(str(difference)))
            if not dry:
                try_venvs(shell, self._trees)
        except Failure as failure:
            error = str(failure)
        status = "failed" if error else "changed" if difference.count else "ok"
        answers: dict[str, Any] = {"files": difference.files, "bytes": difference.size, "deleted": difference.deleted}
        answers |= {"changes": difference.paths, "sources": dict(+received)}
        seconds = time.monotonic() - self._began
        outcome = HostOutcome(shell.name, status, seconds, error, answers, notes=self._notes[shell.name])
        self._watcher(shell.name, HostEnded(outcome))
        return outcome
