"""Pinned copies to the GPU and back."""

from collections.abc import Iterator

from .. import gpu
from ..measurement import Measurement

_SIZE = 256 << 20


class HostToGpu(gpu.GpuProbe):
    unit = "GB/s"

    def measure_one(self, subject: str) -> Iterator[Measurement]:
        import cupyx
        import numpy

        sent, back = (cupyx.empty_pinned(_SIZE // 8, "uint64") for _ in range(2))
        sent[:], back[:] = numpy.random.default_rng(0).bit_generator.random_raw(sent.size), 0
        there = self.cupy.empty(sent.size, dtype="uint64")
        copies = {"in": lambda: there.set(sent), "out": lambda: there.get(out=back, blocking=False)}
        # The first sample wakes the link, which is slower while the GPU idles.
        rates = {way: [self.rate(copies[way], gpu.SECONDS / 2) for _ in range(1 + gpu.SAMPLES)] for way in copies}
        same = bool((sent == back).all())
        for way, each in rates.items():
            yield self.measured([rate * _SIZE / 1e9 for rate in each[1:]], subject, verified=same, direction=way)
