import pytest

from hostagent.bench.storage.admission import Admission
from hostagent.bench.storage.case import DEFAULT_SHAPES, Case
from hostagent.bench.storage.layout import buffer_bytes, window_bytes
from hostagent.bench.storage.runner import Runner
from hostagent.bench.storage.search.candidates import candidates
from hostagent.bench.storage.search.race import race
from hostagent.tasks._cases import CaseFlags


def test_wrong_bytes_give_no_figure(tmp_path, mocker):
    mocker.patch("hostagent.bench.storage.scratch.library").return_value.core_fill = lambda *_: None
    with Runner() as runner:
        result = runner.run(runner.admission.admit(Case(dirs=[tmp_path], size=8 << 20, target="host", seconds=0.01)))
    assert (result.status, result.verified, result.value) == ("failed", False, None)


def test_a_gpu_with_no_driver_is_refused(mocker):
    mocker.patch(
        "hostagent.bench.storage.admission.find_gpus",
        return_value=[{"name": "NVIDIA device 0x2330", "driver": None}],
    )
    with pytest.raises(Exception, match="is present, but no driver answers"):
        Admission().admit(Case(size=4 << 20))


@pytest.mark.parametrize(("visible", "wanted"), [(None, (0, 1, 2)), ("2,0", (0, 1))])
def test_gpu_all_is_every_gpu_that_cuda_shows(mocker, visible, wanted):
    mocker.patch("hostagent.bench.storage.admission.find_gpus", return_value=[{"uuid": None}] * 3)
    mocker.patch.dict("os.environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {}, clear=True)
    assert CaseFlags(gpu="all").fixed()["gpus"] == wanted


@pytest.mark.parametrize("cpus", [1, 16, 256])
def test_default_buffers_are_bounded_whatever_the_file(mocker, cpus):
    mocker.patch("os.sched_getaffinity", return_value=range(cpus))

    def needs(size):
        cases = (Case(pattern=pattern, block_size=block, size=size, target="gpu") for pattern, block in DEFAULT_SHAPES)
        return [(buffer_bytes(each), window_bytes(each)) for case in cases for each in candidates(case, lambda _: True)]

    assert needs(1 << 30) == needs(1 << 42)
    assert max(pinned for pinned, _ in needs(1 << 42)) < 1 << 30


def test_the_race_varies_the_staging_of_a_runner_up_and_prefers_the_light_in_a_tie(mocker):
    mocker.patch("os.sched_getaffinity", return_value=range(16))
    field = candidates(Case(size=1 << 30, target="gpu"), lambda _: True)

    def cache_bound(case, _):
        return 26e3 if case.engine != "posix" else 31e3 if buffer_bytes(case) == 32 << 20 else 24e3

    winner = race(field, cache_bound, in_pieces=True)
    assert (winner.engine, winner.staging_size) == ("posix", 2 << 20)
    assert race(field, cache_bound).engine == "io_uring", "a disk gets whole blocks"
    assert race(field, lambda case, _: 100 + case.threads / 16) == field[0]
    tried = set()
    race(field, lambda case, _: tried.add(case) or 1500)
    assert tried == set(field), "large blocks from a slow disk have no staging to vary"


@pytest.mark.parametrize(
    ("block_size", "engine", "threads", "pinned"), [(4096, "io_uring", 1, 1 << 20), (64 << 10, "posix", 64, 8 << 20)]
)
def test_small_reads_from_a_slow_disk_may_get_many_threads_and_little_staging(
    mocker, block_size, engine, threads, pinned
):
    mocker.patch("os.sched_getaffinity", return_value=range(16))
    field = candidates(Case(size=1 << 30, target="gpu", pattern="rand", block_size=block_size), lambda _: True)

    def speed(case, _):
        return 500 if (case.engine, case.threads) == (engine, threads) and buffer_bytes(case) <= pinned else 460

    winner = race(field, speed)
    assert (winner.engine, winner.threads, buffer_bytes(winner)) == (engine, threads, pinned)
