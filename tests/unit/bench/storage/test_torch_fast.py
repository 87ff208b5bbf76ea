"""The fast checkpoint writer, where PyTorch is installed. It needs no GPU."""

import contextlib
import errno
import threading

import pytest

from hostagent.bench.storage.case import Case
from tests.stand_in_gpu import StandInGpu

torch = pytest.importorskip("torch")
STATE = {name: torch.randint(99, [size]) for name, size in (("large", 300_001), ("small", 3), ("page", 512))}


@pytest.fixture
def save(tmp_path):
    from hostagent.bench.storage.engines.torch_fast import FastWriter

    with contextlib.ExitStack() as stack:

        def save(zipped=True, gpu=None, **settings):
            (path := tmp_path / "checkpoint").write_bytes(b"old" * 1_000_000)
            writer = stack.enter_context(contextlib.closing(FastWriter(Case(**settings), gpu)))
            writer.save(STATE, str(path), zipped=zipped, direct=False)
            return path

        yield save


@pytest.mark.parametrize("with_gpu", [False, True])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(("block_size", "queue_depth"), [(4096, 1), (12 << 10, 7), (32 << 20, 16)])
def test_plain_torch_loads_it_wherever_the_blocks_fall(save, with_gpu, zipped, block_size, queue_depth):
    loaded = torch.load(
        save(zipped, StandInGpu() if with_gpu else None, block_size=block_size, queue_depth=queue_depth)
    )
    assert {name: tensor.equal(loaded[name]) for name, tensor in STATE.items()} == dict.fromkeys(STATE, True)


def test_a_failed_write_stops_the_save(save, mocker):
    write = mocker.patch("os.pwrite", side_effect=OSError(errno.ENOSPC, "No space"))
    with pytest.raises(OSError, match="No space"):
        save(block_size=4096, queue_depth=4)
    assert write.call_count <= 8


def test_a_deep_queue_does_not_start_a_thread_for_each_write(save):
    before = threading.active_count()
    save(block_size=4096, queue_depth=4096)
    assert threading.active_count() - before <= 256
