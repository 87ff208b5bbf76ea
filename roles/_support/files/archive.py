"""Unpack tar and zip files without leaving their folder. Nothing there changes until all has been read."""

import errno
import lzma
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from hostagent import Failure, Host

from .unfinished import flush

_DRAFT = ".hostagent-unpacking~"
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
)
_MISFITS = (errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EPERM, errno.ENAMETOOLONG)
_HARD_LINK = -1
_MADE_ON_UNIX, _NAME_IS_UTF8 = 3, 0x800


@dataclass(frozen=True)
class _Member:
    name: str
    kind: int
    mode: int
    modified: float
    target: str
    open: Callable[[], IO[bytes] | None]


class _CheckedHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_CheckedHeader":
        """tarfile takes a missing, cut or damaged header for the archive's end. Only a block of zeros is that."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(error) from None


def unpack(host: Host, archive: IO[bytes], folder: str, strip: int, owner: tuple[int, int] | None) -> list[str]:
    """The files and links that it made, relative to `folder`."""
    existed = host.files.stat_folder(folder)
    uid, gid = owner if owner and not existed else (None, None)
    host.files.make_folder(folder, uid=uid, gid=gid)
    # All work goes through descriptors, so the folder's owner gains nothing by swapping in a link.
    with _opened(folder) as top:
        found = host.files.stat_folder(folder)
        if not found or not os.path.samestat(found, os.stat(top)):
            raise Failure(f"{folder} was moved while it was being filled.", "Run again.")
        host.files.remove(f"{folder}/{_DRAFT}", recursive=True)
        os.mkdir(f"{top}/{_DRAFT}", 0o700)
        try:
            with _opened(f"{top}/{_DRAFT}", os.O_NOFOLLOW) as draft:
                if os.stat(draft).st_uid != os.geteuid() or os.stat(draft).st_mode & 0o077 or os.listdir(draft):
                    raise Failure(f"{folder}/{_DRAFT} was swapped for another folder.", "Run again.")
                names = _extract(archive, draft, strip, owner)
                for moving in False, True:
                    _merge(host, draft, top, os.path.realpath(top), moving)
                    flush(host, folder)
        finally:
            shutil.rmtree(f"{top}/{_DRAFT}", ignore_errors=True)
            if not existed and not os.listdir(top):
                host.files.remove(folder)
    return names


@contextmanager
def _opened(path: str, flags: int = 0) -> Iterator[str]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _members(archive: IO[bytes]) -> Iterator[_Member]:
    archive.seek(0)
    is_zip = archive.read(4) in (b"PK\3\4", b"PK\5\6")
    archive.seek(0)
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                mode, name = entry.external_attr >> 16, _zip_name(entry).replace("\\", "/")
                kind = stat.S_IFDIR if name.endswith("/") else stat.S_IFMT(mode) or stat.S_IFREG
                target = os.fsdecode(zipped.read(entry)) if kind == stat.S_IFLNK else ""
                modified = time.mktime((*entry.date_time, 0, 0, -1))
                yield _Member(name, kind, mode or 0o644, modified, target, partial(zipped.open, entry))
        return
    with tarfile.open(fileobj=archive, tarinfo=_CheckedHeader) as tar:
        kinds = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK, tarfile.LNKTYPE: _HARD_LINK}
        for item in tar:
            kind = stat.S_IFREG if item.isreg() else kinds.get(item.type, 0)
            yield _Member(item.name, kind, item.mode, item.mtime, item.linkname, partial(tar.extractfile, item))
        while tar.fileobj and tar.fileobj.read(1 << 20):  # a compressed file's own checksum is at its end
            pass


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """`zip` on Unix stores a name's bytes as they are, and Python takes them for an MS-DOS code page."""
    is_raw = entry.create_system == _MADE_ON_UNIX and not entry.flag_bits & _NAME_IS_UTF8
    return os.fsdecode(entry.orig_filename.encode("cp437")) if is_raw else entry.filename


def _leaves(name: str) -> Failure:
    return Failure(f"the archive's entry {name!r} leads out of its folder.", "Nothing was unpacked. Check the archive.")


@contextmanager
def _placing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _MISFITS:
            raise
        cause = f"the archive's entry {name!r} does not fit with its others: {error.strerror}."
        raise Failure(cause, "Nothing was unpacked. Check the archive, and `strip`.") from None


def _relative(name: str, strip: int) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise _leaves(name)
    return "/".join(parts[strip:])


def _extract(archive: IO[bytes], draft: str, strip: int, owner: tuple[int, int] | None) -> list[str]:
    names, links = [], {}
    try:
        for member in _members(archive):
            if name := _relative(member.name, strip):
                names += [] if member.kind == stat.S_IFDIR else [name]
                with _placing(member.name):
                    os.makedirs(os.path.dirname(f"{draft}/{name}"), exist_ok=True)
                    if member.kind == stat.S_IFLNK:
                        links[name] = member.target  # made last, so that nothing is written through one
                    else:
                        _write(member, f"{draft}/{name}", draft, strip)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        reason = "" if "\n" in str(error) else f": {error}"
        raise Failure(
            f"it is not a whole tar or zip archive{reason}.", "Nothing was unpacked. Check `url` or `source`."
        ) from None
    if not names:
        raise Failure("the archive has nothing to unpack.", "Check the archive, and `strip`.")
    for name, target in links.items():
        if os.path.lexists(f"{draft}/{name}") or _climbs_out(name, target):
            raise _leaves(name)
        with _placing(name):
            os.symlink(target, f"{draft}/{name}")
    for inner, folders, files in os.walk(draft) if owner else ():
        for name in *folders, *files:
            os.lchown(f"{inner}/{name}", *owner)  # type: ignore[misc]
    return names


def _climbs_out(name: str, target: str) -> bool:
    """`..` may only come first: after a name, which may itself be a link, nobody can tell where it leads."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    up = parts.count("..")
    return target.startswith("/") or up > name.count("/") or parts[:up] != [".."] * up


def _write(member: _Member, path: str, draft: str, strip: int) -> None:
    if member.kind == stat.S_IFDIR:
        os.makedirs(path, exist_ok=True)
        if member.mode & 0o100:  # a zip file from Windows has no modes
            os.chmod(path, member.mode & 0o755 | 0o700)
    elif member.kind == _HARD_LINK:
        if (first := f"{draft}/{_relative(member.target, strip)}") != path:  # as tar stores a name given twice
            Path(path).unlink(missing_ok=True)
            os.link(first, path)
    elif member.kind == stat.S_IFREG and (source := member.open()):
        Path(path).unlink(missing_ok=True)  # an earlier entry of this name may have others
        with source, open(path, "wb") as file:
            shutil.copyfileobj(source, file, 1 << 20)
        os.chmod(path, member.mode & 0o755 | 0o400)  # no set-id bit, and nobody else may write
        os.utime(path, (member.modified, member.modified))
    else:
        raise Failure(f"the archive's entry {member.name!r} is a device or a pipe.", "Nothing was unpacked.")


def _merge(host: Host, source: str, target: str, root: str, moving: bool) -> None:
    """Move entries into place, beside what is there. Without `moving`, only look for what is in the way."""
    for entry in list(os.scandir(source)):
        there, is_folder = f"{target}/{entry.name}", entry.is_dir(follow_symlinks=False)
        shown = f"{os.path.realpath(target)}/{entry.name}"
        if is_folder and os.path.isdir(there):
            with _opened(there) as inner:
                if os.path.commonpath([root, os.path.realpath(inner)]) != root:
                    raise Failure(f"{shown} is a link that leads out of {root}.", "Nothing was unpacked. Remove it.")
                # Inside the folder too, a user's link may lead only to what is that user's.
                if not os.path.samestat(host.files.stat_folder(shown) or os.stat(source), os.stat(inner)):
                    raise Failure(f"{shown} was moved while it was being filled.", "Run again.")
                if os.stat(inner).st_dev != os.stat(source).st_dev:
                    fix = "Nothing was unpacked. Choose an `unpack_to` with no mount in the archive's way."
                    raise Failure(f"{shown} is on another file system than {root}.", fix)
                _merge(host, entry.path, inner, root, moving)
        elif os.path.lexists(there) and is_folder != stat.S_ISDIR(os.lstat(there).st_mode):
            raise Failure(f"{shown} is in the way of the archive's entry.", "Nothing was unpacked. Move it.")
        elif moving:
            os.rename(entry.path, there)
