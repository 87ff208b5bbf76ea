"""As much of CuPy as the probes use, over NumPy. `spoil(operation, gpu, array)` may damage each result."""

import threading
from types import SimpleNamespace

import numpy

FREE = 64 << 10


def stand_in_cupy(count, spoil=lambda *_: None):
    current = threading.local()

    def spoilt(operation, array):
        spoil(operation, current.gpu, array)
        return array

    class Array(numpy.ndarray):
        @property
        def data(self):
            def copy(source, size):
                self[: size // self.itemsize] = source.array
                spoilt("copy", self)

            return SimpleNamespace(array=self, copy_from_device_async=copy)

        def set(self, host):
            self[:] = host
            spoilt("in", self)

        def get(self, out=None, blocking=True):
            out = numpy.empty(self.shape, self.dtype) if out is None else out
            out[:] = self
            return spoilt("out", out)

    class Device:
        pci_bus_id, attributes, mem_info = "0000:FF:1F.7", {"Integrated": 0}, (FREE, FREE)

        def __init__(self, number=None):
            self.number = number

        def __enter__(self):
            current.gpu = self.number
            return self

        def __exit__(self, *_):
            pass

    def dot(left, right, out=None):
        product = numpy.empty(left.shape, left.dtype).view(Array) if out is None else out
        product[:] = left.astype("float32") @ right.astype("float32")
        return spoilt("first product" if out is None else "product", spoilt("every product", product))

    def on_device(make):
        return lambda *arguments, **options: make(*arguments, **options).view(Array)

    return SimpleNamespace(
        **{name: on_device(getattr(numpy, name)) for name in ("arange", "empty", "empty_like", "zeros")},
        asarray=on_device(numpy.array),
        uint64=numpy.uint64,
        dot=dot,
        ElementwiseKernel=lambda *_: lambda one, other, differs: differs.fill((one != other).any()),
        bitwise_xor=lambda words, key, out: spoilt("pattern", numpy.bitwise_xor(words, key, out=out)),
        get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
        cuda=SimpleNamespace(
            Device=Device,
            runtime=SimpleNamespace(getDeviceCount=lambda: count),
            memory=SimpleNamespace(OutOfMemoryError=MemoryError),
            get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
        ),
    )
