"""The first Python that runs on a host: find or receive the bundle, and hand over to it.

This file's text is sent ahead of every job, so it imports only the standard library.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Mapping
from importlib.machinery import FileFinder, SourceFileLoader
from typing import Any

MARK = "@@hostagent@@"
BUNDLES = "/var/lib/hostagent/bundles"
_KEPT_BUNDLES = 5


def digest(files: Mapping[str, Any]) -> str:
    """Identifies files by their names in the bundle and their content."""
    whole = hashlib.sha256()
    for name in sorted(files):
        with open(files[name], "rb") as file:
            whole.update(b"%s\0%d\0" % (os.fsencode(name), os.fstat(file.fileno()).st_size))
            while chunk := file.read(1 << 20):
                whole.update(chunk)
    return whole.hexdigest()[:32]


def digest_of_folder(folder: str) -> str:
    paths = [f"{inner}/{name}" for inner, _, names in os.walk(folder) for name in names if "__pycache__" not in inner]
    try:
        return digest({path[len(folder) + 1 :]: path for path in paths})
    except OSError:
        return "unreadable"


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


def import_from(folder: str) -> None:
    """Make an unpacked bundle the first place to import from."""

    def finder(path: str) -> FileFinder:
        if not f"{path}/".startswith(f"{folder}/"):
            raise ImportError
        return FileFinder(path, (_CheckedLoader, [".py"]))

    sys.path_hooks.insert(0, finder)
    sys.path.insert(0, folder)


def _keep_while_running(folder: str) -> None:
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def _say(**event: Any) -> None:
    print(MARK + json.dumps(event), flush=True)


def _receive(folder: str) -> None:
    import shutil
    import tempfile
    import zipfile

    draft = tempfile.mkdtemp(prefix=".draft-", dir=os.path.dirname(folder))
    cache = os.open(os.path.dirname(folder), os.O_RDONLY)
    try:
        _keep_while_running(draft)
        with tempfile.TemporaryFile(dir=draft) as archive:
            _say(event="send-bundle")
            left = int(sys.stdin.buffer.readline())
            while chunk := sys.stdin.buffer.read(min(left, 1 << 20)):
                left -= archive.write(chunk)
            zipfile.ZipFile(archive).extractall(draft)
        if digest_of_folder(draft) != os.path.basename(folder):
            raise OSError(0, "a file changed while it was being sent")
        fcntl.flock(cache, fcntl.LOCK_EX)
        if digest_of_folder(folder) != os.path.basename(folder):  # another run may have got there first
            _discard(folder)
            os.rename(draft, folder)
    finally:
        os.close(cache)
        shutil.rmtree(draft, ignore_errors=True)


def _discard(path: str) -> None:
    import shutil

    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.unlink(path)


def _prune() -> None:
    """Drafts that killed runs left go before any bundle."""

    def worth(entry: os.DirEntry[str]) -> tuple[bool, float]:
        return not entry.name.startswith("."), entry.stat().st_mtime

    with contextlib.suppress(FileNotFoundError):  # another run is at it too
        for entry in sorted(os.scandir(BUNDLES), key=worth)[:-_KEPT_BUNDLES]:
            descriptor = os.open(entry.path, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _discard(entry.path)
            except BlockingIOError:
                pass  # a run is using it
            finally:
                os.close(descriptor)


def _run(cache: str, request: dict[str, Any]) -> None:
    folder = f"{cache}/{request['bundle']}"
    if digest_of_folder(folder) != request["bundle"]:
        _receive(folder)
        if cache == BUNDLES:
            _prune()
    _keep_while_running(folder)
    import_from(folder)
    from hostagent.boot.entry import serve

    serve(request, folder)


def main() -> None:
    os.umask(0o022)
    request = json.loads(sys.stdin.buffer.readline())
    place = BUNDLES
    try:
        if request["command"] == "provision":
            os.makedirs(BUNDLES, mode=0o700, exist_ok=True)
        if os.access(BUNDLES, os.W_OK):
            return _run(BUNDLES, request)
        import tempfile

        # Looking at a host leaves nothing on it.
        place = tempfile.gettempdir()
        with tempfile.TemporaryDirectory(prefix="hostagent-") as cache:
            return _run(cache, request)
    except OSError as error:
        full = error.errno in (28, 122)
        fix = "The disk is full: free some space there and run again." if full else "Mend that, and run again."
        _say(event="run-ended", status="failed", error=f"cannot unpack the agent in {place}: {error.strerror}. {fix}")


if __name__ == "__main__":
    main()
