"""The files that a suite reads and writes."""

import contextlib
import errno
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from hostagent.base.errors import Failure
from hostagent.base.values import readable_bytes

from .core.bindings import library
from .core.memory import HostBuffer
from .places import Storage, nameless_file

_CHUNK_BYTES = 8 << 20
_THREADS = 8


@dataclass
class Scratch:
    folder: str
    file: IO[bytes]
    # How a worker opens it.
    path: str
    size: int
    # None once something else has been written over the pattern.
    seed: int | None = None


class ScratchFiles:
    """A file for each process, kept from case to case. However the run ends, none is left."""

    def __init__(self) -> None:
        self._files: list[Scratch] = []
        self._named = False
        self._cleanup = contextlib.ExitStack()

    def provide(self, storages: list[Storage], size: int, *, to_read: bool, named: bool = False) -> list[Scratch]:
        """Every byte has been written: a hole or an unwritten extent reads at the speed of memory."""
        wanted = [(storage.path, size) for storage in storages]
        if [(scratch.folder, scratch.size) for scratch in self._files] != wanted or (named and not self._named):
            self.close()
            self._named = named
            for storage in storages:
                self._files.append(scratch := self._create(storage.path, size))
                self._fill(scratch, storage)
        for storage, scratch in zip(storages, self._files, strict=True):
            if not to_read:
                scratch.seed = None
            elif scratch.seed is None:
                self._fill(scratch, storage)
        return self._files

    def close(self) -> None:
        self._files = []
        self._cleanup.close()

    def _create(self, folder: str, size: int) -> Scratch:
        if not self._named:
            file = self._cleanup.enter_context(nameless_file(folder))
            return Scratch(folder, file, f"/proc/{os.getpid()}/fd/{file.fileno()}", size)
        # cuFile opens a file again by its name. A small process removes that name once this one ends, even by a kill.
        path = os.path.join(folder, f"hostagent-scratch-{secrets.token_hex(8)}")
        janitor = ["sh", "-c", "trap '' HUP INT TERM; read _; rm -f -- \"$0\"", path]
        self._cleanup.enter_context(subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True))
        return Scratch(folder, self._cleanup.enter_context(open(path, "xb+", buffering=0)), path, size)

    def _fill(self, scratch: Scratch, storage: Storage) -> None:
        seed, core = secrets.randbits(63), library()
        size = scratch.size - scratch.size % storage.alignment
        offsets = range(0, size, _CHUNK_BYTES)

        def fill_share(share: int) -> None:
            chunk = HostBuffer(_CHUNK_BYTES)
            for offset in offsets[share::_THREADS]:
                length = min(_CHUNK_BYTES, size - offset)
                core.core_fill(chunk.address, length, seed, offset)
                if stopping or os.pwrite(direct.fileno(), chunk.view[:length], offset) != length:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        stopping = False
        flags = os.O_WRONLY | (os.O_DIRECT if storage.direct else 0)
        try:
            with open(os.open(scratch.path, flags), "wb", buffering=0) as direct, ThreadPoolExecutor(_THREADS) as pool:
                try:
                    os.ftruncate(direct.fileno(), size)
                    if storage.counts_io:
                        os.posix_fallocate(direct.fileno(), 0, size)  # in one piece, however the threads interleave
                    list(pool.map(fill_share, range(_THREADS)))
                    os.fsync(direct.fileno())
                finally:
                    stopping = True
        except OSError as error:
            self.close()
            cause = f"cannot write {readable_bytes(size)} to {storage.path}: {error.strerror}."
            raise Failure(cause, "Free some space, or give a smaller size or another folder.") from None
        scratch.seed = seed
