"""Read and change files. A replacement is atomic where it can be, and a path's last name is not followed as a link."""

import contextlib
import errno
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from hostagent.base.errors import Failure

from . import selinux
from .folders import opened_folder, opened_parent

_KEPT_COPIES = 10
_KEPT_BYTES = 64 << 20


class Files:
    """`host.files`. A `uid`, `gid` or `mode` of None is left as it is found."""

    def __init__(
        self,
        backups: Path | None = None,
        may_copy: Callable[[str], bool] = lambda _: True,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._backups = backups
        self._may_copy = may_copy
        self._tell = tell

    def stat(self, path: str) -> os.stat_result | None:
        """Like `os.lstat`, or None if nothing is there."""
        try:
            with opened_parent(path) as (folder, name):
                return _stat(folder, name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def stat_folder(self, path: str) -> os.stat_result | None:
        """The folder at `path`, or that a trusted link there leads to; None if nothing is there."""
        try:
            with opened_folder(path) as folder:
                return os.fstat(folder)
        except FileNotFoundError:
            return None

    def link_target(self, path: str) -> str | None:
        found = self.stat(path)
        return os.readlink(path) if found and stat.S_ISLNK(found.st_mode) else None

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading."""
        with opened_parent(path) as (folder, name):
            return _open_regular(folder, name, path)

    def read_text(self, path: str) -> str | None:
        """The file's text, or None if nothing is there. `write` gives back any bytes that were not UTF-8."""
        try:
            with self.open(path) as file:
                return file.read().decode(errors="surrogateescape")
        except FileNotFoundError:
            return None

    def write(
        self,
        path: str,
        content: str | BinaryIO,
        *,
        uid: int | None = None,
        gid: int | None = None,
        mode: int | None = None,
        validate: Callable[[str], object] | None = None,
        backup: bool = True,
        sync: bool = True,
    ) -> None:
        """Replace the file in one step, keeping a copy of the old one. `validate` gets the new file's path first."""
        source = io.BytesIO(content.encode(errors="surrogateescape")) if isinstance(content, str) else content
        with opened_parent(path, create=True) as (folder, name), _draft_name(folder, name) as draft:
            old = _stat(folder, name)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as new:
                shutil.copyfileobj(source, new)
                new.flush()
                if old and stat.S_ISREG(old.st_mode):
                    with _open_regular(folder, name, path) as previous:
                        _inherit(previous.fileno(), new.fileno())
                elif mode is None:
                    mode = 0o644
                _set_attributes(new.fileno(), uid, gid, mode)
                if sync:
                    os.fsync(new.fileno())
            if validate:
                validate(os.path.join(os.path.dirname(path), draft))
            self._put_in_place(folder, draft, name, path, backup, sync)
        if not old:
            selinux.label_new(path)

    def link(self, path: str, target: str) -> None:
        """Make `path` a symbolic link, in place of a file, a link or an empty folder."""
        with opened_parent(path, create=True) as (folder, name), _draft_name(folder, name) as draft:
            os.symlink(target, draft, dir_fd=folder)
            old = _stat(folder, name)
            if old and stat.S_ISDIR(old.st_mode):
                os.rmdir(name, dir_fd=folder)
            self._put_in_place(folder, draft, name, path)

    def make_folder(
        self, path: str, *, uid: int | None = None, gid: int | None = None, mode: int | None = None
    ) -> None:
        """Make the folder and its parents if they are missing, and set its attributes."""
        try:
            if (uid, gid, mode) != (None, None, None) and not self.stat(path):
                _make_whole_folder(path, uid, gid, mode)
            with opened_folder(path, create=True) as folder, _readable(folder) as readable:
                _set_attributes(readable, uid, gid, mode)
        except OSError as error:
            error.filename = path
            raise

    @contextlib.contextmanager
    def pinned(self, path: str) -> Iterator[str]:
        """A name for the folder that another program can be given, and that no link planted later can redirect."""
        with opened_folder(path, create=True) as folder:
            yield f"/proc/{os.getpid()}/fd/{folder}/."

    def set_attributes(
        self, path: str, *, uid: int | None = None, gid: int | None = None, mode: int | None = None
    ) -> None:
        """Change a regular file's owner, group or mode."""
        with self.open(path) as file:
            if os.fstat(file.fileno()).st_nlink > 1:  # its other names must not change hands with it
                self.write(path, file, uid=uid, gid=gid, mode=mode)
            else:
                _set_attributes(file.fileno(), uid, gid, mode)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Remove a file, a link or a folder. Keeps no copy."""
        found = self.stat(path)
        if found is None:
            return
        with opened_parent(path) as (folder, name):
            if not stat.S_ISDIR(found.st_mode):
                os.unlink(name, dir_fd=folder)
            elif recursive:
                shutil.rmtree(f"/proc/self/fd/{folder}/{name}")  # rmtree has no dir_fd before Python 3.11
            else:
                os.rmdir(name, dir_fd=folder)

    def _put_in_place(
        self, folder: int, draft: str, name: str, path: str, backup: bool = True, sync: bool = True
    ) -> None:
        if backup and self._backups and self._may_copy(path) and (old := _stat(folder, name)):
            copy = _next_copy(self._backups, path)
            if stat.S_ISLNK(old.st_mode):
                copy.symlink_to(os.readlink(name, dir_fd=folder))
            else:
                with _open_regular(folder, name, path) as previous:
                    Files().write(str(copy), previous, mode=0o600)
        try:
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            made = _stat(folder, draft)
            if error.errno != errno.EBUSY or not (made and stat.S_ISREG(made.st_mode)):
                raise
            _overwrite(folder, draft, name, made)
            self._tell(f"{path} is a mount point, so it was written in place and not in one step")
        if sync:
            with _readable(folder) as readable:
                os.fsync(readable)


def _overwrite(folder: int, draft: str, name: str, made: os.stat_result) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(descriptor, "wb") as live, _open_regular(folder, draft, draft) as new:
        _set_attributes(descriptor, made.st_uid, made.st_gid, stat.S_IMODE(made.st_mode))
        shutil.copyfileobj(new, live)
        live.truncate()
        os.fsync(descriptor)


def _make_whole_folder(path: str, uid: int | None, gid: int | None, mode: int | None) -> None:
    """Under another name first, so that a killed run leaves no home that belongs to root."""
    with opened_parent(path, create=True) as (folder, name), _draft_name(folder, name) as draft:
        os.mkdir(draft, 0o755, dir_fd=folder)
        with _readable(folder, draft) as made:
            _set_attributes(made, uid, gid, mode)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    selinux.label_new(path)


def _next_copy(backups: Path, path: str) -> Path:
    """backups/PATH/N, with N counting up. Numbers, unlike times, survive a clock that jumps."""
    backups.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = backups / path.lstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    numbers = sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    copies = [folder / str(number) for number in numbers if not _is_folder(folder / str(number))]
    kept_bytes = 0
    for age, copy in enumerate(reversed(copies[1:]), 1):  # the first copy is the host's original, and stays
        kept_bytes += copy.lstat().st_size
        if age > _KEPT_COPIES - 2 or kept_bytes > _KEPT_BYTES:
            copy.unlink()
    return folder / str(numbers[-1] + 1 if numbers else 1)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def _stat(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _open_regular(folder: int, name: str, path: str) -> BinaryIO:
    refusal = Failure(f"{path} is not a regular file.", "Move what is there out of the way, or choose another path.")
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        raise (refusal if error.errno in (errno.ELOOP, errno.ENXIO) else error) from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise refusal
    return open(descriptor, "rb")


@contextlib.contextmanager
def _readable(folder: int, name: str = ".") -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _draft_name(folder: int, name: str) -> Iterator[str]:
    """A name to prepare the new entry under. It is the same each time, so a killed run's draft does not pile up."""
    draft = f".hostagent-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}~"

    def discard() -> None:
        if left := _stat(folder, draft):
            (os.rmdir if stat.S_ISDIR(left.st_mode) else os.unlink)(draft, dir_fd=folder)

    discard()
    try:
        yield draft
    finally:
        discard()


def _inherit(old: int, new: int) -> None:
    found = os.fstat(old)
    _set_attributes(new, found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode))
    with contextlib.suppress(OSError):  # ACLs and security labels, where the file system has them
        for attribute in os.listxattr(old):
            os.setxattr(new, attribute, os.getxattr(old, attribute))


def _set_attributes(descriptor: int, uid: int | None, gid: int | None, mode: int | None) -> None:
    found = os.fstat(descriptor)
    if uid not in (None, found.st_uid) or gid not in (None, found.st_gid):
        os.fchown(descriptor, -1 if uid is None else uid, -1 if gid is None else gid)
    if mode is not None:
        os.fchmod(descriptor, mode)
