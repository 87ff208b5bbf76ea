"""The bandwidth of a GPU's memory, and a pattern over all of it that is free."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import gpu
from ..measurement import Measurement

_PIECE = 1 << 30
# Odd, so that multiplying by it gives each address a word of its own.
_MIXER, _ONES = 0x9E3779B97F4A7C15, 2**64 - 1


class GpuMemory(gpu.GpuProbe):
    unit = "GB/s"

    def measure_one(self, subject: str) -> Iterator[Measurement]:
        cupy, device = self.cupy, self.cupy.cuda.Device()
        # Where the GPU shares the host's memory, taking all of it would end other programs.
        room = device.mem_info[0] // (2 if device.attributes.get("Integrated") else 1)
        size = min(_PIECE, room // 8) // 8 * 8
        pattern = cupy.arange(size // 8, dtype="uint64")
        pattern *= cupy.uint64(_MIXER)
        scratch = cupy.empty_like(pattern)
        copy = partial(scratch.data.copy_from_device_async, pattern.data, size)
        self.rate(copy, gpu.SECONDS / 2)
        # A copy reads and writes each byte.
        samples = [self.rate(copy, gpu.SECONDS / 2) * 2 * size / 1e9 for _ in range(gpu.SAMPLES)]
        copied = self.same(scratch, pattern)
        pieces = self._all_that_is_free(room - 2 * size - size // 2, size)
        holds = all(self._holds(pieces, pattern, scratch, flip) for flip in (0, _ONES))
        yield self.measured(samples, subject, verified=copied and holds)

    def _all_that_is_free(self, room: int, size: int) -> list[Any]:
        pieces = []
        with contextlib.suppress(self.cupy.cuda.memory.OutOfMemoryError):
            for start in range(0, room - 8, size):
                pieces.append(self.cupy.empty(min(size, room - start) // 8, dtype="uint64"))
        return pieces

    def _holds(self, pieces: list[Any], pattern: Any, scratch: Any, flip: int) -> bool:
        """All are written before any is read, so that two addresses of one cell show."""
        keys = [self.cupy.uint64((number << 40) ^ flip) for number in range(1, len(pieces) + 1)]
        for piece, key in zip(pieces, keys, strict=True):
            self.cupy.bitwise_xor(pattern[: piece.size], key, out=piece)
        undone = (self.cupy.bitwise_xor(it, key, out=scratch[: it.size]) for it, key in zip(pieces, keys, strict=True))
        return all(self.same(words, pattern[: words.size]) for words in undone)
