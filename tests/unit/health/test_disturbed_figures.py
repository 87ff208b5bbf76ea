"""A disturbed figure says nothing against its host."""

import pytest

from hostagent.bench.disturbance import Disturbance
from hostagent.bench.measurement import Measurement
from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.fleet_csv import fleet_csv
from hostagent.controller.report.html.fleet_page import fleet_page
from hostagent.health import peers
from hostagent.health.floors import judge
from hostagent.health.learning import learnt_step
from hostagent.health.verdict import Health
from tests.result_files import flagged, probed

HOG = [Disturbance("cpu", "stress (pid 412) took 31% of CPU 2")]
NOISE = {"probe": "noise", "name": "noise", "unit": "%", "better": "lower"}


def gemm(value, disturbances=()):
    return Measurement(probe="gemm", name="gemm", unit="TFLOP/s", value=value, disturbances=disturbances)


@pytest.mark.parametrize(
    ("newest", "before", "status"),
    [
        ([gemm(300)], [gemm(300)], "fail"),
        ([gemm(300, HOG)], [gemm(300)], "unknown"),
        ([gemm(300, HOG)], [gemm(300, HOG)], "unknown"),
        ([gemm(300)], [gemm(300, HOG)], "warn"),
        ([gemm(300), gemm(200, HOG)], [gemm(300)], "unknown"),
        ([gemm(650, HOG)], [gemm(300)], "ok"),
    ],
)
def test_only_two_undisturbed_misses_fail(newest, before, status):
    (finding,) = judge(newest, before, {"gemm": 600})
    assert finding.status == status and ("stress" in finding.detail) == (status == "unknown")


def test_noise_above_its_ceiling_fails_with_its_cause_and_condemns_no_hardware():
    noisy, calm = (Measurement(**NOISE, value=value, disturbances=HOG) for value in (40, 0.2))
    (finding,) = judge([noisy], [noisy], {"noise": 1}, lambda: [calm])
    assert (finding.status, finding.action) == ("fail", "none") and "stress" in finding.detail
    assert [each.status for each in judge([calm], [noisy], {"noise": 1})] == ["ok"]


def test_it_sets_no_floor_and_is_no_outlier_among_peers():
    figures = [gemm(600), gemm(600), gemm(600), gemm(100, HOG), Measurement(**NOISE, value=0.1)]
    healths = {str(number): Health([], figures=[each]) for number, each in enumerate(figures)}
    assert not any(peers.odd_figures(healths).values())
    learnt = learnt_step({"0": healths["3"]}) + learnt_step({"0": healths["4"]})
    assert "[step.floor]" not in learnt and "No floor was learnt for gemm" in learnt


@pytest.mark.parametrize(("disturbances", "kinds"), [((), {"regression", "outlier"}), (HOG, set())])
def test_it_is_shown_in_the_report_and_starts_no_regression(tmp_path, disturbances, kinds):
    for day in range(1, 16):
        for host in "abcd":
            is_slow = host == "a" and day > 11
            probed(tmp_path, host, day, 20 if is_slow else 10, disturbances=disturbances if is_slow else ())
    report = FleetReport(tmp_path)
    assert flagged(tmp_path) == {("a", kind) for kind in kinds}
    assert (" (disturbed)" in fleet_page(report)) == bool(disturbances)
    assert "".join(fleet_csv(report)).count(",cpu\n") == 4 * len(disturbances)


@pytest.mark.parametrize(("later", "is_flagged"), [(0.3, False), (4, True)])
def test_the_report_draws_the_trend_of_noise_and_flags_only_a_rise_that_matters(tmp_path, later, is_flagged):
    for day in range(1, 16):
        probed(tmp_path, "a", day, later if day > 11 else 0.1, **NOISE, disturbances=HOG)
    report = FleetReport(tmp_path)
    assert [(each.kind, each.usual) for each in report.findings] == [("regression", 0.1)] * is_flagged
    assert "History, %" in fleet_page(report)
