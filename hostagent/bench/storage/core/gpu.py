"""A real GPU: CuPy owns its memory, and the core gets the driver's calls."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.system.gpus import load_libcuda

from .bindings import DRIVER_CALLS, Driver
from .memory import POISON, HostBuffer


class GpuBuffer:
    def __init__(self, size: int) -> None:
        import cupy

        self._runtime = cupy.cuda.runtime
        self.size = size
        # Not from CuPy's pool, which would keep each case's window.
        self.array: Any = cupy.ndarray(size, "uint8", cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
        self.address: int = self.array.data.ptr

    def poison(self) -> None:
        self._runtime.memset(self.address, POISON, self.size)
        self._runtime.deviceSynchronize()

    def copy_to(self, host: HostBuffer, offset: int, size: int) -> None:
        with self.array.device:  # a new thread starts on GPU 0
            self._runtime.memcpy(host.address, self.address + offset, size, self._runtime.memcpyDeviceToHost)

    def copy_from(self, host: HostBuffer, offset: int, size: int) -> None:
        self._runtime.memcpy(self.address + offset, host.address, size, self._runtime.memcpyHostToDevice)
        self._runtime.deviceSynchronize()


class Gpu:
    def __init__(self, number: int) -> None:
        cuda, self._number = load_libcuda(), number
        try:
            import cupy

            self._runtime = cupy.cuda.runtime
            self._runtime.setDevice(number)
            self._runtime.free(0)  # makes the context
            self.pci: str = self._runtime.deviceGetPCIBusId(number).lower()
        except Exception as error:
            cause = (
                f"GPU {number} is present, but CuPy cannot use it: {str(error).strip().splitlines()[0].rstrip('.')}."
            )
            raise Failure(cause, "`hostagent doctor` gives the fix; --target host measures without the GPU.") from None
        context = ctypes.c_void_p()
        cuda.cuCtxGetCurrent(ctypes.byref(context))
        self.driver = Driver(context, *(ctypes.cast(getattr(cuda, name, 0), ctypes.c_void_p) for name in DRIVER_CALLS))

    def allocate(self, size: int) -> GpuBuffer:
        return GpuBuffer(size)

    def free_bytes(self) -> int:
        return int(self._runtime.memGetInfo()[0])

    def copy(self, target: int, source: int, size: int) -> None:
        self._runtime.setDevice(self._number)
        self._runtime.memcpy(target, source, size, self._runtime.memcpyDefault)

    def pin(self, buffer: HostBuffer) -> None:
        with _running_on(local_cpus(self.pci)):
            buffer.poison()  # a page lands on the NUMA node that touches it first
        self._runtime.hostRegister(buffer.address, buffer.size, 0)

    def unpin(self, buffer: HostBuffer) -> None:
        self._runtime.hostUnregister(buffer.address)


def local_cpus(pci: str) -> set[int]:
    """The CPUs that this process may use on the device's own NUMA node."""
    mask = int(read_line(Path("/sys/bus/pci/devices", pci, "local_cpus")).replace(",", "") or "-1", 16)
    return {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1}


@contextlib.contextmanager
def _running_on(cpus: set[int]) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
