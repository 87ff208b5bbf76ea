import pytest

from hostagent.bench.request import Request


@pytest.mark.parametrize(
    ("result", "gpus", "said"),
    [
        ({}, [1], ""),
        ({"mib_per_s": 1999}, [1], "below its floor of 2,000"),
        ({"target": "host"}, [], ""),
        ({"target": "host"}, [1], "although the host has a GPU"),
        ({"status": "unavailable"}, [], "could not run"),
    ],
)
def test_floors(result, gpus, said):
    good = {"case": "seq_4m", "engine": "posix", "status": "ok", "reason": "", "target": "gpu", "mib_per_s": 2000}
    request = Request("/d", 1 << 30, "auto", "auto", [], 1, {"seq_4m": 2000})
    complaints = " ".join(request.complaints({"host": {"gpus": gpus}, "results": [good | result]}))
    assert said in complaints and bool(said) == bool(complaints)


@pytest.mark.parametrize(("speeds", "doubts"), [([1999], 1), ([1000, 1999], 1), ([2000], 0)])
def test_a_floor_that_a_disturbed_figure_missed_is_only_in_doubt(speeds, doubts):
    rows = [{"case": "seq_4m", "status": "ok", "target": "gpu", "mib_per_s": speed} for speed in speeds]
    rows[0]["disturbances"] = [{"kind": "io", "detail": "a backup"}]
    request = Request("/d", 1 << 30, "auto", "auto", [], 1, {"seq_4m": 2000})
    document = {"host": {"gpus": [1]}, "results": rows}
    assert not request.complaints(document)
    assert ["a backup" in each for each in request.doubts(document)] == [True] * doubts
