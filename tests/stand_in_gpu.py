"""A GPU made of host memory. Its copies happen as late as CUDA allows, so a buffer that is reused too soon shows."""

import ctypes
import itertools
from collections import defaultdict, deque

from hostagent.bench.storage.core.bindings import Driver
from hostagent.bench.storage.core.memory import HostBuffer


class Buffer:
    def __init__(self, size):
        self.host = HostBuffer(size)
        self.size, self.address, self.poison = size, self.host.address, self.host.poison

    def copy_to(self, host, offset, size):
        ctypes.memmove(host.address, self.address + offset, size)

    def copy_from(self, host, offset, size):
        ctypes.memmove(self.address + offset, host.address, size)


class StandInGpu:
    allocate = Buffer
    copy = staticmethod(ctypes.memmove)

    def __init__(self, drop_copy=None, fail_copy=None, batches=True):
        """With `batches` False the driver refuses them, and with None it has no such call."""
        self.copies = self.batches = 0
        handles, queries, queued = itertools.count(1), itertools.count(), defaultdict(deque)

        def create(address, _):
            ctypes.c_void_p.from_address(address).value = next(handles)

        def copy(target, source, size, stream):
            self.copies += 1
            if self.copies != drop_copy:
                queued[stream].append((target, source, size))
            return 700 if self.copies == fail_copy else 0

        def batch(targets, sources, sizes, count, attributes, applies_from, attribute_count, _, stream):
            how = (*(ctypes.c_uint * 6).from_address(attributes), ctypes.c_size_t.from_address(applies_from).value)
            if not batches or (how, attribute_count) != ((1, 0, 0, 0, 0, 1, 0), 1):
                return 1 if batches else 801
            self.batches += 1
            columns = ((ctypes.c_uint64 * count).from_address(column) for column in (targets, sources, sizes))
            return max(copy(*row, stream) for row in zip(*columns, strict=True))

        def drain(stream):
            while queued[stream]:
                ctypes.memmove(*queued[stream].popleft())

        def query(stream):
            if next(queries) % 3:
                return 600 if queued[stream] else 0
            return drain(stream)

        def nothing(_):
            pass

        calls = nothing, create, drain, query, nothing, copy, copy, batch
        self._callbacks = [
            ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count)(lambda *words, call=call: call(*words) or 0)
            for call, count in zip(calls, (1, 2, 1, 1, 1, 4, 4, 9), strict=True)
        ]
        self.driver = Driver(None, *(ctypes.cast(callback, ctypes.c_void_p) for callback in self._callbacks))
        if batches is None:
            self.driver.cuMemcpyBatchAsync = None

    def free_bytes(self):
        return 16 << 20

    def pin(self, buffer):
        pass

    unpin = pin
