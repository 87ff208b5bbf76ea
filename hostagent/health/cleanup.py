"""What the `cleanup` steps allow the gate to delete, and when."""

import hashlib
import json
import logging
import os
import pwd
import re
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from hostagent.agent.engine.state import State
from hostagent.base.errors import Failure
from hostagent.base.paths import FULL_TIER, RUN, STATE
from hostagent.base.values import Size, readable_bytes
from hostagent.store.settings import FleetSettings
from hostagent.system import commands, processes, stored, units
from hostagent.system.folders import opened_folder
from hostagent.system.mounts import LOCAL_TYPES, mount_holding, read_mounts

from .room import FULL, Room
from .workers import Workers

log = logging.getLogger(__name__)
SCHEMA = 1
FOLDER = Path("/etc/hostagent/cleanup")
# Nothing in these may go, at any depth.
_SYSTEM = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run/systemd", "/sbin", "/sys", "/usr"),
    *(f"/var/lib/{name}" for name in ("containerd", "docker", "dpkg", "kubelet", "rpm", "systemd")),
    *map(str, (STATE, RUN, FULL_TIER)),
)
# What lies directly in these is other people's. So it is in every folder that holds one of those above.
_SHARED = "/home", "/root", "/media", "/mnt", "/srv", "/var/spool", "/var/mail", "/var/log", "/var/cache"
_OF_KEYS = ".ssh", ".gnupg"
_ALWAYS_KEPT = "lost+found", "systemd-private-*", *_OF_KEYS
_OWN_FILE_SYSTEMS = (*LOCAL_TYPES, "tmpfs", "overlay")


def check_path(path: str) -> None:
    """From its name alone, so that the user's machine can refuse it too."""
    folder = PurePosixPath("/", os.path.normpath(path).lstrip("/"))
    is_inside = any(map(folder.is_relative_to, _SYSTEM)) and not folder.is_relative_to("/dev/shm")
    is_around = any(PurePosixPath(each).is_relative_to(folder) for each in (*_SYSTEM, *_SHARED))
    is_personal = folder.parent == PurePosixPath("/home") or any(name in folder.parts for name in _OF_KEYS)
    if is_inside or is_around or is_personal:
        raise Failure(f"{path} holds what is no job's, so it is never cleaned.", "Name the folder that jobs work in.")


def check_place(path: str) -> None:
    """On the host."""
    check_path(path)
    if (real := os.path.realpath(path)) != path:
        raise Failure(f"{path} leads through a link to {real}, and cleaning follows none.", "Write the real path.")
    if (kind := mount_holding(path).type) not in _OWN_FILE_SYSTEMS:
        cause = f"{path} is on a file system of the type {kind}, where other hosts' jobs may be at work."
        raise Failure(cause, "Name a folder on this host's own disks, or a tmpfs.")
    for account in pwd.getpwall():
        if PurePosixPath(account.pw_dir).is_relative_to(path) and os.path.isdir(account.pw_dir):
            cause = f"{path} holds the home of {account.pw_name}, with its keys and settings."
            raise Failure(cause, "Name the folder in it that jobs work in.")


@dataclass(frozen=True)
class Rule:
    # On the file system that is watched.
    watched: str
    path: str | None
    keep: list[str]
    run: str | None
    min_free: str
    until_free: str

    @property
    def file(self) -> Path:
        """One for each folder, so that a changed step replaces its earlier self."""
        about = self.path or f"{self.watched} {self.run}"
        return FOLDER / f"{hashlib.sha256(about.encode()).hexdigest()[:16]}.json"

    def text(self) -> str:
        return json.dumps({"schema": SCHEMA, "rule": asdict(self)}, indent=1) + "\n"

    def check_size(self) -> None:
        """A `min_free` that can never be met would empty the folder at every check."""
        least = Size.parse(self.min_free)
        if os.path.exists(self.watched) and not least.percent and least.amount >= (size := Room.of(self.watched).size):
            cause = f"`min_free` is {self.min_free}, and the file system of {self.watched} has {readable_bytes(size)}."
            raise Failure(cause, 'Lower it, or give a share such as "15%".')

    def shortage(self) -> str:
        """Empty if there is none. A file system that is too full to work on is short, whatever `min_free` says."""
        if not os.path.exists(self.watched):
            return ""
        room = Room.of(self.watched)
        return room.lack(Size.parse(self.min_free)) or room.lack(FULL)

    def _has_enough(self) -> bool:
        return not (Room.of(self.watched).lack(Size.parse(self.until_free)) or self.shortage())

    def clean(self, seconds: float) -> None:
        self.check_size()
        try:
            if self.run:
                commands.run(self.run, timeout=seconds)
        finally:
            if self.path:
                self._delete_oldest(self.path)

    def _delete_oldest(self, path: str) -> None:
        check_place(path)
        with opened_folder(path) as descriptor:
            opened = f"/proc/self/fd/{descriptor}"
            if os.readlink(opened) != path:
                raise Failure(f"{path} was moved while it was being cleaned.")
            spared = _names_in(path, _paths_in_use() | _paths_of_workers())
            names = [name for name in os.listdir(opened) if name not in spared and not self._keeps(name)]
            for name in sorted(names, key=lambda name: _last_use(f"{opened}/{name}")):
                if self._has_enough():
                    return
                # Unlike shutil's, it goes to any depth. It follows no link.
                argv = ["rm", "-rf", "--one-file-system", "--", name]
                done = commands.run(argv, check=False, cwd=f"/proc/{os.getpid()}/fd/{descriptor}", timeout=7200)
                log.info("Deleted %a from %s. %s", name, path, done.tail(1))

    def _keeps(self, name: str) -> bool:
        return any(name == glob or fnmatchcase(name, glob) for glob in (*self.keep, *_ALWAYS_KEPT))


def _paths_in_use() -> set[str]:
    store = os.path.realpath(FleetSettings.installed().store or "/")
    return {*processes.paths_in_use(), *(mount.path for mount in read_mounts()), store}


def _paths_of_workers() -> set[str]:
    """What they need to start again. They are stopped meanwhile, so no process has it open."""
    paths = set()
    for unit in filter(None, (worker.unit for worker in Workers().all)):
        shown = units.show(unit, "ExecStart,WorkingDirectory,EnvironmentFiles")
        paths |= {*re.findall(r"/[^\s;]+", " ".join(shown.values())), shown["WorkingDirectory"]}
    of_buildbot = {f"{path}/{name}" for path in paths for name in ("buildbot.tac", "info")}
    return set(map(os.path.realpath, filter(os.path.exists, paths | of_buildbot)))


def _names_in(folder: str, paths: set[str]) -> set[str]:
    """The entries of the folder that hold any of these."""
    return {path[len(folder) + 1 :].partition("/")[0] for path in paths if path.startswith(f"{folder}/")}


def _last_use(path: str) -> float:
    """Of anything in it. A folder's own time of reading does not count, since this search sets it."""
    newest, left = 0.0, [path]
    while left:
        with suppress(OSError):
            found = os.lstat(inner := left.pop())
            newest = max(newest, found.st_mtime, found.st_atime if stat.S_ISREG(found.st_mode) else 0)
            if stat.S_ISDIR(found.st_mode):
                left += [f"{inner}/{name}" for name in os.listdir(inner)]
    return newest


def rules() -> list[Rule]:
    """A rule ends with its step: a file that no configuration claims any longer deletes nothing."""
    files = sorted(FOLDER.glob("*.json"))
    if not files or os.geteuid():
        return []
    claimed = {claim for own in State(STATE, read_only=True).claims().values() for claim in own}
    return [read(path) for path in files if str(path) in claimed]


def read(path: Path) -> Rule:
    try:
        return Rule(**(stored.load(path, SCHEMA) or {})["rule"])
    except (stored.Damaged, KeyError, TypeError):
        raise Failure(f"{path} is damaged.", "Run `hostagent provision`.") from None
