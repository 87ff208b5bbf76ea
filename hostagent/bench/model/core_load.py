"""hostagent's own load: the C core lays the files end to end in one window."""

import contextlib
import os
import threading
from collections.abc import Sequence

from ..storage.case import Case
from ..storage.core import bindings
from ..storage.core.memory import Device, DeviceBuffer, HostBuffer
from ..storage.engines.native import job_of, run_job
from ..storage.layout import buffer_bytes
from .case import BLOCK_BYTES, SETTLING_BYTES
from .checksums import Piece, wrong_tensors
from .parts import Part


class CoreLoad:
    """Its staging stays from load to load, as a library's pools do. The window is new each time."""

    def __init__(self, settings: Case, device: Device | None) -> None:
        self.settings, self._device = settings, device
        self._staging = HostBuffer(buffer_bytes(settings))
        if device:
            device.pin(self._staging)
        self._window: HostBuffer | DeviceBuffer | None = None
        # For each file, what to add to an offset in it to get the offset in the window.
        self._shifts: dict[str, int] = {}

    def prepare(self) -> None:
        if self._device:
            self._device.allocate(SETTLING_BYTES)

    def load(self, part: Part, *, direct: bool, keep: bool = True, seconds: float = 0) -> int:
        """Gives the bytes read. Without `keep` they go no further than the staging. `seconds` cuts it short."""
        job, extents = job_of(self.settings, self._device), (bindings.Extent * len(part))()
        with contextlib.ExitStack() as files:
            for number, (path, start, end) in enumerate(part):
                files.callback(os.close, descriptor := os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0)))
                extents[number] = bindings.Extent(descriptor, start, end, job.file_blocks)
                self._shifts[path] = job.file_blocks * job.block - start
                job.file_blocks += -(-(end - start) // job.block)
            job.pieces = 1  # a load has no blocks of its own to keep together
            job.extents, job.buffers, job.duration_ns = extents, self._staging.address, int(seconds * 1e9)
            job.streams = job.threads if direct else 1  # each reads a slice of a disk, as in a storage case
            job.places = -(-job.file_blocks // job.slot_blocks)
            size = job.places * job.slot_blocks * job.block
            if self._device:
                self._window = self._device.allocate(size)
                job.window = self._window.address
            elif keep:
                self._window = HostBuffer(size)
                job.host_window, job.register_buffers = self._window.address, False
            run_job(job)
        return int(job.bytes)

    def wrong_tensors(self, pieces: Sequence[Piece]) -> set[str]:
        window, own = self._window, threading.local()
        assert window

        def loaded(piece: Piece) -> memoryview:
            start, size = piece.start + self._shifts[piece.path], piece.end - piece.start
            if isinstance(window, HostBuffer):
                return window.view[start : start + size]
            own.buffer = buffer = getattr(own, "buffer", None) or HostBuffer(BLOCK_BYTES)
            window.copy_to(buffer, start, size)
            return buffer.view[:size]

        return wrong_tensors(pieces, loaded)

    def release(self) -> None:
        if self._device and self._window:  # the next window may be this very memory
            self._window.poison()
        self._window = None

    def close(self) -> None:
        self.release()
        if self._device:
            self._device.unpin(self._staging)
