"""The one way that code gets onto a host: a folder of bundles, each named after its content.

This file's text is sent ahead of every job, so it imports only the standard library.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Mapping
from importlib.machinery import FileFinder, SourceFileLoader
from typing import IO, Any

BUNDLES = "/var/lib/hostagent/bundles"
SIGNING = "/var/lib/hostagent/signing"
SIGNERS = f"{SIGNING}/signers"
# A signature that a key made for git, or for anything else, is no good here.
NAMESPACE = "hostagent"


def digest(files: Mapping[str, Any]) -> str:
    """Identifies files by their names in the bundle and their content."""
    whole = hashlib.sha256()
    for name in sorted(files):
        file = os.open(files[name], os.O_RDONLY)  # `open` makes more system calls, and this is on each run's path
        try:
            whole.update(b"%s\0%d\0" % (os.fsencode(name), left := os.fstat(file).st_size))
            while left > 0 and (chunk := os.read(file, min(left, 1 << 20))):
                whole.update(chunk)
                left -= len(chunk)
        finally:
            os.close(file)
    return whole.hexdigest()[:32]


def checksum_of(file: IO[bytes]) -> str:
    file.seek(0)
    whole = hashlib.sha256()
    while chunk := file.read(1 << 20):
        whole.update(chunk)
    return whole.hexdigest()


def files_in(folder: str) -> dict[str, str]:
    """Each path by its name in the bundle. Bytecode is no part of one."""
    paths: list[str] = []
    for inner, folders, names in os.walk(folder):
        folders[:] = (name for name in folders if "__pycache__" not in name)
        paths += (f"{inner}/{name}" for name in names)
    return {path[len(folder) + 1 :]: path for path in paths}


def is_intact(bundle: str) -> bool:
    try:
        return os.path.isdir(bundle) and digest(files_in(bundle)) == os.path.basename(bundle)
    except OSError:
        return False


def hold(bundle: str) -> None:
    """Keep it from being pruned for as long as this process runs."""
    fcntl.flock(os.open(bundle, os.O_RDONLY), fcntl.LOCK_SH)


def install(fill: Callable[[str], object], store: str = BUNDLES, kept: int = 5, mode: int = 0o700) -> str:
    """Let `fill` write a bundle into an empty folder. Gives the place where it then is."""
    os.makedirs(store, mode, exist_ok=True)
    prune(store, kept - 1)  # first, to make room
    draft, lock = tempfile.mkdtemp(prefix=".draft-", dir=store), os.open(store, os.O_RDONLY)
    try:
        hold(draft)
        fill(draft)
        os.chmod(draft, mode)
        bundle = f"{store}/{digest(files_in(draft))}"
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_intact(bundle):  # another run may have got there first
            _discard(bundle)
            os.rename(draft, bundle)
        hold(bundle)
    finally:
        os.close(lock)
        _discard(draft)
    os.utime(bundle)
    return bundle


def prune(store: str = BUNDLES, kept: int = 5) -> None:
    """Drafts that killed runs left go before any bundle. Links are the store's owner's."""

    def worth(entry: os.DirEntry[str]) -> tuple[bool, float]:
        return not entry.name.startswith("."), entry.stat().st_mtime

    with contextlib.suppress(FileNotFoundError):  # another run is at it too
        for entry in sorted((each for each in os.scandir(store) if not each.is_symlink()), key=worth)[: -kept or None]:
            descriptor = os.open(entry.path, os.O_RDONLY)
            with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as closing:  # unless a run holds it
                closing.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _discard(entry.path)


def _discard(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.unlink(path)


class _CheckedLoader(SourceFileLoader):
    """The digest covers the sources. Bytecode is written later, so it carries a checksum, or is compiled again."""

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        super().set_data(path, bytes(data) + _checksum(data), _mode=_mode)

    def get_data(self, path: str) -> bytes:
        data = super().get_data(path)
        if path.endswith(".pyc") and data[-4:] != _checksum(data[:-4]):
            raise OSError(0, "damaged bytecode", path)
        return data


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def import_from(bundle: str) -> None:
    """Make it the first place to import from."""

    def finder(path: str) -> FileFinder:
        if not f"{path}/".startswith(f"{bundle}/"):
            raise ImportError
        return FileFinder(path, (_CheckedLoader, [".py"]))

    hold(bundle)
    sys.path_hooks.insert(0, finder)
    sys.path.insert(0, bundle)
