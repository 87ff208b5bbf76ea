import pytest

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.bench.storage.case import Case
from hostagent.controller.pod.bench import default_timing, headings, totals


def entry(name, began, speed, offset=0):
    result = {
        "case": "seq_4m",
        "status": "ok",
        "mib_per_s": speed,
        "samples": [speed],
        "began": [began],
        "ended": [began + 1],
    }
    return HostOutcome(name, answers={"clock_offset": offset, "benchmark": {"results": [result]}})


def test_only_hosts_that_measured_together_are_summed():
    (together,) = totals([entry("a", 100, 300), entry("b", 160.25, 200, offset=60)])
    assert (together["mib_per_s"], together["overlap"], together["sustained_mib_per_s"]) == (500, 0.75, 400)
    (apart,) = totals([entry("a", 100, 300), entry("b", 102, 200)])
    assert apart["mib_per_s"] is None and "same time" in apart["reason"]
    (partial,) = totals([entry("a", 100, 300), HostOutcome("b", answers={"benchmark": None})])
    assert partial["mib_per_s"] is None and partial["hosts"] == {"a": 300}


def test_the_default_timing_allows_for_every_file_and_the_longest_sample():
    assert default_timing([Case()], 4) == pytest.approx((15 + 4 * 5.12, 2))
    assert default_timing([Case(op="write", dirs=("/a", "/b"))], 1) == pytest.approx((15 + 10.24, 1 + 20.48))
    assert default_timing([Case(op="write", size=1 << 20), Case(size=1 << 20, seconds=9)], 1)[1] == 10


def test_cases_of_one_name_have_headings_that_tell_them_apart():
    cases = [Case(engine="posix"), Case(engine="libaio"), Case(pattern="rand")]
    assert headings(cases) == ["seq_4m engine=posix", "seq_4m engine=libaio", "rand_4m"]
