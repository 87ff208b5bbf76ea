"""Take back what a bundle did that the last good one knows nothing of, and name what cannot be taken back."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hostagent.agent.engine import events
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.ledger import CONFIGURATION, Leftover, as_written, mark_of
from hostagent.agent.engine.run import Run
from hostagent.agent.engine.step_ids import Step, role_steps, written_id
from hostagent.agent.engine.walk import Engine
from hostagent.base.errors import Failure, headline
from hostagent.base.paths import STATE
from hostagent.base.store import SIGNING
from hostagent.system.files import Files
from hostagent.system.mounts import read_mounts

from . import outcome
from .applying import show

_FILE_ROLES = "file", "line", "symlink"
# The last good bundle's own steps, or the removal of what was added, take back whatever these change.
_ROLES_THAT_GO_BACK = (*_FILE_ROLES, "bootstrap", "code", "health", "mount", "service", "timer", "tmpfs", "worker")
# Mounts leave fstab as they are pruned, and signers never go without a signed word.
_NEVER_PUT_BACK = "/etc/fstab", SIGNING
_MOST_NAMED = 10


@dataclass
class Written:
    # As `mark_of` gives them.
    before: str | None
    after: str | None = None
    # The uid, gid and mode that it had.
    attributes: list[int] = field(default_factory=list)
    # Whether the last good bundle keeps its content. That is left to it, so that its watchers run.
    is_kept: bool = False


@dataclass
class Changes:
    """What the runs of a trial have done."""

    mounted_before: list[str] = field(default_factory=lambda: [mount.path for mount in read_mounts()])
    files: dict[str, Written] = field(default_factory=dict)
    lasting: list[str] = field(default_factory=list)


class Recorder(events.Onlooker):
    """It saves before each write, since the run may be killed."""

    def __init__(self, changes: Changes, last_good: HostConfig, save: Callable[[], None]) -> None:
        self._changes, self._save = changes, save
        self._good_steps = set(map(as_written, role_steps(last_good.steps)))
        self._good_ids = set(map(written_id, role_steps(last_good.steps)))
        # Of the steps under way, outermost first.
        self._roles: list[str] = []
        self._being_written: list[str] = []
        self._is_about_to_change = False

    def before_change(self) -> None:
        self._is_about_to_change = True

    def before_write(self, step: Step, path: str) -> None:
        is_plain_file = bool(self._roles) and self._roles[-1] in _FILE_ROLES
        if path not in self._changes.files and not path.startswith(_NEVER_PUT_BACK):
            found = Files().stat(path)
            if not found and (is_plain_file or path.startswith(CONFIGURATION)):
                self._changes.files[path] = Written(None)
                self._save()
            elif found and is_plain_file:
                is_kept = as_written(step) in self._good_steps
                self._changes.files[path] = Written(mark_of(path), attributes=_attributes(found), is_kept=is_kept)
                self._save()
        if path in self._changes.files:
            self._being_written.append(path)

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.StepStarted():
                self._roles.append(event.role)
            case events.StepEnded():
                self._roles.pop()
            case events.Progress() if self._is_about_to_change:  # a change that fails may be half made
                self._is_about_to_change = False
                self._note_if_lasting(event)
            case events.Change():
                for path in self._being_written:
                    self._changes.files[path].after = mark_of(path)
                self._being_written.clear()
                self._save()

    def _note_if_lasting(self, change: events.Progress) -> None:
        is_new_service = self._roles == ["service"] and change.step not in self._good_ids
        if is_new_service or self._roles[-1] not in _ROLES_THAT_GO_BACK:
            self._changes.lasting = list(dict.fromkeys([*self._changes.lasting, change.text]))[:_MOST_NAMED]
            self._save()


def undo(changes: Changes, config: HostConfig, bundle: Path) -> list[str]:
    """With the run's lock held. It can be done twice. Gives what stays as the bundle left it."""

    def was_added(leftover: Leftover) -> bool:
        if leftover.is_mount:
            return leftover.path not in changes.mounted_before
        return leftover.path in changes.files and changes.files[leftover.path].before is None

    run = Run(config, bundle, STATE, events.Events(show), applying=True, unattended=True)
    pruned = Engine(run).prune_only(was_added)
    files = {path: written for path, written in changes.files.items() if not written.is_kept}
    for path, written in files.items():
        is_for_pruning = written.before is None and path.startswith(CONFIGURATION)
        if not is_for_pruning and written.before != written.after == mark_of(path):  # or someone else has changed it
            with suppress(Failure, OSError):
                _put_back(path, written)
    put_attributes_back(changes)
    staying = [path for path, written in files.items() if mark_of(path) != written.before]
    errors = [headline(pruned.error)] if pruned.error else []
    return [*changes.lasting, *errors, *staying][:_MOST_NAMED]


def put_attributes_back(changes: Changes) -> None:
    """Only with the content that they were meant for, since the bundle may have put a secret there."""
    for path, written in changes.files.items():
        with suppress(Failure, OSError):
            found = Files().stat(path)
            is_as_before = found and stat.S_ISREG(found.st_mode) and mark_of(path) == written.before
            if found and is_as_before and _attributes(found) != written.attributes:
                uid, gid, mode = written.attributes
                Files().set_attributes(path, uid=uid, gid=gid, mode=mode)
                outcome.say(f"changed  put the owner and mode of {path} back")


def _attributes(found: os.stat_result) -> list[int]:
    return [found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)]


def _put_back(path: str, written: Written) -> None:
    """From its backup. A file that holds a secret has none."""
    if written.before is None:
        Files().remove(path)
        outcome.say(f"changed  remove {path}")
        return
    for backup in map(str, (STATE / "backups" / path.lstrip("/")).iterdir()):
        if mark_of(backup) != written.before:
            continue
        if os.path.islink(backup):
            Files().link(path, os.readlink(backup))
        else:
            uid, gid, mode = written.attributes
            with open(backup, "rb") as content:
                Files().write(path, content, uid=uid, gid=gid, mode=mode)
        outcome.say(f"changed  put {path} back")
        return
