"""On a real GPU that nothing else uses, so run tests/gpu with -n0. These come first, before a test takes a context."""

import subprocess
import sys

import pytest

from hostagent.system.gpus import find_gpus
from kit.cli import hostagent

pytestmark = pytest.mark.skipif(not find_gpus(), reason="there is no NVIDIA GPU")


def test_health_reads_the_gpu_and_every_probe_gives_a_verified_figure():
    health = hostagent("health", "--level", "full", "--json", code=None).host["health"]
    of_gpu = {
        each["name"]: each["status"] for each in health["checks"] if each["name"].startswith(("gpu", "pcie", "fab"))
    }
    assert set(of_gpu.values()) == {"ok"} and {"gpu_driver", "gpu_slowdown", "pcie_replays"} <= of_gpu.keys(), health[
        "checks"
    ]
    assert list(health["found"]["gpu_model"].values()) == [gpu["name"] for gpu in find_gpus()]
    assert list(health["found"]["pcie_width"].values()) == [gpu["pcie_width"] for gpu in find_gpus()]
    verified = {row["case"] for row in health["figures"] if row["verified"]}
    assert verified == {"seq_4m", "rand_64k", "rand_4k", "gemm", "gpu_memory", "host_to_gpu"}, health["checks"]


def test_health_measures_nothing_beside_a_process_on_the_gpu():
    holder = [sys.executable, "-c", "import cupy; held = cupy.empty(1); print(flush=True); input()"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert hostagent("health", "--level", "full", "--json", code=None).host["health"]["figures"] == []
