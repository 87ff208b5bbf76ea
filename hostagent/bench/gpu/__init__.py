"""What the probes of a GPU share. CuPy is imported only when one runs."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.system.gpus import load_libcuda

from ..measurement import Measurement
from ..probes import Probe
from ..storage.core.gpu import local_cpus

SAMPLES, SECONDS = 5, 0.5


class GpuProbe(Probe):
    """Runs on every GPU at once, since power, cooling and PCIe switches are shared."""

    cupy: Any

    def measure_one(self, subject: str) -> Iterator[Measurement]:
        """On the current device."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Make what all the GPUs share."""

    def measure(self) -> Iterator[Measurement]:
        self.cupy = _cupy()
        self.prepare()
        with ThreadPoolExecutor(count := self.cupy.cuda.runtime.getDeviceCount()) as threads:
            for measurements in threads.map(self._on_gpu, range(count)):
                yield from measurements

    def _on_gpu(self, number: int) -> list[Measurement]:
        try:
            with self.cupy.cuda.Device(number) as device:
                os.sched_setaffinity(0, local_cpus(device.pci_bus_id.lower()) or os.sched_getaffinity(0))
                try:
                    return list(self.measure_one(f"GPU {number}"))
                finally:
                    self.cupy.get_default_memory_pool().free_all_blocks()
        except Exception as error:
            return [self.failed(explain(error), f"GPU {number}")]

    def same(self, one: Any, other: Any) -> bool:
        """CuPy's own reductions take ten seconds to compile, or else use a small part of the GPU."""
        differs = self.cupy.zeros(1, dtype="int32")
        self.cupy.ElementwiseKernel("T one, T other", "raw int32 differs", "if (one != other) differs[0] = 1")(
            one, other, differs
        )
        return not differs[0]

    def rate(self, queue_one: Callable[[], object], seconds: float) -> float:
        """Operations a second. They are queued in batches, so that the GPU does not wait for Python."""
        done, began = 0, time.perf_counter()
        while (spent := time.perf_counter() - began) < seconds:
            batch = max(1, int(done / spent * seconds / 4)) if done else 1
            for _ in range(batch):
                queue_one()
            self.cupy.cuda.get_current_stream().synchronize()
            done += batch
        return done / spent


def _cupy() -> Any:
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        if not isinstance(error, ModuleNotFoundError):
            load_libcuda()  # which names the cause, if that is it
        cause = f"CuPy cannot use a GPU here: {str(error).strip().splitlines()[0].rstrip('.')}."
        raise Failure(cause, "A `health` step installs it. `hostagent doctor` gives other fixes.") from None
    return cupy
