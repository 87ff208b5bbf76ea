"""A half-precision matrix product, checked."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import gpu
from ..measurement import Measurement

_SIDE = 8192
# Half precision alone gives a tenth of this in the worst row.
_TOLERANCE = 1e-2


class Gemm(gpu.GpuProbe):
    unit = "TFLOP/s"

    def prepare(self) -> None:
        import numpy

        random = numpy.random.default_rng(0)
        # Drawing the numbers takes seconds, so the second factor is the first with its rows reversed.
        self._factor: Any = random.standard_normal((_SIDE, _SIDE), "float32").astype("float16")
        # Freivalds' test: the product's effect on a vector is cheap to work out on the CPU.
        self._vector = random.choice(numpy.array([-1, 1], "float32"), _SIDE)
        exact: Any = self._factor.astype("float32")
        self._expected = exact @ (exact @ self._vector)[::-1]

    def measure_one(self, subject: str) -> Iterator[Measurement]:
        left, right = map(self.cupy.asarray, (self._factor, self._factor[::-1].copy()))
        first = self.cupy.dot(left, right)
        multiply = partial(self.cupy.dot, left, right, out=(product := self.cupy.empty_like(first)))
        self.rate(multiply, 4 * gpu.SECONDS)  # the first second runs above the power cap
        samples, repeats = [], True
        for _ in range(gpu.SAMPLES):
            samples.append(self.rate(multiply, gpu.SECONDS) * 2 * _SIDE**3 / 1e12)
            repeats &= self.same(product.view("uint16"), first.view("uint16"))
        yield self.measured(
            samples, subject, verified=repeats and self._is_right(first.get()), dtype="fp16", side=_SIDE
        )

    def _is_right(self, product: Any) -> bool:
        error = abs(product.astype("float32") @ self._vector - self._expected).max()
        return bool(error <= _TOLERANCE * (self._expected**2).mean() ** 0.5)
