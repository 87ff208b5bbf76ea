"""A model into a real GPU. A library that is not installed is skipped; one that is must run."""

import importlib.metadata
import os
import tempfile
from pathlib import Path

import pytest

from hostagent.bench.model.case import ModelCase
from hostagent.bench.model.checksums import pieces_of
from hostagent.bench.model.core_load import CoreLoad
from hostagent.bench.model.files import read_model
from hostagent.bench.model.loaders import LOADERS, OWN
from hostagent.bench.model.parts import parts_of
from hostagent.bench.model.runner import ModelRunner
from hostagent.bench.storage.case import Case
from hostagent.bench.storage.core.gpu import Gpu
from hostagent.bench.storage.sampling import WrongData
from hostagent.system.gpus import find_gpus
from kit.cli import hostagent
from tests.models import FIRST, MIB, SECOND, flip_a_byte, write_model

pytestmark = pytest.mark.skipif(not find_gpus(), reason="there is no NVIDIA GPU")
DISK = os.environ.get("HOSTAGENT_TEST_DIR", "/var/tmp")
LARGE = {"large": ("BF16", [8192, 8191])}


@pytest.fixture
def model(request):
    with tempfile.TemporaryDirectory(dir=getattr(request, "param", DISK)) as folder:
        yield write_model(Path(folder), (FIRST, SECOND, LARGE))


@pytest.mark.parametrize(
    "settings",
    [
        {"engine": "posix", "threads": 8},
        {"engine": "posix", "threads": 8, "ring_size": 16 * MIB},
        {"engine": "libaio", "threads": 2, "queue_depth": 8},
        {"engine": "io_uring", "threads": 1, "queue_depth": 16},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_each_way_of_staging_puts_every_tensor_in_device_memory(model, settings):
    shards = read_model(str(model)).shards
    load = CoreLoad(Case(**{"queue_depth": 1} | settings, block_size=MIB, size=128 * MIB, target="gpu"), Gpu(0))
    for part in parts_of(shards, 48 * MIB):
        load.load(part, direct=True)
        assert load.wrong_tensors(pieces_of(part, shards)) == set()
    load.close()


@pytest.mark.parametrize("model", [DISK, "/dev/shm"], indirect=True)
@pytest.mark.parametrize("loader", LOADERS, ids=lambda loader: loader.label)
def test_each_loader_gives_the_right_bytes_and_a_wrong_one_is_found(model, loader):
    if loader is not OWN and not any(importlib.metadata.distributions(name=loader.package)):
        pytest.skip(f"{loader.package} is not installed")
    with ModelRunner(ModelCase(path=str(model), target="gpu", seconds=0.02)) as runner:
        for cached in runner.cache_states:
            assert (runner.sample(loader, cached).from_device < 0.05) == cached
        flip_a_byte(runner.model.shards[2].path, 100 * MIB)
        with pytest.raises(WrongData, match="`large`"):
            runner.sample(loader, cached=True)


def test_the_command_goes_through_a_window_and_gives_a_verdict(model):
    document = hostagent("bench", "--model", model, "--window", "32M", "--seconds", "0.05", "--json").json
    (result,) = document["results"]
    assert (result["verified"], result["target"], result["source"], result["window"]) == (
        True,
        "gpu",
        "device",
        32 * MIB,
    )
    assert [verdict["copy_mib_per_s"] > 0 for verdict in document["verdicts"]] == [True, True]
