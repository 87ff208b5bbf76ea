"""The C core, on real files, with a stand-in for the GPU."""

import contextlib
import itertools
import os
import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent import Failure
from hostagent.bench.storage import kernel
from hostagent.bench.storage.case import Case
from hostagent.bench.storage.core.bindings import bucket_middle, bucket_of, library
from hostagent.bench.storage.engines import Assignment, open_engine
from hostagent.bench.storage.layout import buffer_bytes
from hostagent.bench.storage.places import examine_folder
from hostagent.bench.storage.scratch import ScratchFiles
from tests.stand_in_gpu import StandInGpu

MIB = 1 << 20


@pytest.fixture
def prepare(tmp_path):
    with contextlib.ExitStack() as stack:

        def prepare(gpu=None, size=6 * MIB, **settings):
            defaults = {"engine": "posix", "threads": 1, "queue_depth": 1, "block_size": 4096}
            case = Case(**defaults | settings, size=size, target="gpu" if gpu else "host")
            if case.engine in kernel.PROBES and not kernel.works(case.engine):
                pytest.skip(f"{case.engine} does not work here")
            storage, files = examine_folder(str(tmp_path)), stack.enter_context(contextlib.closing(ScratchFiles()))
            (scratch,) = files.provide([storage], size, to_read=True)
            engine = open_engine(Assignment(case, storage.path, scratch.path, size, storage.direct, scratch.seed), gpu)
            stack.callback(engine.close)
            engine.arm(seed=7)
            return engine, scratch.file.fileno()

        yield prepare


def swap(descriptor, first, second, block):
    one, other = os.pread(descriptor, block, first * block), os.pread(descriptor, block, second * block)
    os.pwrite(descriptor, other, first * block)
    os.pwrite(descriptor, one, second * block)
    os.fsync(descriptor)


@pytest.mark.parametrize("with_gpu", [False, True])
@pytest.mark.parametrize("op", ["read", "write"])
@pytest.mark.parametrize(("pattern", "block_size"), [("seq", 3 * MIB), ("rand", 96 << 10)])
@pytest.mark.parametrize(
    "settings",
    [
        {"engine": "posix", "threads": 3},
        {"engine": "posix", "threads": 5, "ring_size": 9 * MIB},
        {"engine": "libaio", "queue_depth": 5, "threads": 2},
        {"engine": "libaio", "queue_depth": 4, "submit": "single", "overlap": "sequential"},
        {"engine": "io_uring", "queue_depth": 50, "staging_size": 512 << 10},
        {"engine": "io_uring", "queue_depth": 3, "submit": "single", "sqpoll": True},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_pass_moves_every_block_once_and_verifies(prepare, with_gpu, op, pattern, block_size, settings):
    engine, _ = prepare(
        StandInGpu() if with_gpu else None, 33 * MIB, op=op, pattern=pattern, block_size=block_size, **settings
    )
    sample = engine.run(0, 0)
    assert (sample.bytes, engine.wrong_blocks()) == (33 * MIB, 0)
    assert sum(count for _, count in sample.latencies) == 33 * MIB // block_size


@pytest.mark.parametrize("ring_size", [None, 4 * MIB])
def test_a_timed_sample_goes_round_the_file(prepare, ring_size):
    engine, _ = prepare(StandInGpu(), size=8192, pattern="rand", threads=2, ring_size=ring_size)
    sample = engine.run(0, 200_000_000)
    assert sample.bytes > 8192 and sample.ended_ns - sample.began_ns >= 200_000_000
    assert engine.wrong_blocks() == 0


def test_small_reads_share_a_copy(prepare):
    engine, _ = prepare(gpu := StandInGpu())
    engine.run(0, 0)
    assert gpu.copies < 6 * MIB // 4096 // 50


@pytest.mark.parametrize("settings", [{"op": "read"}, {"op": "write"}, {"ring_size": 8 * MIB}])
def test_a_dropped_copy_is_found(prepare, settings):
    engine, _ = prepare(StandInGpu(drop_copy=2), size=12 * MIB, block_size=4 * MIB, **settings)
    engine.run(0, 0)
    assert engine.wrong_blocks() == 1


@pytest.mark.parametrize("op", ["read", "write"])
@pytest.mark.parametrize("batches", [True, False, None])
def test_threads_copy_in_batches_where_the_driver_can(prepare, op, batches):
    engine, _ = prepare(
        gpu := StandInGpu(batches=batches), op=op, threads=6, block_size=64 << 10, staging_size=256 << 10
    )
    assert (engine.run(0, 0).bytes, engine.wrong_blocks()) == (6 * MIB, 0)
    assert gpu.copies >= 96 and bool(gpu.batches) == bool(batches)


@pytest.mark.parametrize("pattern", ["seq", "rand"])
def test_a_block_larger_than_the_staging_is_read_in_pieces_and_timed_whole(prepare, pattern):
    engine, _ = prepare(gpu := StandInGpu(), size=8 * MIB, block_size=4 * MIB, staging_size=2 * MIB, pattern=pattern)
    sample = engine.run(0, 0)
    assert (sample.bytes, gpu.copies, engine.wrong_blocks()) == (8 * MIB, 32, 0)
    last = sorted(engine._landed)
    assert last == list(range(last[0], last[0] + 9 * MIB // 4, MIB // 4)), "the pieces of a block stay together"
    assert sum(count for _, count in sample.latencies) == 2


def test_two_swapped_blocks_are_found_in_a_read(prepare):
    engine, file = prepare(StandInGpu(), size=MIB)
    swap(file, 3, 200, 4096)
    engine.run(0, 0)
    assert engine.wrong_blocks() == 2


def test_reads_into_host_memory_check_more_than_their_one_buffer(prepare):
    engine, file = prepare(size=8 * 4096)
    swap(file, 1, 2, 4096)
    engine.run(0, 0)
    assert engine.wrong_blocks() > 0


def test_swapped_and_stale_blocks_are_found_in_a_write(prepare):
    engine, file = prepare(size=MIB, op="write")
    engine.run(0, 0)
    swap(file, 3, 200, 4096)
    assert engine.wrong_blocks() == 2
    engine.arm(seed=8)
    assert engine.wrong_blocks() == MIB // 4096


@pytest.mark.parametrize("name", ["posix", "libaio", "io_uring"])
def test_a_short_read_fails(prepare, name):
    engine, file = prepare(engine=name, block_size=MIB, threads=2, queue_depth=1 if name == "posix" else 2)
    os.ftruncate(file, 6 * MIB - 4096)
    with pytest.raises(Failure, match="a short read at offset 5242880: 1044480 of 1048576 bytes"):
        engine.run(0, 0)


@pytest.mark.parametrize("settings", [{"engine": "libaio", "queue_depth": 8}, {"threads": 3, "ring_size": MIB}])
def test_a_driver_error_fails(prepare, settings):
    engine, _ = prepare(StandInGpu(fail_copy=1), **settings)
    with pytest.raises(Failure, match="CUDA error 700"):
        engine.run(0, 0)


@given(st.integers(1, 700), st.integers(0, 2**64 - 1))
def test_the_random_order_is_a_permutation(count, key):
    assert sorted(library().core_shuffle(index, count, key) for index in range(count)) == list(range(count))


def test_the_random_order_is_no_stride_and_is_new_for_each_seed():
    first, second = ([library().core_shuffle(index, 1 << 18, key) for index in range(1000)] for key in (1, 2))
    assert len({(after - before) % (1 << 18) for before, after in itertools.pairwise(first)}) > 900
    assert len(set(first) & set(second)) < 50


@given(st.integers(32, 2**62))
def test_a_latency_is_kept_within_two_percent(nanoseconds):
    assert bucket_middle(bucket_of(nanoseconds)) == pytest.approx(nanoseconds, rel=0.02)


def test_a_short_write_fails(prepare):
    engine, _ = prepare(op="write", block_size=4 * MIB, size=4 * MIB)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MIB, limits[1]))
    try:
        with pytest.raises(Failure, match="a short write at offset 0: 3145728 of 4194304 bytes"):
            engine.run(0, 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("block_size", [4096, 64 << 10, 256 << 10, 512 << 10, 4 * MIB])
@pytest.mark.parametrize("staging_size", [3 * MIB // 2, 2 * MIB, 3 * MIB, 8 * MIB])
def test_a_case_gets_the_staging_that_it_names(block_size, staging_size):
    case = Case(engine="posix", size=1 << 30, target="gpu", block_size=block_size, staging_size=staging_size)
    assert buffer_bytes(case) == staging_size


@pytest.mark.parametrize("staging_size", [4096, 8192, 3 * MIB])
def test_any_staging_size_verifies(prepare, staging_size):
    engine, _ = prepare(StandInGpu(), size=MIB, staging_size=staging_size, pattern="rand")
    assert (engine.run(0, 0).bytes, engine.wrong_blocks()) == (MIB, 0)


def test_a_file_with_a_name_goes_even_after_a_kill(tmp_path):
    script = f"""
from hostagent.bench.storage.scratch import ScratchFiles, Storage
files = ScratchFiles()
print(files.provide([Storage({str(tmp_path)!r}, "tmpfs", False, 4096)], 4096, to_read=True, named=True)[0].path, flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as run:
        assert os.path.exists(run.stdout.readline().strip())
        run.kill()
        run.stdout.read()  # ends when the process that removes the file does
    assert os.listdir(tmp_path) == []


def test_all_of_this_under_the_sanitizers(tmp_path):
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    environment = {
        "CC": "gcc",
        "CFLAGS": "-g -O1 -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself keeps memory to the end
        "XDG_CACHE_HOME": str(tmp_path),
    }
    files = __file__, os.path.join(os.path.dirname(__file__), "../model/test_core_load.py")
    argv = [sys.executable, "-m", "pytest", "-qs", *files, "-k", "not sanitizers", f"--basetemp={tmp_path}/tests"]
    run = subprocess.run(argv, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert b"__asan_report" in next(tmp_path.glob("hostagent/core-*.so")).read_bytes()
