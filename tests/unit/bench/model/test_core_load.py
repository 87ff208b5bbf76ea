"""hostagent's own load, on real files, with a stand-in for the GPU."""

import ctypes
import os
import time

import pytest

from hostagent import Failure
from hostagent.bench.model.checksums import pieces_of
from hostagent.bench.model.child import Worker
from hostagent.bench.model.core_load import CoreLoad
from hostagent.bench.model.files import read_model
from hostagent.bench.model.parts import parts_of
from hostagent.bench.storage import kernel
from hostagent.bench.storage.case import Case
from hostagent.bench.storage.places import examine_file
from tests.models import MIB, write_model
from tests.stand_in_gpu import Buffer, StandInGpu


@pytest.fixture
def model(tmp_path):
    return read_model(str(write_model(tmp_path, padding=3)))


def core_load(model, gpu=None, **settings):
    defaults = {"engine": "posix", "threads": 2, "queue_depth": 1, "block_size": MIB}
    case = Case(**defaults | settings, size=model.size, target="gpu" if gpu else "host")
    if case.engine in kernel.PROBES and not kernel.works(case.engine):
        pytest.skip(f"{case.engine} does not work here")
    return CoreLoad(case, gpu)


@pytest.mark.parametrize("with_gpu", [False, True])
@pytest.mark.parametrize("window", [4 * MIB, 5 * MIB, 64 * MIB])
@pytest.mark.parametrize(
    "settings",
    [
        {"threads": 1, "block_size": 4 * MIB},
        {"threads": 16},
        {"threads": 3, "block_size": 64 << 10, "staging_size": 3 * MIB},
        {"threads": 5, "ring_size": 3 * MIB},
        {"threads": 16, "block_size": 256 << 10, "ring_size": 32 * MIB},
        {"engine": "libaio", "queue_depth": 5},
        {"engine": "io_uring", "queue_depth": 16, "block_size": 128 << 10},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_every_byte_is_read_once_and_lands_in_its_place(model, with_gpu, window, settings):
    load, read, checked = core_load(model, StandInGpu() if with_gpu else None, **settings), 0, []
    for part in parts_of(model.shards, window):
        assert sum(extent.end - extent.start for extent in part) <= window
        read += load.load(part, direct=examine_file(part[0].path).direct)
        checked += (pieces := pieces_of(part, model.shards))
        assert load.wrong_tensors(pieces) == set()
        load.release()
    assert read == sum(shard.size for shard in model.shards)
    assert sum(piece.end - piece.start for piece in checked) == model.size
    assert len({piece.tensor.name for piece in checked}) == model.tensors


@pytest.mark.parametrize("with_gpu", [False, True])
def test_one_wrong_byte_and_two_swapped_tensors_are_found(model, with_gpu):
    load, (part,) = core_load(model, StandInGpu() if with_gpu else None), parts_of(model.shards, 64 * MIB)
    pieces, tensors = pieces_of(part, model.shards), {tensor.name: tensor for tensor in model.shards[0].tensors}
    load.load(part, direct=False)
    window = (ctypes.c_ubyte * load._window.size).from_address(load._window.address)
    for offset in tensors["embed"].start, 4 * MIB - 1, 4 * MIB, tensors["embed"].end - 1:
        window[offset] ^= 1
        assert load.wrong_tensors(pieces) == {"embed"}
        window[offset] ^= 1
    left, right = (slice(tensors[name].start, tensors[name].end) for name in ("left", "right"))
    window[left], window[right] = window[right], window[left]
    assert load.wrong_tensors(pieces) == {"left", "right"}


@pytest.mark.parametrize("settings", [{}, {"ring_size": 3 * MIB}])
def test_a_copy_that_is_lost_is_found_and_one_that_fails_is_reported(model, settings):
    (part,) = parts_of(model.shards, 64 * MIB)
    load = core_load(model, StandInGpu(drop_copy=1), **settings)
    load.load(part, direct=False)
    assert load.wrong_tensors(pieces_of(part, model.shards))
    with pytest.raises(Failure, match="CUDA error 700"):
        core_load(model, StandInGpu(fail_copy=2), **settings).load(part, direct=False)


def test_a_released_window_holds_nothing_that_the_next_load_could_pass_with(model):
    load, (part,) = core_load(model, StandInGpu()), parts_of(model.shards, 64 * MIB)
    load.load(part, direct=False)
    window = load._window
    load.release()
    assert bytes(window.host.view) == b"\xa5" * window.size


def test_the_clock_covers_the_windows_allocation_and_not_the_last_loads_leavings(model):
    worker, gpu, times = Worker(), StandInGpu(), []
    worker._device, gpu.allocate = gpu, lambda size: times.append(time.monotonic_ns()) or Buffer(size)
    settings = core_load(model, gpu).settings.as_json()
    spent = worker.load_by_core(settings, parts_of(model.shards, 64 * MIB)[0], direct=False)
    assert [spent["began_ns"] < each < spent["ended_ns"] for each in times] == [False, True]


def test_a_file_that_shrinks_during_the_run_is_reported(model):
    os.truncate(model.shards[1].path, MIB + 5)
    with pytest.raises(Failure, match="a short read"):
        core_load(model).load(parts_of(model.shards, 64 * MIB)[0], direct=False)


def test_only_a_file_larger_than_the_window_is_cut(model):
    def cuts(window):
        return [[(int(path[-22]), start // MIB) for path, start, _ in part] for part in parts_of(model.shards, window)]

    assert cuts(5 * MIB) == [[(1, 0)], [(2, 0), (3, 0)]]
    assert cuts(4 * MIB) == [[(1, 0)], [(1, 4), (2, 0), (3, 0)]]
