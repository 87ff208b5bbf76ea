"""torch.save through a pinned buffer, at least a double one, into O_DIRECT writes."""

import contextlib
import io
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch

import torch

from ..case import Case, Unavailable
from ..core.memory import Device, HostBuffer

_PAGE = 4096


class _DirectFile(io.RawIOBase):
    """What torch.save writes to. Each block of the buffer goes to the disk when it is full, while the next fills."""

    def __init__(self, descriptor: int, buffer: HostBuffer, block_size: int, pool: ThreadPoolExecutor) -> None:
        self._descriptor = descriptor
        self._buffer = buffer
        self._tensor = torch.frombuffer(buffer.view, dtype=torch.uint8)
        self._pool = pool
        self._block = block_size
        # Each block's place in the buffer, as its write ends. Taken in turn, one slow write would hold up all the rest.
        self._free: SimpleQueue[tuple[int, Future[None] | None]] = SimpleQueue()
        self._places, self._filling = range(0, buffer.size - block_size + 1, block_size), 0
        for place in self._places[1:]:
            self._free.put((place, None))
        self._position = 0
        self.skipped: Iterator[Any] = iter(())

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")

        def copy(start: int, at: int, size: int) -> None:
            self._buffer.view[at : at + size] = view[start : start + size]

        return self._append(len(view), copy)

    def write_storage(self, storage: Any) -> None:
        """Straight from where it is, with no copy in pageable memory first."""
        source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        self._append(
            len(source), lambda start, at, size: self._tensor[at : at + size].copy_(source[start : start + size])
        )

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """The zip writer steps over each tensor that it was told to skip: that is where the tensor goes."""
        storage = next(self.skipped, None)
        if whence != os.SEEK_CUR or storage is None or storage.nbytes() != offset:
            raise Unavailable(
                f"PyTorch {torch.__version__} lays its zip files out in a way that torch_fast does not know."
            )
        self.write_storage(storage)
        return self._position

    def finish(self) -> None:
        """The tail is padded to a whole page for O_DIRECT, and the padding cut off again."""
        if tail := self._position % self._block:
            self._send(self._position - tail, tail + -tail % _PAGE)
        for _ in self._places[not tail :]:
            self._take_free()
        os.ftruncate(self._descriptor, self._position)
        os.fsync(self._descriptor)

    def _append(self, count: int, copy: Callable[[int, int, int], object]) -> int:
        done = 0
        while done < count:
            filled = self._position % self._block
            size = min(count - done, self._block - filled)
            copy(done, self._filling + filled, size)
            done += size
            self._position += size
            if filled + size == self._block:
                self._send(self._position - self._block, self._block)
                self._filling = self._take_free()
        return count

    def _take_free(self) -> int:
        place, write = self._free.get()
        if write:
            write.result()
        return place

    def _send(self, offset: int, size: int) -> None:
        place = self._filling

        def write() -> None:
            written = os.pwrite(self._descriptor, self._buffer.view[place : place + size], offset)
            if written != size:
                raise OSError(f"a short write at offset {offset}: {written} of {size} bytes")

        self._pool.submit(write).add_done_callback(lambda done: self._free.put((place, done)))


class FastWriter:
    def __init__(self, case: Case, device: Device | None) -> None:
        if not hasattr(torch.serialization, "skip_data"):
            raise Unavailable(f"PyTorch {torch.__version__} is too old for torch_fast.", "Install 2.5 or newer.")
        self._case, self._buffer, self._device = case, HostBuffer(case.buffer_size), device
        if device:
            device.pin(self._buffer)

    def save(self, state: Mapping[str, Any], path: str, *, zipped: bool, direct: bool) -> None:
        """`state` is a flat dictionary of tensors that share no storage."""
        with contextlib.ExitStack() as stack:
            descriptor = os.open(path, os.O_WRONLY | (os.O_DIRECT if direct else 0))
            stack.callback(os.close, descriptor)
            pool = stack.enter_context(ThreadPoolExecutor(self._case.queue_depth))
            file = _DirectFile(descriptor, self._buffer, self._case.block_size, pool)
            if zipped:
                file.skipped = (tensor.untyped_storage() for tensor in state.values())
                stack.enter_context(torch.serialization.skip_data())
            else:
                stack.enter_context(patch.object(torch.UntypedStorage, "_write_file", _write_legacy_storage))
            torch.save(state, file, _use_new_zipfile_serialization=zipped)
            file.finish()

    def close(self) -> None:
        if self._device:
            self._device.unpin(self._buffer)


def _write_legacy_storage(
    storage: Any, file: _DirectFile, _real_file: bool, _with_size: bool, element_size: int
) -> None:
    file.write(struct.pack("<q", storage.nbytes() // element_size))
    file.write_storage(storage)
