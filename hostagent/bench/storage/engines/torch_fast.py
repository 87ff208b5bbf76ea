"""torch.save lays the file out, and threads write it through a pinned buffer with O_DIRECT."""

import bisect
import ctypes
import io
import os
import struct
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ..case import Case, Unavailable
from ..core.memory import Device, HostBuffer

_PAGE = 4096
# More would only fight over the GIL.
_MOST_THREADS = 256


class _Checkpoint(io.RawIOBase):
    """What torch.save writes to. It notes where each piece belongs in the file, and leaves tensors where they are."""

    def __init__(self, state: Mapping[str, Any], *, zipped: bool) -> None:
        self._storages: list[Any] = []
        self._starts = [0]
        self._skipped: Iterator[Any] = (tensor.untyped_storage() for tensor in state.values())
        legacy = patch.object(torch.UntypedStorage, "_write_file", _write_legacy_storage)
        with torch.serialization.skip_data() if zipped else legacy:
            torch.save(state, self, _use_new_zipfile_serialization=zipped)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._starts[-1]

    def write(self, data: Any) -> int:
        if content := bytearray(data):
            self.write_storage(torch.frombuffer(content, dtype=torch.uint8).untyped_storage())
        return len(content)

    def write_storage(self, storage: Any) -> None:
        self._storages.append(storage)
        self._starts.append(self.tell() + storage.nbytes())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """The zip writer steps over each tensor that it was told to skip: that is where the tensor goes."""
        storage = next(self._skipped, None)
        if whence != os.SEEK_CUR or storage is None or storage.nbytes() != offset:
            raise Unavailable(
                f"PyTorch {torch.__version__} lays its zip files out in a way that torch_fast does not know."
            )
        self.write_storage(storage)
        return self.tell()

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The address and size of each piece of memory that makes up this stretch of the file."""
        for number in range(bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, end)):
            first, last = self._starts[number : number + 2]
            yield self._storages[number].data_ptr() + max(start - first, 0), min(end, last) - max(start, first)


def _spread(offsets: range, ways: int) -> Iterator[int]:
    """As if `ways` writers each had a slice of the file. Disks take that faster than neighbouring blocks."""
    length = -(-len(offsets) // ways)
    # Threads share it, so it cannot be a generator.
    return iter([offset for first in range(length) for offset in offsets[first::length]])


class FastWriter:
    def __init__(self, case: Case, device: Device | None) -> None:
        if not hasattr(torch.serialization, "skip_data"):
            raise Unavailable(f"PyTorch {torch.__version__} is too old for torch_fast.", "Install 2.5 or newer.")
        self._case, self._buffer, self._device = case, HostBuffer(case.buffer_size), device
        if device:
            device.pin(self._buffer)
        # Tensor.copy_ takes and frees the GIL so often that the disk would wait for it.
        self._copy = device.copy if device else ctypes.memmove
        depth = case.queue_depth or 1
        self._writing = threading.Semaphore(depth)
        # A thread has one block of the buffer. As many may be filled as are being written.
        self._threads = min(case.buffer_size // case.block_size, 2 * depth, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)

    def save(self, state: Mapping[str, Any], path: str, *, zipped: bool, direct: bool) -> None:
        """`state` is a flat dictionary of tensors that share no storage."""
        checkpoint = _Checkpoint(state, zipped=zipped)
        size = checkpoint.tell()
        offsets = _spread(range(0, size, self._case.block_size), self._case.queue_depth or 1)
        with open(os.open(path, os.O_WRONLY | (os.O_DIRECT if direct else 0)), "wb", buffering=0) as file:
            # O_DIRECT writes whole pages, and a write past the file's end would hold up all the others.
            file.truncate(size + -size % _PAGE)
            work = partial(self._write, checkpoint, file.fileno(), offsets)
            for thread in wait([self._pool.submit(work, number) for number in range(self._threads)]).done:
                thread.result()
            file.truncate(size)
            os.fsync(file.fileno())

    def _write(self, checkpoint: _Checkpoint, descriptor: int, offsets: Iterator[int], thread: int) -> None:
        block_size = self._case.block_size
        try:
            for offset in offsets:
                place = end = thread * block_size
                for address, size in checkpoint.pieces(offset, min(offset + block_size, checkpoint.tell())):
                    self._copy(self._buffer.address + end, address, size)
                    end += size
                block = self._buffer.view[place : end + -end % _PAGE]
                with self._writing:
                    if (written := os.pwrite(descriptor, block, offset)) != len(block):
                        raise OSError(f"a short write at offset {offset}: {written} of {len(block)} bytes")
        finally:
            list(offsets)  # after a failure, that stops the other threads

    def close(self) -> None:
        self._pool.shutdown()
        if self._device:
            self._device.unpin(self._buffer)


def _write_legacy_storage(
    storage: Any, file: _Checkpoint, _real_file: bool, _with_size: bool, element_size: int
) -> None:
    file.write(struct.pack("<q", storage.nbytes() // element_size))
    file.write_storage(storage)
