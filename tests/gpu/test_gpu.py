"""On a real GPU. HOSTAGENT_TEST_DIR names a folder on a disk; the default is /var/tmp."""

import os

import pytest

from hostagent.bench import Case, run_case
from hostagent.bench.storage.runner import Runner
from hostagent.system.gpus import find_gpus
from kit.cli import hostagent

pytestmark = pytest.mark.skipif(not find_gpus(), reason="there is no NVIDIA GPU")
DISK = os.environ.get("HOSTAGENT_TEST_DIR", "/var/tmp")
SMALL = {"size": 64 << 20, "seconds": 0.05, "repeats": 2}


@pytest.fixture(scope="module")
def measure():
    with Runner() as runner:
        yield lambda **settings: runner.run(
            runner.admission.admit(Case(**{"dirs": [DISK], **SMALL, **settings}))
        ).as_json()


@pytest.mark.parametrize("engine", ["posix", "libaio", "io_uring", "kvikio", "cufile"])
@pytest.mark.parametrize("op", ["read", "write"])
@pytest.mark.parametrize(("pattern", "block_size"), [("seq", 4 << 20), ("rand", 64 << 10)])
def test_every_engine_moves_verified_bytes(measure, engine, op, pattern, block_size):
    result = measure(engine=engine, op=op, pattern=pattern, block_size=block_size, threads=3)
    if engine == "cufile" and result["status"] == "unavailable":
        pytest.skip(result["reason"])
    assert (result["status"], result["verified"], result["target"]) == ("ok", True, "gpu"), result["reason"]
    assert result["source"] == "device" or result["data_path"] == "gds"
    paths = ["cufile-compat" if engine == "cufile" else "bounce"]
    paths += ["gds"] * (engine in ("kvikio", "cufile") and os.path.exists("/proc/driver/nvidia-fs"))
    assert result["data_path"] in paths


@pytest.mark.parametrize("target", ["gpu", "host"])
@pytest.mark.parametrize("torch_format", ["legacy", "zip"])
@pytest.mark.parametrize(("engine", "op"), [("torch", "read"), ("torch", "write"), ("torch_fast", "write")])
def test_checkpoints_load_with_plain_torch(measure, engine, op, torch_format, target):
    pytest.importorskip("torch")
    result = measure(engine=engine, op=op, torch_format=torch_format, target=target, size=(130 << 20) + 1028, repeats=1)
    assert (result["status"], result["verified"], result["source"]) == ("ok", True, "device"), result["reason"]


@pytest.mark.parametrize("torch_format", ["legacy", "zip"])
@pytest.mark.parametrize(("block_size", "queue_depth"), [(4096, 1), (12 << 10, 7), (32 << 20, 16)])
def test_the_fast_writer_cuts_a_checkpoint_anywhere(measure, torch_format, block_size, queue_depth):
    pytest.importorskip("torch")
    shape = {"block_size": block_size, "queue_depth": queue_depth, "size": (1 << 20) + 4}
    result = measure(engine="torch_fast", op="write", torch_format=torch_format, **shape)
    assert (result["status"], result["verified"]) == ("ok", True), result["reason"]


@pytest.mark.parametrize("engine", ["posix", "kvikio"])
def test_wrong_bytes_are_found_in_device_memory(mocker, engine):
    mocker.patch("hostagent.bench.storage.scratch.library").return_value.core_fill = lambda *_: None
    assert run_case(Case(dirs=[DISK], engine=engine, threads=2, **SMALL))["verified"] is False


def test_the_command_runs_processes_and_folders_at_once_and_gives_a_verdict():
    flags = ["--size", "64M", "--seconds", "0.05", "--block-size", "1M", "--processes", "2", "--json"]
    document = hostagent("bench", "--dir", f"{DISK},/dev/shm", *flags).json
    (result,), (verdict,) = document["results"], document["verdicts"]
    assert [(part["gpu"], part["source"]) for part in result["parts"]] == [(0, "device"), (0, "memory")] * 2
    assert verdict["copy_mib_per_s"] > 0 and verdict["storage_mib_per_s"] > 0


def test_cufiles_refusal_of_a_tmpfs_is_explained(measure):
    assert "tmpfs" in measure(engine="cufile", dirs=["/dev/shm"], threads=1)["reason"]


def test_doctor_finds_the_gpu_usable():
    checks = hostagent("doctor", "--check", "nvidia_driver,cuda,cupy,kvikio", "--dir", DISK, "--json").host["checks"]
    assert [check["status"] for check in checks] == ["ok"] * 4
