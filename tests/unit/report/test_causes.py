"""What a fleet's keeper is told: each cause once, and which hosts are fit."""

import json
import shutil

import pytest

from hostagent.bench.measurement import Measurement
from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.html.fleet_page import fleet_page
from kit.simulated_fleet import Fault, Simulation, write_verdict
from tests.result_files import SAMPLE, edit, flagged, shown

SEVEN_GPUS = {
    "name": "gpus",
    "status": "fail",
    "detail": "7 GPUs, expected 8",
    "fix": "Reseat it.",
    "action": "replace",
}


def causes(folder, hosts=64, runs=8, **simulation):
    return FleetReport(Simulation(hosts, runs, **simulation).write(folder)).causes


@pytest.mark.parametrize("runs", [1, 4])
def test_a_driver_update_that_costs_every_host_is_one_finding(tmp_path, runs):
    (cause,) = causes(tmp_path, faults=dict.fromkeys(range(64), Fault(0.15, runs, driver="590.44")))
    assert cause.title == f"64 hosts became 15% slower on 2026-09-{29 - runs}."
    assert sorted(line.partition(":")[0] for line in cause.evidence[:3]) == ["rand_4k", "rand_64k", "seq_4m"]
    assert cause.sentences[3:] == ["What changed with it: GPU driver 590.44 (was 580.95).", "Hosts: bot-[0000:0063]."]
    assert len(shown(tmp_path).splitlines()) < 20


def test_a_change_is_not_held_against_the_hosts_that_it_did_not_slow(tmp_path):
    faults = {number: Fault(0.15 * (number < 5), 3, driver="590.44") for number in range(30)}
    (cause,) = causes(tmp_path, 30, faults=faults)
    assert cause.hosts == [f"bot-000{number}" for number in range(5)]


def test_a_worse_fault_does_not_hide_in_a_common_one(tmp_path):
    faults = dict.fromkeys(range(20), Fault(0.15, 3, driver="590.44")) | {9: Fault(0.6, 3, driver="590.44")}
    common, worse = causes(tmp_path, 20, faults=faults)
    assert len(common.hosts) == 19 and worse.hosts == ["bot-0009"]


@pytest.mark.parametrize(("hosts", "slow", "runs"), [(64, 32, 8), (64, 32, 1), (64, 44, 3), (4, 2, 1)])
def test_two_groups_and_what_tells_them_apart(tmp_path, hosts, slow, runs):
    (cause,) = causes(tmp_path, hosts, runs, faults=dict.fromkeys(range(slow), Fault(0.5, firmware="1.9")))
    assert cause.title.startswith(f"Two groups: {slow} hosts are ") and cause.title.endswith(
        f"the other {hosts - slow}."
    )
    assert cause.evidence[-1] == "What tells them apart: disk firmware 1.9 (others: 2.1)."


def test_hosts_that_an_upgrade_has_not_reached_yet_are_not_a_slow_group(tmp_path):
    assert causes(tmp_path, 20, faults=dict.fromkeys(range(8), Fault(-0.5, 3, driver="590.44"))) == []


def test_a_fact_that_some_of_a_slow_group_have_by_chance_is_not_blamed(tmp_path):
    faults = {number: Fault(0.5 * (number % 2), kernel=f"6.{number % 3}") for number in range(64)}
    (cause,) = causes(tmp_path, runs=2, faults=faults)
    assert len(cause.hosts) == 32 and cause.evidence[-1] == "No recorded fact explains it."


@pytest.mark.parametrize(
    ("fault", "fact"),
    [
        (Fault(0, disk="QL2000"), "disk QL2000 (others: NV4000)"),
        (Fault(0.4, disk="QL2000"), "disk QL2000 (others: NV4000)"),
        (Fault(0, cpus=16), "CPUs 16 (others: 32)"),
        (Fault(0, pcie_width=4), "PCIe width 4 (others: 16)"),
    ],
)
def test_the_odd_one_of_a_group_is_named_and_still_compared(tmp_path, fault, fact):
    (cause,) = causes(tmp_path, runs=2, faults={5: fault})
    assert cause.title.startswith("bot-0005 is the odd one of its group") and ("slower" in cause.title) == bool(
        fault.loss
    )
    assert cause.evidence[-1] == f"What sets it apart: {fact}."
    assert len(FleetReport(tmp_path).by_hardware()) == 1


@pytest.mark.parametrize(
    "faults", [dict.fromkeys(range(3), Fault(0.3, disk="QL2000")), {0: Fault(0, cpus=64)}], ids=["a batch", "larger"]
)
def test_other_hardware_that_may_be_meant_is_not_odd(tmp_path, faults):
    assert causes(tmp_path, 12, 2, faults=faults) == []


def test_a_run_on_another_disk_or_an_expectation_makes_no_host_odd(tmp_path):
    def elsewhere(document):
        del document["request"]
        document["host"]["storage"][0]["model"] = "BOOT"
        for result in document["results"]:
            result["dir"] = "/home"

    Simulation(6, 3, faults={0: Fault(0, cpus=16)}).write(tmp_path)
    edit(tmp_path / "bot-0001/000003.json", elsewhere)
    assert flagged(tmp_path) == {("bot-0000", "odd")}
    write_verdict(tmp_path / "bot-0000", {"name": "cpus", "detail": "16 CPUs"}, checked="2026-09-24T00:00:00Z")
    assert flagged(tmp_path) == set()


@pytest.mark.parametrize(("hosts", "loss"), [(1, 0.4), (64, 0.4), (64, 0.95)])
def test_one_slow_gpu_among_a_hosts_parts(tmp_path, hosts, loss):
    (cause,) = causes(tmp_path, hosts, 2, gpus=8, faults={0: Fault(0, gpu_loss=loss)})
    assert cause.title == "bot-0000 has a slow GPU." and all(": GPU 7 reached" in line for line in cause.evidence)
    assert {each["host"] for each in FleetReport(tmp_path).document()["slow_parts"]} == {"bot-0000"}


def test_a_gpu_that_is_slower_on_every_host_is_how_they_are_built(tmp_path):
    assert causes(tmp_path, 8, 2, gpus=8, faults=dict.fromkeys(range(8), Fault(0, gpu_loss=0.4))) == []


def write_gemm(folder, host, day, values, driver="580"):
    rows = [
        Measurement(probe="gemm", name="gemm", subject=f"GPU {gpu}", unit="TFLOP/s", value=value).as_json()
        for gpu, value in enumerate(values)
    ]
    facts = SAMPLE["host"] | {"hostname": host, "gpus": [{"name": "H100", "driver": driver}] * len(values)}
    document = {"schema": 1, "started": f"2026-10-{day:02}T00:00:00Z", "host": facts, "results": rows}
    (folder / f"{host}-{day}.json").write_text(json.dumps(document))


@pytest.mark.parametrize("hosts", [1, 5])
def test_a_probe_names_the_slow_gpu(tmp_path, hosts):
    for number in range(hosts):
        write_gemm(tmp_path, f"h{number}", 1, [650, 655, 660, 660 if number else 400])
    (cause,) = FleetReport(tmp_path).causes
    assert cause.hosts == ["h0"] and "GPU 3" in cause.evidence[0] and "400 TFLOP/s" in cause.evidence[0]


def test_a_change_that_slows_every_gpu_is_one_line(tmp_path):
    for number in range(4):
        for day in range(1, 9):
            write_gemm(tmp_path, f"h{number}", day, [500 if day > 6 else 625] * 8, "590" if day > 6 else "580")
    (cause,) = FleetReport(tmp_path).causes
    assert cause.evidence[:-1] == ["gemm (GPU [0:7]): 500 TFLOP/s, 20% below the 625 of their own past, on 4 hosts."]


@pytest.mark.parametrize("hosts", [4, 64])
def test_a_p99_twenty_times_its_peers(tmp_path, hosts):
    (cause,) = causes(tmp_path, hosts, 2, faults={2: Fault(0, tail=20)})
    assert cause.hosts == ["bot-0002"] and "p99 latency" in cause.evidence[0]
    assert [round(it["value"] / it["usual"], -1) for it in FleetReport(tmp_path).document()["long_tails"]] == [20] * 3


def test_a_deeper_queue_explains_a_longer_wait(tmp_path):
    Simulation(8, 1, faults={2: Fault(0, tail=16)}).write(tmp_path)
    edit(tmp_path / "bot-0002/000001.json", lambda document: [row.update(threads=16) for row in document["results"]])
    assert flagged(tmp_path) == set()


def test_the_worst_comes_first_and_like_faults_share_a_cause(tmp_path):
    faults = {0: Fault(0.25), 1: Fault(0.5, 3, kernel="7.0"), 2: Fault(0.5, 3, kernel="7.0")}
    Simulation(20, 8, faults=faults).write(tmp_path)
    failure = {"status": "failed", "reason": "wrong data.", "mib_per_s": None}
    edit(tmp_path / "bot-0003/000008.json", lambda document: document["results"][0].update(failure))
    now = {"checked": "2026-09-29T00:00:00Z"}
    write_verdict(tmp_path / "bot-0004", {"name": "xid", "status": "unknown", "detail": "no kernel log"}, **now)
    write_verdict(tmp_path / "bot-0005", SEVEN_GPUS, **now)
    write_verdict(tmp_path / "new", SEVEN_GPUS | {"detail": "6 GPUs, expected 8"}, **now)
    write_verdict(tmp_path / "bot-0000", **now)
    report = FleetReport(tmp_path)
    assert [(cause.state, *cause.hosts) for cause in report.causes] == [
        ("unfit", "bot-0005", "new"),
        ("flagged", "bot-0003"),
        ("flagged", "bot-0001", "bot-0002"),
        ("flagged", "bot-0000"),
        ("unknown", "bot-0004"),
    ]
    assert report.headline() == "14 of 21 hosts are fit. 2 unfit, 4 flagged, 1 unknown."
    assert report.causes[0].evidence == ["bot-0005: 7 GPUs, expected 8.", "new: 6 GPUs, expected 8."]
    assert report.causes[0].advice == "Reseat it. Action: replace."


def test_a_host_that_nothing_has_judged_is_not_fit(tmp_path):
    Simulation(2, 12, gpu="NVIDIA T4", prefix="rare").write(tmp_path)
    assert FleetReport(tmp_path).headline() == "Nothing is flagged, but too little is known to call any host fit."
    Simulation(3, 12).write(tmp_path)
    (tmp_path / "rare-0000/.health.json").write_text('{"schema": 1, "health": null}')
    report = FleetReport(tmp_path)
    assert report.document()["states"]["unknown"] == ["rare-0000", "rare-0001"] and not report.has_faults
    assert report.headline() == "3 of 5 hosts are fit. 2 unknown."


@pytest.mark.parametrize(("checks", "state"), [((), "unknown"), ((SEVEN_GPUS,), "unfit")])
def test_the_verdict_of_a_host_that_no_longer_answers_cannot_make_it_fit(tmp_path, checks, state):
    write_verdict(tmp_path / "gone", *checks, checked="2026-10-01T00:00:00Z")
    (tmp_path / "gone/.collected").write_text('{"schema": 1, "asked": "2026-10-01T06:00:00Z"}')
    assert FleetReport(tmp_path).states == {"gone": state}


@pytest.mark.parametrize(
    "damage",
    [{"checks": []}, {"checks": [{"name": 1, "status": "fail", "detail": ""}]}, {"checked": 5}, {"workers": [1]}],
)
def test_a_damaged_verdict_is_named_and_hides_no_other(tmp_path, damage):
    write_verdict(tmp_path / "good")
    shutil.copytree(tmp_path / "good", tmp_path / "bad")
    edit(tmp_path / "bad/.health.json", lambda document: document["health"].update(damage))
    report = FleetReport(tmp_path)
    assert report.states == {"bad": "unknown", "good": "fit"}
    assert [each["file"] for each in report.skipped] == [f"{tmp_path}/bad/.health.json"]
    assert "its verdict cannot be read" in (page := fleet_page(report)) and "<code>hostagent collect</code>" in page
