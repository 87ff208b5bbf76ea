import pytest

from hostagent.bench.measurement import Measurement
from hostagent.health.floors import judge


def run(*values):
    def one(number, value):
        known = {"value": value} if type(value) is int else {"status": "failed", "reason": "no.", "verified": value}
        return Measurement(probe="gemm", name="gemm", subject=f"GPU {number}", unit="TFLOP/s", **known)

    return [one(*each) for each in enumerate(values)]


@pytest.mark.parametrize(
    ("newest", "before", "status"),
    [
        ((650, 640), (), "ok"),
        ((650, 640), (650, 300), "ok"),
        ((650, 300), (), "warn"),
        ((650, 300), (300, 640), "warn"),
        ((650, 300), (650, None), "warn"),
        ((650, 300), (650, 310), "fail"),
        ((650, None), (650, 640), "unknown"),
        ((650, False), (650, 640), "fail"),
        ((), (), "unknown"),
    ],
)
def test_a_figure_fails_when_the_same_gpu_misses_twice_or_is_wrong_once(newest, before, status):
    (finding,) = judge(run(*newest), run(*before), {"gemm": 600})
    assert finding.status == status and ("GPU 1" in finding.detail) == (status != "ok" and bool(newest))


@pytest.mark.parametrize(("past", "action"), [((), "none"), ((305,), "none"), ((650,), "replace")])
def test_only_hardware_that_has_become_slower_is_to_be_replaced(past, action):
    (finding,) = judge(run(300), run(310), {"gemm": 600}, lambda: run(*past))
    assert (finding.status, finding.action) == ("fail", action)
