"""The memory that bytes move to and from."""

import ctypes
import mmap
from typing import Protocol

from .bindings import Driver

_HUGE_PAGE = 2 << 20
POISON = 0xA5


class HostBuffer:
    """On huge pages where the kernel gives them: a request then has few pieces to pin and map."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._map = mmap.mmap(-1, -(-size // _HUGE_PAGE) * _HUGE_PAGE + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(len(self._map)), mmap.MADV_HUGEPAGE)
        skipped = -start % _HUGE_PAGE
        self.address = start + skipped
        self.view = memoryview(self._map)[skipped : skipped + size]

    def poison(self) -> None:
        ctypes.memset(self.address, POISON, self.size)


class DeviceBuffer(Protocol):
    size: int
    address: int

    def poison(self) -> None: ...

    def copy_to(self, host: HostBuffer, offset: int, size: int) -> None:
        """Fetch `size` bytes from `offset` into the start of `host`."""

    def copy_from(self, host: HostBuffer, offset: int, size: int) -> None: ...


class Device(Protocol):
    """A GPU. The tests have a stand-in."""

    driver: Driver

    def allocate(self, size: int) -> DeviceBuffer: ...

    def free_bytes(self) -> int: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two addresses, from any thread."""

    def pin(self, buffer: HostBuffer) -> None: ...

    def unpin(self, buffer: HostBuffer) -> None: ...
