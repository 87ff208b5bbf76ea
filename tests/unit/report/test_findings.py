"""What a report flags, and how it shows that."""

import json
import re

import pytest

from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.html.fleet_page import fleet_page
from kit.simulated_fleet import Fault, Simulation
from tests.result_files import FAULTS, SAMPLE, edit, flagged, probed, shown, sweep


def test_an_outlier_and_a_regression_come_with_the_facts_that_differ(tmp_path):
    found = FleetReport(Simulation(12, 20, faults=FAULTS).write(tmp_path)).document()
    outlier = next(each for each in found["outliers"] if each["host"] == "bot-0003")
    assert outlier["differences"][0] == {"fact": "PCIe width", "value": "8", "usual": "16"}
    assert {each["host"] for each in found["outliers"]} == {"bot-0003", "bot-0007"}
    assert [each["host"] for each in found["regressions"]] == ["bot-0007"] * 3
    fourth_newest = json.loads((tmp_path / "bot-0007/000017.json").read_text())
    assert {each["since"] for each in found["regressions"]} == {fourth_newest["started"]}
    assert "kernel 6.12.9 (was 6.1.0-28-amd64); disk firmware 2.2 (was 2.1)" in shown(tmp_path)


@pytest.mark.parametrize(
    "simulation",
    [
        Simulation(60, 15),
        Simulation(3, 1),
        Simulation(30, 15, run_noise=0.12, faults={0: Fault(0.15, runs=1)}),
        Simulation(30, 15, run_noise=0.001, host_noise=0.001, faults={0: Fault(0.03, runs=2)}),
        Simulation(30, 15, faults={0: Fault(-0.5, runs=3)}),
        Simulation(30, 30, dips=0.03, faults={0: Fault(0.25, runs=1)}),
        Simulation(10, 5, faults={0: Fault(0.18, runs=1)}),
    ],
    ids=[
        "healthy",
        "tiny",
        "within the noise",
        "too small to matter",
        "faster",
        "a dip like earlier ones",
        "a first dip",
    ],
)
def test_no_false_alarm(tmp_path, simulation):
    assert flagged(simulation.write(tmp_path)) == set()


@pytest.mark.parametrize(
    ("simulation", "kinds"),
    [
        (Simulation(3, 1, faults={0: Fault(0.4)}), ["outlier"]),
        (Simulation(1, 6, faults={0: Fault(0.3, runs=1)}), ["regression"]),
        (Simulation(1, 60, faults={0: Fault(0.2, runs=25)}), ["regression"]),
        (Simulation(30, 30, dips=0.03, faults={0: Fault(0.25, runs=3)}), ["outlier", "regression"]),
        (Simulation(10, 5, faults={0: Fault(0.18, runs=2)}), ["outlier", "regression"]),
        (Simulation(10, 5, faults={0: Fault(0.18, runs=1, kernel="7.0")}), ["outlier", "regression"]),
        (Simulation(10, 12, faults={0: Fault(0.18, runs=1)}), ["outlier", "regression"]),
        (Simulation(10, 1, faults={0: Fault(0.18)}), ["outlier"]),
    ],
    ids=[
        *("one of three", "the newest run", "weeks ago", "a dip that stays", "a first dip that stays"),
        *("with a new kernel", "on hardware that never dips", "never faster"),
    ],
)
def test_no_miss(tmp_path, simulation, kinds):
    assert flagged(simulation.write(tmp_path)) == {("bot-0000", kind) for kind in kinds}


def test_a_whole_fleet_that_slowed_down_has_regressions_and_no_outlier(tmp_path):
    Simulation(8, 12, faults=dict.fromkeys(range(8), Fault(0.3, runs=2, kernel="7.0"))).write(tmp_path)
    assert flagged(tmp_path) == {(f"bot-000{number}", "regression") for number in range(8)}


def test_other_hardware_and_other_settings_are_not_compared(tmp_path):
    Simulation(8, 8).write(tmp_path)
    Simulation(1, 8, gpu="NVIDIA T4", prefix="old", scale=0.3).write(tmp_path)

    def by_hand(document):
        del document["request"]
        for result in document["results"]:
            result |= {"engine": "posix", "mib_per_s": 5, "ci95": [4, 6]}

    edit(tmp_path / "bot-0001/000008.json", by_hand)
    assert flagged(tmp_path) == set()
    assert "seq_4m (posix" in shown(tmp_path)


def test_a_case_that_stopped_working_is_flagged(tmp_path):
    Simulation(2, 3).write(tmp_path)
    failure = {"status": "failed", "reason": "wrong data.", "mib_per_s": None, "ci95": None, "latency_us": None}
    edit(tmp_path / "bot-0001/000003.json", lambda document: document["results"][0].update(failure))
    assert "bot-0001 fails the benchmark.\n    seq_4m: failed: wrong data." in shown(tmp_path)
    assert "wrong data." in fleet_page(FleetReport(tmp_path))


def test_one_dip_that_passed_shows_that_the_hardware_has_them(tmp_path):
    def dip(document):
        for result in document["results"]:
            result |= {"mib_per_s": result["mib_per_s"] * 0.8, "ci95": [end * 0.8 for end in result["ci95"]]}

    Simulation(10, 12, faults={0: Fault(0.18, runs=1)}).write(tmp_path)
    edit(tmp_path / "bot-0004/000006.json", dip)
    assert flagged(tmp_path) == set()


@pytest.mark.parametrize(("asked", "findings"), [("auto", {("bot-0001", "failure")}), ("host", set())])
def test_a_host_that_lost_its_gpu_is_flagged(tmp_path, asked, findings):
    def without_gpu(document):
        document["request"]["target"], document["host"]["gpus"] = asked, []
        for result in document["results"]:
            result |= {"target": "host", "gpu": None}

    edit(Simulation(4, 3).write(tmp_path) / "bot-0001/000003.json", without_gpu)
    assert flagged(tmp_path) == findings
    assert ("GPUs 0 (was 1)" in shown(tmp_path)) == bool(findings)


def test_the_page_gives_no_old_figure_as_the_newest(tmp_path):
    Simulation(2, 10).write(tmp_path)
    edit(tmp_path / "bot-0001/000001.json", lambda document: document["results"][0].update(mib_per_s=7777, ci95=None))
    for path in sorted((tmp_path / "bot-0001").iterdir())[1:]:
        edit(path, lambda document: document["results"].pop(0))
    assert "7,777" not in fleet_page(FleetReport(tmp_path))


def test_one_sweep_file_gives_a_heat_map(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps(sweep()))
    text = shown(tmp_path / "sweep.json")
    assert "by block size and queue depth" in text and "8,192" in text and "The disk is the limit." in text


def test_a_heat_map_loses_no_case_and_shows_no_control_code(tmp_path):
    results = [SAMPLE["results"][0] | {"buffer_size": size << 20, "mib_per_s": 1000 + size} for size in (16, 64)]
    results.append(results[0] | {"block_size": 4096, "status": "\x1b[2J"})
    (tmp_path / "sweep.json").write_text(json.dumps(SAMPLE | {"kind": "sweep", "results": results}))
    text = shown(tmp_path / "sweep.json")
    assert "1,016" in text and "1,064" in text and "\x1b" not in text


def test_a_host_that_has_gone_quiet_is_flagged(tmp_path):
    Simulation(3, 20).write(tmp_path)
    for number in range(9, 21):
        (tmp_path / f"bot-0001/{number:06}.json").unlink()
    (tmp_path / "bot-0002/000020.json").unlink()
    (silence,) = FleetReport(tmp_path).document()["silences"]
    assert silence["host"] == "bot-0001" and "no result for 12 days" in silence["what"]


def test_a_lone_host_is_silent_up_to_the_last_collect(tmp_path):
    assert flagged(Simulation(1, 5).write(tmp_path)) == set()
    (tmp_path / "bot-0000/.collected").write_text('{"schema": 1, "asked": "2026-12-01T00:00:00Z"}')
    assert flagged(tmp_path) == {("bot-0000", "silence")}


@pytest.mark.parametrize("update", range(22, 50, 3))
def test_a_slow_decay_is_not_blamed_on_what_changed_along_the_way(tmp_path, update):
    def decay(document):
        document["host"]["gpus"][0]["driver"] = "590.1" if day >= update else "580.95"
        for result in document["results"]:
            share = 0.988 ** (day - 20)
            result |= {"mib_per_s": result["mib_per_s"] * share, "ci95": [end * share for end in result["ci95"]]}

    Simulation(5, 50).write(tmp_path)
    for day in range(21, 51):
        edit(tmp_path / f"bot-0000/{day:06}.json", decay)
    findings = FleetReport(tmp_path).findings
    assert {finding.host for finding in findings} == {"bot-0000"}
    assert [each for finding in findings for each in finding.differences if "driver" in each.fact] == []


def test_a_result_with_a_trailing_comma_is_placed_and_not_condemned(tmp_path):
    (tmp_path / "a.json").write_text('{"schema": 1,\n"results": [],\n}')
    said = FleetReport(tmp_path).skipped[0]["error"]
    assert re.search(r"a.json is damaged: it is not JSON at line [23]", said) and "Remove" not in said


@pytest.mark.parametrize(
    ("better", "odd", "kinds"),
    [("lower", 4, {"outlier"}), ("lower", 1, set()), ("higher", 4, set()), ("higher", 1, {"outlier"})],
)
def test_only_the_worse_side_of_a_probe_is_flagged(tmp_path, better, odd, kinds):
    for number, value in enumerate([odd, 2, 2.01, 1.99, 2.02]):
        probed(tmp_path, f"h{number}", 1, value, better=better)
    assert flagged(tmp_path) == {("h0", kind) for kind in kinds}


@pytest.mark.parametrize("other", [{"unit": "us"}, {"subject": "GPU 1"}, {"settings": {"size": 2}}])
def test_a_probe_is_compared_only_in_one_unit_on_one_subject_with_one_setting(tmp_path, other):
    for day in range(1, 8):
        probed(tmp_path, "h", day, 2)
    probed(tmp_path, "h", 8, 2000, **other)
    assert flagged(tmp_path) == set() and len(FleetReport(tmp_path).groups) == 2


def test_a_probe_that_begins_to_raise_is_flagged_until_it_works_again(tmp_path):
    probed(tmp_path, "h", 1, 2, subject="GPU 0", settings={"size": 8})
    probed(tmp_path, "h", 2, 2, status="failed", reason="it broke.")
    assert flagged(tmp_path) == {("h", "failure")}
    probed(tmp_path, "h", 3, 2, subject="GPU 0", settings={"size": 8})
    assert flagged(tmp_path) == set() and "failed" not in shown(tmp_path)
