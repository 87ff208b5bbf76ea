"""A real process on a real GPU. Only Slurm's controller is made up."""

import os
import subprocess
import sys

import pytest

from hostagent.health import quick
from hostagent.health.remedies import strays
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers, slurm
from hostagent.system.gpus import find_gpus

pytestmark = pytest.mark.skipif(not find_gpus(), reason="there is no NVIDIA GPU")
HOLDER = "import cupy, time; held = cupy.ones(8 << 30, 'uint8'); print(flush=True); time.sleep(300)"


def test_a_finished_jobs_process_is_a_fault_and_is_ended_and_any_other_is_left(monkeypatch):
    def hold(**variables):
        process = subprocess.Popen([sys.executable, "-c", HOLDER], env=os.environ | variables, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    stray, running, strange = holders = hold(SLURM_JOB_ID="7"), hold(SLURM_JOB_ID="8"), hold(SLURM_JOB_ID="")

    class Node(slurm.Slurm):
        def busy(self):
            return False

        def strays(self):
            return super().strays() & {each.pid for each in holders}

    def findings():
        return [each for each in quick.quick_level(Settings(), {}).checks if each.name == "strays"]

    workers = Workers()
    workers.all = [Node("slurm")]
    monkeypatch.setattr(slurm, "_ask", lambda *_: "8")
    monkeypatch.setattr(slurm, "node_name", lambda: "n1")
    for module in quick, strays:
        monkeypatch.setattr(module, "Workers", lambda: workers)
    try:
        print(found := findings())
        faults = [each for each in found if each.status == "fail"]
        assert [f"pid {stray.pid})" in each.detail and "GiB" in each.detail for each in faults] == [True]
        strays.Strays(Settings()).run(faults)
        assert stray.wait(10) and running.poll() is None and strange.poll() is None
        assert {each.status for each in findings()} == {"warn"}
    finally:
        for each in holders:
            each.kill()
