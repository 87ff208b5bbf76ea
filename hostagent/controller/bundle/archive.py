"""The bundle: a reproducible, content-addressed archive of hostagent, Jinja2, and the user's roles and files."""

import os
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from hostagent.base.paths import library_files, package_files
from hostagent.base.store import digest


class Bundle:
    def __init__(self, user_files: Mapping[str, Path]) -> None:
        self.files = {**package_files(), **library_files(), **user_files}
        self.digest = digest(self.files)
        self._archive: IO[bytes] | None = None
        self._packing = threading.Lock()

    def write(self, output: IO[bytes], label: bytes = b"") -> None:
        with zipfile.ZipFile(output, "w") as archive:
            archive.comment = label
            for name in sorted(self.files):
                entry = zipfile.ZipInfo(name)
                entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, self.files[name].stat().st_size
                with self.files[name].open("rb") as source, archive.open(entry, "w") as packed:
                    shutil.copyfileobj(source, packed)
        output.flush()

    def transfer(self) -> Iterator[bytes]:
        """What the stub reads: a length, then the archive. It is packed once, when the first host asks."""
        with self._packing:
            if self._archive is None:
                archive = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the bundle
                self.write(archive)
                self._archive = archive
        size = self._archive.tell()
        yield b"%d\n" % size
        for offset in range(0, size, 1 << 18):
            yield os.pread(self._archive.fileno(), 1 << 18, offset)
