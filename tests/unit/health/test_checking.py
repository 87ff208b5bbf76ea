"""What clears a fault, and what does not."""

from dataclasses import asdict

import pytest

from hostagent.bench import results
from hostagent.bench.measurement import Measurement
from hostagent.health import quick, stored_results
from hostagent.health.finding import Code, Finding, reason_of
from hostagent.health.gate import checking
from hostagent.health.gate.state import State
from hostagent.health.isolation import Said
from hostagent.health.settings import Settings
from hostagent.health.verdict import Health

SETTINGS = Settings(schedule="daily")


@pytest.fixture
def verdict(mocker, tmp_path):
    mocker.patch.multiple(stored_results, RESULTS=tmp_path, machine_id=str, Installed=mocker.Mock(load=lambda: None))

    def verdict(fault, *findings, **kept):
        mocker.patch.object(checking, "quick_level", return_value=Health(list(findings)))
        return checking.check_only(SETTINGS, State(faults=[fault], **kept), with_results=True).verdict

    return verdict


def test_a_gpus_fault_is_not_cleared_by_the_gpus_that_still_answer(verdict):
    fault, others = Finding("gpu_remap", "fail", "GPU 3"), Finding("gpu_remap", "ok", "")
    assert verdict(fault, others, Finding("gpu_driver", "unknown", "GPU 3")) == "unfit"
    assert verdict(fault, Finding("gpu_driver", "warn", "no driver")) == "unfit"
    assert verdict(fault, others, Finding("gpu_driver", "ok", "")) == "fit"


def test_wrong_data_is_cleared_by_no_crash_and_by_a_clean_run_only_in_a_later_boot(verdict, tmp_path):
    def run(**outcome):
        row = Measurement(probe="gemm", name="gemm", unit="TFLOP/s", **outcome).as_json()
        document = {"schema": 1, "started": "2026-01-01T00:00:00Z", "host": {}, "request": SETTINGS.parameters()}
        results.save(document | {"results": [row]}, tmp_path)

    fault = Finding("gemm", "fail", "wrong")
    run(status="failed", reason="it crashed.")
    assert verdict(fault) == "unfit"
    run(value=650)
    assert (verdict(fault, wrong_data=[fault]), verdict(fault)) == ("unfit", "fit")


def test_a_reason_is_one_printable_line():
    assert reason_of([Finding("a", "fail", "bad\0id\n\x1b[2J")]) == "a: bad?id ?[2J"


def test_a_gpu_that_fell_off_the_bus_has_one_cause_and_one_action(mocker):
    def said(finding, **found):
        return Said([{"findings": [asdict(finding)], "found": found, "memory": {}}], None)

    xid = Finding("xid", "fail", "Xid 79", action="reboot", code=Code.GPU_LOST)
    driver = Finding("gpu_driver", "fail", "GPU 3 is lost", action="reboot", code=Code.GPU_LOST)
    mocker.patch(
        "hostagent.health.running.run_apart", return_value={"kernel_log": said(xid), "gpus": said(driver, gpus=7)}
    )
    health = quick.quick_level(Settings(expect={"gpus": 8}), {})
    assert (len(health.faults), health.action) == (1, "reboot")
