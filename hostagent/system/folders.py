"""Open folders as root without being led astray by another user's symbolic link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostagent.base.errors import Failure

_ANYONE = -1
_SHARED = stat.S_IWGRP | stat.S_IWOTH


class _Trip(NamedTuple):
    whole: str
    create: bool
    links_left: int = 16
    # Who, other than root, can rename something on the way so far. 0 is nobody.
    mover: int = 0

    def through(self, folder: os.stat_result) -> "_Trip":
        shared = folder.st_mode & _SHARED and not folder.st_mode & stat.S_ISVTX
        mover = self.mover if self.mover > 0 else folder.st_uid or (_ANYONE if shared else self.mover)
        return self if mover == self.mover else self._replace(mover=mover)


@contextmanager
def opened_folder(path: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor to work through, so that a link planted later changes nothing. `create` makes folders, 0755."""
    folder = _walk(None, os.path.abspath(path), _Trip(path, create))
    try:
        yield folder
    finally:
        os.close(folder)


@contextmanager
def opened_parent(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and the name in it. Errors inside name the whole path, or another file's."""
    parent, name = os.path.split(os.path.abspath(path))
    try:
        with opened_folder(parent, create=create) as folder:
            yield folder, name or "."
    except OSError as error:
        named = str(error.filename)
        if not named.startswith("/") or named.startswith("/proc/") or path.startswith(named):
            error.filename, error.filename2 = path, None
        raise


def _walk(start: int | None, path: str, trip: _Trip) -> int:
    folder = os.open("/" if path.startswith("/") else ".", os.O_PATH, dir_fd=start)
    try:
        for name in filter(None, path.split("/")):
            trip = trip.through(os.fstat(folder))
            inner = _enter(folder, name, trip)
            os.close(folder)
            folder = inner
    except BaseException:
        os.close(folder)
        raise
    return folder


def _enter(folder: int, name: str, trip: _Trip) -> int:
    try:
        entry = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    except FileNotFoundError:
        if not trip.create:
            raise
        os.mkdir(name, 0o755, dir_fd=folder)
        return _enter(folder, name, trip._replace(create=False))
    found = os.fstat(entry)
    if stat.S_ISDIR(found.st_mode):
        return entry
    try:
        if not stat.S_ISLNK(found.st_mode) or not trip.links_left:
            code = errno.ENOTDIR if trip.links_left else errno.ELOOP
            raise OSError(code, os.strerror(code), trip.whole)
        target = os.readlink("", dir_fd=entry)
    finally:
        os.close(entry)
    # Root's own link counts as theirs too where another user could have moved it there.
    planter = (found.st_uid or trip.mover) if os.geteuid() == 0 else 0
    reached = _walk(folder, target, _Trip(trip.whole, trip.create and not planter, trip.links_left - 1))
    if planter and not _belongs_to(os.fstat(reached), planter):
        os.close(reached)
        who = "other users" if planter == _ANYONE else f"user {planter}"
        raise Failure(
            f"on the way to {trip.whole}, `{name}` is a link that {who} could have put there, "
            f"to {target}, which is not theirs.",
            "Remove the link, or write the real path.",
        )
    return reached


def _belongs_to(folder: os.stat_result, user: int) -> bool:
    return bool(folder.st_mode & _SHARED) if user == _ANYONE else folder.st_uid == user
