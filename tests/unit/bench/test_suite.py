import json

import pytest

from hostagent import Failure
from hostagent.base.registry import use_extensions
from hostagent.bench.measurement import Measurement, measurements_in
from hostagent.bench.request import Request
from hostagent.bench.suite import passed, run_suite
from hostagent.bench.watch import Watch
from kit.cli import ROOT


def measure(write, body):
    code = f"from hostagent import Probe\nclass Mine(Probe):\n  unit = 's'\n  def measure(self):\n    {body}"
    use_extensions(write("", {"probes/mine.py": code}))
    return run_suite(["mine"], [], print)


def test_a_probes_samples_give_a_median_and_an_interval(write):
    document = measure(write, "yield self.measured([3, 1, 2, 6, 5, 4], 'a', verified=True, size=8)")
    (found,) = measurements_in(document)
    assert (found.value, found.interval, found.verified, found.settings) == (3.5, (1, 6), True, {"size": 8})
    assert passed(document)


@pytest.mark.parametrize(
    "body",
    [
        "yield self.measured([1], verified=False)",
        "yield self.measured([])",
        "yield self.measured([0])",
        "yield self.measured([float('nan')])",
        "yield self.measured([1], 0)",
        "yield self.measured([1], size=object())",
        "yield 5",
        "return []",
        "1 / 0",
        "raise KeyboardInterrupt",
    ],
)
def test_a_probe_that_goes_wrong_gives_no_figure_and_a_file_that_opens(write, body):
    document = measure(write, body)
    assert [(each.status, each.value) for each in measurements_in(document)] == [("failed", None)]
    assert not passed(document)


def test_a_released_storage_row_comes_back_whole():
    for row in json.loads((ROOT / "tests/samples/result-1.json").read_text())["results"]:
        assert Measurement.from_json(row).as_json() == row


def test_a_probe_that_misspells_better_is_refused_before_anything_is_measured(write):
    with pytest.raises(Failure, match="bad `unit` or `better`"):
        measure(write, "yield self.measured([1])\n  better = 'less'")


def test_a_floor_holds_for_each_setting(write, mocker):
    mocker.patch.object(Watch, "disturbances", return_value=[])  # by other tests
    document = measure(write, "yield self.measured([900], 'a', bits=16); yield self.measured([5], 'a', bits=32)")
    request = Request("/d", 1 << 30, "auto", "auto", [], 1, {"mine": 600}, ["mine"])
    assert [each.split(" reached")[0] for each in request.complaints(document)] == ["mine on a, bits 32"]
