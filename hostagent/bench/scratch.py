"""The files that a suite reads and writes."""

import errno
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from ..agent.errors import Failure
from ..agent.values import readable_bytes
from .core import library
from .memory import HostBuffer
from .storage import Storage, nameless_file

_CHUNK_BYTES = 8 << 20
_THREADS = 8


@dataclass
class Scratch:
    file: IO[bytes]
    size: int
    # None once something else has been written over the pattern.
    seed: int | None = None

    @property
    def path(self) -> str:
        """How a worker opens a file that has no name."""
        return f"/proc/{os.getpid()}/fd/{self.file.fileno()}"


class ScratchFiles:
    """A file for each process, kept from case to case."""

    def __init__(self) -> None:
        self._files: list[tuple[str, Scratch]] = []

    def provide(self, storages: list[Storage], size: int, *, to_read: bool) -> list[Scratch]:
        """Every byte has been written: a hole or an unwritten extent reads at the speed of memory."""
        if [(folder, scratch.size) for folder, scratch in self._files] != [(each.path, size) for each in storages]:
            self.close()
            for storage in storages:
                self._files.append((storage.path, scratch := Scratch(nameless_file(storage.path), size)))
                self._fill(scratch, storage)
        for storage, (_, scratch) in zip(storages, self._files, strict=True):
            if not to_read:
                scratch.seed = None
            elif scratch.seed is None:
                self._fill(scratch, storage)
        return [scratch for _, scratch in self._files]

    def close(self) -> None:
        while self._files:
            self._files.pop()[1].file.close()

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
            raise Failure(cause, "Free some space, or give a smaller --size or another --dir.") from None
        scratch.seed = seed
