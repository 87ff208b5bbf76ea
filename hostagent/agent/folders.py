"""Open folders as root without being led astray by another user's symbolic link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import Failure

_MOST_LINKS = 16


@contextmanager
def opened_folder(path: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor to work through, so that a link planted later changes nothing. `create` makes folders, 0755."""
    folder = _walk(None, os.path.abspath(path), path, create, _MOST_LINKS)
    try:
        yield folder
    finally:
        os.close(folder)


@contextmanager
def opened_parent(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and the name in it. Errors inside name the whole path."""
    parent, name = os.path.split(os.path.abspath(path))
    try:
        with opened_folder(parent, create=create) as folder:
            yield folder, name or "."
    except OSError as error:
        error.filename, error.filename2 = path, None
        raise


def _walk(start: int | None, path: str, whole: str, create: bool, links_left: int) -> int:
    folder = os.open("/" if path.startswith("/") else ".", os.O_PATH, dir_fd=start)
    try:
        for name in filter(None, path.split("/")):
            inner = _enter(folder, name, whole, create, links_left)
            os.close(folder)
            folder = inner
    except BaseException:
        os.close(folder)
        raise
    return folder


def _enter(folder: int, name: str, whole: str, create: bool, links_left: int) -> int:
    try:
        entry = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
        os.mkdir(name, 0o755, dir_fd=folder)
        return _enter(folder, name, whole, False, links_left)
    found = os.fstat(entry)
    if stat.S_ISDIR(found.st_mode):
        return entry
    try:
        if not stat.S_ISLNK(found.st_mode) or not links_left:
            code = errno.ENOTDIR if links_left else errno.ELOOP
            raise OSError(code, os.strerror(code), whole)
        target = os.readlink("", dir_fd=entry)
    finally:
        os.close(entry)
    trusted = os.geteuid() != 0 or found.st_uid == 0
    reached = _walk(folder, target, whole, create and trusted, links_left - 1)
    # Another user's link may lead only to that user's own folders.
    if not trusted and os.fstat(reached).st_uid != found.st_uid:
        os.close(reached)
        raise Failure(
            f"on the way to {whole}, `{name}` is user {found.st_uid}'s link to {target}, which is not theirs.",
            "Remove the link, or write the real path.",
        )
    return reached
