import hashlib
import os
import pwd
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import BinaryIO, cast

from hostagent import AbsolutePath, Change, Failure, Host, Mode, Role, SourceFile

from ._support.files import edit, urls
from ._support.files.archive import unpack
from ._support.files.ownership import attributes, giving
from ._support.files.unpacked import Unpacked


@dataclass(frozen=True, kw_only=True)
class Download(Role):
    """Fetch a file, unpack an archive, or both. Give `path`, `unpack_to`, or both.

    A busy server or a cut download is tried five times. Nothing changes until all of it has arrived and matches.
    An archive is unpacked beside what is in the folder, and refused if any entry or link leads out of it.
    When a step gets a newer archive, the earlier one's files that the new one lacks go, unless they were edited.
    """

    url: str = field(default="", metadata={"or": "source"})
    """https or http; or gs or s3, read with the host's cloud identity."""
    source: SourceFile | None = None
    """A file of yours, such as a tarball, in place of `url`. It travels with the configuration."""
    path: AbsolutePath | None = None
    """Where the file is kept."""
    sha256: str | None = None
    """Its checksum. Without one it is fetched once, and again only if it is gone or `url` changes."""
    unpack_to: AbsolutePath | None = None
    """The folder for the content of a tar (plain, gz, bz2 or xz) or zip file."""
    strip: int = 0
    """How many leading folders to take off each name in the archive."""
    owner: str | None = None
    """Of the file, and of what is unpacked."""
    mode: Mode | None = None
    """Of the file. Octal, in quotes: `"0755"`."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if len({"url", "source"} & set(given)) != 1:
            raise Failure("a download needs exactly one of `url` and `source`.", "Give one.")
        if not {"path", "unpack_to"} & set(given):
            raise Failure("nothing says where the download goes.", "Give `path`, `unpack_to`, or both.")

    def __post_init__(self) -> None:
        if not self.source:
            urls.check(self.url)
        if self.sha256 and not re.fullmatch(r"[0-9a-f]{64}", self._checksum):
            raise Failure(f"`{self.sha256}` is not a SHA-256 checksum.", "Give the 64 digits that sha256sum prints.")
        if self.strip < 0:
            raise Failure("`strip` is below 0.", "Give a number of folders.")

    def subject(self) -> str:
        return self.path or self.unpack_to or ""

    @property
    def _origin(self) -> str:
        return os.path.basename(self.source) if self.source else self.url

    @cached_property
    def _checksum(self) -> str:
        if self.source and not self.sha256:
            with open(self.source, "rb") as file:
                return edit.checksum(file)
        return (self.sha256 or "").strip().lower().removeprefix("sha256:")

    @property
    def _source(self) -> str:
        """What is wanted, in a form that can be stored: an address may hold a credential."""
        return self._checksum or hashlib.sha256(self.url.encode()).hexdigest()

    def changes(self, host: Host) -> Iterator[Change]:
        host.uid(self.owner)  # so that `plan` finds a misspelt name
        found = host.files.stat(self.path) if self.path else None
        if found and stat.S_ISDIR(found.st_mode):
            raise Failure(f"{self.path} is a folder.", "Give the file's own name in `path`, or use `unpack_to`.")
        shown, unpacking = urls.shown(self._origin), f"unpack it into {self.unpack_to}"
        if self.path and not (found and self._is_current(host, self.path, found)):
            description = f"fetch {shown} to {self.path}{f', and {unpacking}' if self.unpack_to else ''}"
            yield Change(description, partial(host.retry, partial(self._fetch, host)))
            return
        if self.path and found:
            yield from giving(host, self.path, found, self.owner, None, self.mode)
        if self.unpack_to and not self._unpacked(host).is_there():
            if self.path:
                yield Change(f"unpack {self.path} into {self.unpack_to}", partial(self._unpack_kept, host, self.path))
            else:
                yield Change(f"fetch {shown}, and {unpacking}", partial(host.retry, partial(self._fetch, host)))

    def _is_current(self, host: Host, path: str, found: os.stat_result) -> bool:
        record = host.recall(f"download {path}")
        if not stat.S_ISREG(found.st_mode):
            return False
        if not self._checksum:
            if not record:
                host.note(f"{path} was already there, and is taken for this `url`'s file. A `sha256` would check that")
                self._remember_file(host, path, found, adopted=True)
            return not record or record["url"] == self._source
        if record and [record["sha256"], record["file"]] == [self._checksum, _identity(found)]:
            return True  # a large file is not read on every run
        with host.files.open(path) as file:
            matches = edit.checksum(file) == self._checksum
        if matches:
            self._remember_file(host, path, found, adopted=not record or bool(record.get("adopted")))
        return matches

    def _remember_file(self, host: Host, path: str, found: os.stat_result, *, adopted: bool) -> None:
        url, file = hashlib.sha256(self.url.encode()).hexdigest(), _identity(found)
        host.remember(f"download {path}", {"url": url, "sha256": self._checksum, "file": file, "adopted": adopted})

    def _unpacked(self, host: Host) -> Unpacked:
        assert self.unpack_to
        return Unpacked(host, self.unpack_to, self._source, self._origin, [self.strip, self.owner])

    def _fetch(self, host: Host) -> None:
        with open(self.source, "rb") if self.source else host.open_url(self.url) as body:
            checked = _Checked(body.read, self._checksum, urls.shown(self._origin))
            if not self.unpack_to:
                self._store(host, cast(BinaryIO, checked))
                return
            with tempfile.TemporaryFile(dir="/var/tmp") as archive:
                shutil.copyfileobj(checked, archive, 1 << 20)
                self._unpack(host, archive)  # first, so that a damaged archive is not kept
                archive.seek(0)
                self._store(host, archive)

    def _store(self, host: Host, content: BinaryIO) -> None:
        if self.path:
            # What was fetched can be fetched again.
            record = host.recall(f"download {self.path}")
            wanted = attributes(host, self.owner, None, self.mode)
            host.files.write(self.path, content, backup=bool(not record or record.get("adopted")), **wanted)
            self._remember_file(host, self.path, os.lstat(self.path), adopted=False)

    def _unpack_kept(self, host: Host, path: str) -> None:
        with host.files.open(path) as archive:
            if os.fstat(archive.fileno()).st_uid in (os.geteuid(), host.uid(self.owner)):
                self._unpack(host, archive)
            else:  # another user may have put it there, to choose what root unpacks
                host.retry(partial(self._fetch, host))

    def _unpack(self, host: Host, archive: BinaryIO) -> None:
        assert self.unpack_to
        uid = host.uid(self.owner)
        owner = None if uid is None else (uid, next((u.pw_gid for u in pwd.getpwall() if u.pw_uid == uid), -1))
        try:
            names = sorted(unpack(host, archive, self.unpack_to, self.strip, owner))
        except Failure as failure:
            raise failure.at(urls.shown(self._origin)) from None
        self._unpacked(host).record(names)


def _identity(found: os.stat_result) -> list[int]:
    return [found.st_ino, found.st_size, found.st_ctime_ns]


class _Checked:
    """A stream that raises at its end, before anything is put in place, if its checksum is wrong."""

    def __init__(self, read: Callable[[int], bytes], wanted: str, label: str) -> None:
        self._read, self._wanted, self._label = read, wanted, label
        self._checksum = hashlib.sha256()

    def read(self, size: int = 1 << 20) -> bytes:
        chunk = self._read(size)
        self._checksum.update(chunk)
        if not chunk and self._wanted and (found := self._checksum.hexdigest()) != self._wanted:
            fix = "Nothing was changed. If the new file is right, put its checksum in `sha256`."
            raise Failure(f"{self._label} has the checksum {found}, not {self._wanted}.", fix)
        return chunk
