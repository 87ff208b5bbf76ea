"""On a real GPU: one wrong bit costs each probe its figure. They take all its memory, so run tests/gpu with -n0."""

import itertools

import pytest

from hostagent.bench import gpu
from hostagent.bench.probes import PROBES
from hostagent.system.gpus import find_gpus

pytestmark = pytest.mark.skipif(not find_gpus(), reason="there is no NVIDIA GPU")


def flip_a_bit(array):
    array.reshape(-1).view("uint8")[-2:-1] ^= 1
    return array


@pytest.fixture
def verified(monkeypatch):
    monkeypatch.setattr(gpu, "SECONDS", 0.02)
    return lambda probe: {each.verified for each in PROBES.named(probe)(print).measure()}


@pytest.mark.parametrize(("probe", "operation"), [("gemm", "dot"), ("gpu_memory", "bitwise_xor")])
def test_one_wrong_bit_in_one_result_is_found(verified, monkeypatch, probe, operation):
    import cupy

    real, calls = getattr(cupy, operation), itertools.count()

    def spoilt(*arguments, **options):
        result = real(*arguments, **options)
        return result if next(calls) else flip_a_bit(result)

    monkeypatch.setattr(cupy, operation, spoilt)
    assert False in verified(probe)


def test_one_wrong_bit_in_a_copy_is_found(verified, monkeypatch):
    import cupy

    class Spoilt(cupy.ndarray):
        def set(self, host):
            super().set(host)
            flip_a_bit(self.view(type=cupy.ndarray))

    assert verified("host_to_gpu") == {True}
    monkeypatch.setattr(cupy, "empty", Spoilt)
    assert verified("host_to_gpu") == {False}
