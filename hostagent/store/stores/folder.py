"""A folder that all hosts share.

A key's lock is a folder that holds the new content. One rename takes the lock, and a second puts the content in place
and so frees it. To break a lock is to delete that content, after which its owner can write nothing. So a lock may be
broken at any time, even that of a process which is only slow, and no clock or lock server has to be right.
"""

import errno
import hashlib
import os
import random
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient
from hostagent.system.stored import Damaged

from . import LARGEST, Store, Version

_DRAFTS = ".drafts"
_SECONDS_TO_BREAK_A_LOCK = 2
_SECONDS_TO_KEEP_A_DRAFT = 3600
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class Folder(Store):
    def read(self, key: str) -> Version | None:
        try:
            with self._parent_of(key) as (folder, name):
                return self._version(folder, name, key)
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes, tag: str | None) -> bool:
        def is_unchanged() -> bool:
            found = self._version(folder, name, key)
            return (found.tag if found else None) == tag

        with self._parent_of(key, create=True) as (folder, name):
            if not is_unchanged():
                return False
            with self._draft(data) as (drafts, draft):
                lock = f".{name}.lock"
                try:
                    held = _take_lock(drafts, draft, folder, lock)
                    with _closing(held):
                        if not is_unchanged():
                            os.unlink(draft, dir_fd=held)
                            return False
                        os.rename(draft, name, src_dir_fd=held, dst_dir_fd=folder)
                except FileNotFoundError:
                    raise Transient(f"the lock of {self.place(key)} was broken.", "The folder is too slow.") from None
            os.fsync(folder)
            with suppress(OSError):  # the next writer has it already
                os.rmdir(lock, dir_fd=folder)
        return True

    def put(self, key: str, data: bytes) -> None:
        with self._parent_of(key, create=True) as (folder, name), self._draft(data) as (drafts, draft):
            os.rename(f"{draft}/{draft}", name, src_dir_fd=drafts, dst_dir_fd=folder)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._parent_of(key) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def written(self, prefix: str) -> dict[str, float]:
        times = {}
        with suppress(FileNotFoundError), self._parent_of(prefix) as (top, _):
            for inner, folders, names, folder in os.fwalk(dir_fd=top):
                folders[:] = [name for name in folders if not name.startswith(".")]
                for name in names:
                    key = os.path.normpath(os.path.join(os.path.dirname(prefix), inner, name))
                    if key.startswith(prefix) and not name.startswith("."):
                        with suppress(FileNotFoundError):
                            times[key] = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mtime
        return times

    def now(self) -> float:
        try:
            with self._parent_of(f"{_DRAFTS}/") as (drafts, _):
                os.utime(drafts)  # a file server uses its own time for this
                return os.fstat(drafts).st_mtime
        except OSError:  # the store is still empty, or this user may only read it
            return time.time()

    @contextmanager
    def _parent_of(self, key: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """It follows no link below the store's own folder, since any host could have planted one."""
        *names, last = key.split("/")
        with ExitStack() as opened:
            try:
                folder = opened.enter_context(_closing(os.open(self.address, _FOLDER)))
            except FileNotFoundError:  # to make it would give this host a store of its own
                raise Failure(f"there is no folder {self.address}.", "Mount the share, or make it there.") from None
            try:
                for name in names:
                    if create:
                        _make_folder(folder, name)
                    folder = opened.enter_context(_closing(os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)))
                yield folder, last
            except OSError as error:
                if error.errno == errno.ESTALE:
                    raise Transient(f"{self.place(key)} is a stale handle.", "Mount the share again.") from None
                error.filename = key
                raise

    def _version(self, folder: int, name: str, key: str) -> Version | None:
        damaged = Damaged(f"{self.place(key)} is not a regular file.", "Delete it.")
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise (damaged if error.errno in (errno.ELOOP, errno.ENXIO) else error) from None
        with _closing(descriptor):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise damaged
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(LARGEST + 1)
        return Version(data, hashlib.sha256(data).hexdigest())

    @contextmanager
    def _draft(self, data: bytes) -> Iterator[tuple[int, str]]:
        """A new folder among the drafts, and in it a file of the same name."""
        name = os.urandom(16).hex()
        with self._parent_of(f"{_DRAFTS}/", create=True) as (drafts, _):
            try:
                _make_folder(drafts, name)
                with _closing(os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=drafts)) as folder:
                    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                        file.write(data)
                        file.flush()
                        os.fchmod(file.fileno(), os.fstat(folder).st_mode & 0o666)
                        os.fsync(file.fileno())
                    _discard_drafts(drafts, before=os.fstat(folder).st_mtime - _SECONDS_TO_KEEP_A_DRAFT)
                yield drafts, name
            finally:
                _discard(drafts, name)


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _make_folder(parent: int, name: str) -> None:
    """Whoever may write to its parent may write to it, whatever this process's umask."""
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
        with _closing(os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)) as made:
            os.fchmod(made, os.fstat(parent).st_mode & 0o2777)


def _take_lock(drafts: int, draft: str, folder: int, lock: str) -> int:
    """A folder can be renamed only to a name that is free, or to that of an empty folder."""
    owners, seen_first = list[str](), time.monotonic()
    while True:
        try:
            os.rename(draft, lock, src_dir_fd=drafts, dst_dir_fd=folder)
            return os.open(lock, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        with suppress(FileNotFoundError), _closing(os.open(lock, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)) as held:
            if (present := os.listdir(held)) != owners:
                owners, seen_first = present, time.monotonic()
            elif time.monotonic() - seen_first > _SECONDS_TO_BREAK_A_LOCK:
                for owner in owners:
                    os.unlink(owner, dir_fd=held)
        time.sleep(random.uniform(0.01, 0.1))


def _discard_drafts(drafts: int, before: float) -> None:
    """Those that killed processes left."""
    for name in os.listdir(drafts):
        with suppress(FileNotFoundError):
            if os.stat(name, dir_fd=drafts, follow_symlinks=False).st_mtime < before:
                _discard(drafts, name)


def _discard(drafts: int, name: str) -> None:
    with suppress(OSError):
        with _closing(os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=drafts)) as draft, suppress(FileNotFoundError):
            os.unlink(name, dir_fd=draft)
        os.rmdir(name, dir_fd=drafts)
