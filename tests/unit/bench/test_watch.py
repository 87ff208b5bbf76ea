"""What counts as a disturbance, and what becomes of a disturbed sample."""

import os
import subprocess
import time
from dataclasses import replace

import pytest

from hostagent.bench import watch
from hostagent.bench.disturbance import Disturbance
from hostagent.bench.probes import noise
from hostagent.bench.storage import sampling
from hostagent.bench.suite import run_suite
from hostagent.bench.watch import gpus, machine
from hostagent.bench.watch.machine import Counters
from hostagent.bench.watch.rules import Observed, judge
from hostagent.bench.watch.tasks import Other, OwnUse

MIB = 1 << 20
HOG = Other(412, "stress", last_cpu=0, cpu=3.1)
STREAM = Other(413, "stream", last_cpu=9, cpu=10, memory=256 * MIB)


def seen(cpus=1, cores=None, busy=None, others=(), **use):
    """Ten seconds. By default the run had one thread, which was busy throughout."""
    own = OwnUse(**{name[4:]: use.pop(name) for name in list(use) if name.startswith("own_")})
    own = replace(own, cpu=own.cpu or 10 - own.waited)
    if "unseen" not in use:
        own = replace(own, seen_cpu=own.cpu, longest_awake=min(own.cpu + own.waited, 10))
    use.pop("unseen", None)
    counters = Counters(seconds=10, counted=10 * cpus, unused=10 * cpus - (busy or own.cpu), **use)
    return Observed(range(cpus), cores or cpus, counters, own, others)


READER = {"own_cpu": 1, "own_read": 9000 * MIB, "disks_busy": 10}
CASES = {
    "alone": (seen(), []),
    "a neighbour that takes 5%": (seen(busy=10, own_waited=0.5), ["cpu"]),
    "a neighbour that takes 1%": (seen(busy=10, own_waited=0.1), []),
    "a neighbour on another core": (seen(cpus=8, busy=20), []),
    "a neighbour on the SMT sibling": (seen(cpus=2, cores=1, busy=20), ["cpu"]),
    "a crowd on the other cores": (seen(all_counted=160, all_busy=160), ["cpu"]),
    "a few on the other cores": (seen(all_counted=160, all_busy=40), []),
    "a crowd on the one core that is left": (seen(cpus=2, cores=1, all_counted=40, all_busy=30), []),
    "a crowd while it sleeps": (seen(own_cpu=1, all_counted=160, all_busy=150), []),
    "its own crowd": (seen(cpus=16, own_cpu=160, all_counted=160, all_busy=160), []),
    "the kernel's crowd": (seen(all_counted=160, all_busy=90, others=[Other(9, "kworker", True, cpu=80)]), []),
    "one of fifteen threads waits": (seen(cpus=15, busy=150, own_cpu=148, own_waited=2), ["cpu"]),
    "more threads than CPUs": (seen(cpus=15, busy=150, own_cpu=149.5, own_waited=300), []),
    "and neighbours too": (seen(cpus=15, busy=150, own_cpu=100, own_waited=300), ["cpu"]),
    "short processes and a neighbour": (seen(busy=10, own_cpu=9.4, unseen=True), ["cpu"]),
    "short processes and a daemon": (seen(cpus=15, busy=10.5, own_cpu=10, unseen=True), []),
    "the kernel's work for the run": (seen(busy=10, own_waited=1, others=[Other(9, "kworker", True, cpu=1)]), []),
    "steal": (seen(own_cpu=9.5, stolen=0.5), ["steal"]),
    "steal while it sleeps": (seen(own_cpu=0.01, stolen=0.5), []),
    "its own reads": (seen(**READER, read=9000 * MIB, written=MIB), []),
    "another's reads": (seen(**READER, read=9500 * MIB), ["io"]),
    "another's writes": (seen(**READER, read=9000 * MIB, written=500 * MIB), ["io"]),
    "a busy disk that it hardly uses": (seen(own_read=MIB, read=9000 * MIB, disks_busy=10), []),
    "its own journal": (
        seen(own_cpu=1, own_written=40 * MIB, own_write_calls=1e4, written=300 * MIB, disks_busy=9),
        [],
    ),
    "a stall for memory": (seen(memory_stall=0.5), ["memory"]),
    "its cache was pushed out": (seen(**READER, read=9000 * MIB, refaulted=9000 * MIB), ["memory"]),
    "a large, busy neighbour": (seen(own_memory=200 * MIB, others=[STREAM]), ["memory"]),
    "beside a small run": (seen(own_memory=9 * MIB, others=[STREAM]), []),
    "a large neighbour that rests": (seen(own_memory=200 * MIB, others=[replace(STREAM, cpu=1)]), []),
    "a quota": (seen(own_cpu=5, own_waited=5, over_quota=5), ["throttle"]),
    "heat": (seen(overheated=1), ["throttle"]),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_cost_the_run_time_is_a_disturbance(name):
    observed, kinds = CASES[name]
    assert [each.kind for each in judge(observed)] == kinds


def test_the_whole_machines_time_is_counted_whichever_cpus_are_watched(mocker):
    stat = "cpu  700 10 90 150 20 5 5 20 0 0\ncpu0 400 0 50 30 10 0 0 10 0 0\ncpu1 300 10 40 120 10 5 5 10 0 0"
    mocker.patch.object(machine, "read_line", lambda path: stat if path == "/proc/stat" else "")
    read = machine.Machine([1], []).read()
    assert (read.counted, read.unused, read.stolen) == pytest.approx((5, 1.5, 0.1))
    assert (read.all_counted, read.all_busy) == pytest.approx((10, 8))


def test_the_culprit_is_named():
    assert judge(seen(busy=10, own_waited=3.1, others=[HOG], all_counted=160, all_busy=160)) == [
        Disturbance("cpu", "stress (pid 412) took 31% of CPU 0")
    ]


@pytest.mark.parametrize(
    ("spoilt", "taken", "marked"),
    [
        ("", [0, 1, 2], []),
        ("x-x", [0, 0, 1, 1, 2], []),
        ("xxxx", [0, 0, 1, 2], [0, 1, 2]),
        ("-xx", [0, 1, 1, 2], [1]),
    ],
)
def test_a_disturbed_sample_is_taken_again_until_that_does_not_help(mocker, spoilt, taken, marked):
    watching = mocker.patch.object(sampling, "Watch").return_value.__enter__.return_value
    watching.disturbances.side_effect = [[Disturbance("cpu", "")] * (each == "x") for each in spoilt.ljust(9)]
    take = mocker.Mock(side_effect=lambda number: sampling.Round(number, 1, 1, 1, 0, 1))
    rounds = sampling.watched_rounds(take, 3)
    assert [call.args[0] for call in take.call_args_list] == taken
    assert [each.size for each in rounds if each.disturbances] == marked and len(rounds) == 3


def test_noise_is_the_share_of_time_that_strays_and_a_slower_cpu_adds_none():
    assert noise.percents([{0: [1, 1, 1, 1], 1: [2, 2, 2, 2]}, {0: [1, 1, 1, 3], 1: [2, 2, 2, 2]}]) == [0.001, 25]


def test_beside_hogs_the_noise_is_high_and_they_are_named(monkeypatch):
    monkeypatch.setattr(noise, "SECONDS", 0.1)
    allowed = os.sched_getaffinity(0)
    # The shell ends at once, so the hog is no part of this process's family.
    start = f"timeout 20 taskset -c {min(allowed)} sha1sum /dev/zero >/dev/null & echo $!"
    hog = int(subprocess.run(start, shell=True, stdout=subprocess.PIPE).stdout)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        (row,) = run_suite(["noise"], [], print)["results"]
    finally:
        os.sched_setaffinity(0, allowed)
        os.kill(hog, 15)
    assert (row["unit"], row["better"]) == ("%", "lower") and row["value"] > 20
    assert "cpu" in [each["kind"] for each in row["disturbances"]]


@pytest.fixture
def on_gpus(mocker):
    """Gives what two looks find, where NVML lists these processes on GPU 3."""
    nvml = mocker.Mock(NVMLError=OSError)
    mocker.patch.object(gpus, "_devices", return_value=(nvml, range(4)))

    def look(pids, clocks=0x4):
        nvml.nvmlDeviceGetComputeRunningProcesses = lambda gpu: [mocker.Mock(pid=pid) for pid in pids if gpu == 3]
        nvml.nvmlDeviceGetCurrentClocksThrottleReasons.return_value = clocks
        watched = gpus.Gpus()
        for _ in range(2):
            watched.look(lambda: [os.getpid()])
        return [(each.kind, each.detail) for each in watched.found.values()]

    return look


def test_a_gpu_disturbs_only_the_run_that_uses_it(on_gpus):
    with subprocess.Popen(["sleep", "60"]) as other:
        shared = on_gpus([os.getpid(), other.pid])
        unused = on_gpus([other.pid], clocks=0x40)
        other.kill()
    assert shared == [("gpu", f"sleep (pid {other.pid}) was on GPU 3 too")]
    assert unused == on_gpus([os.getpid()]) == []
    assert [kind for kind, _ in on_gpus([os.getpid()], clocks=0x40)] == ["throttle"]


def test_a_short_stay_on_a_taken_gpu_is_seen_however_costly_a_look_is(mocker):
    nvml, lists = mocker.Mock(NVMLError=OSError), iter([[1], [1], [1, os.getpid()]])
    nvml.nvmlDeviceGetComputeRunningProcesses = lambda _: [mocker.Mock(pid=pid) for pid in next(lists, [1])]
    nvml.nvmlDeviceGetCurrentClocksThrottleReasons.return_value = 0
    mocker.patch.object(gpus, "_devices", return_value=(nvml, [0]))
    mocker.patch.multiple(watch, _SECONDS_BETWEEN_LOOKS=0.01, _MOST_COST=1e-6)
    with watch.Watch() as watching:
        deadline = time.monotonic() + 20
        while not nvml.nvmlDeviceGetCurrentClocksThrottleReasons.called and time.monotonic() < deadline:
            time.sleep(0.01)
        assert "gpu" in [each.kind for each in watching.disturbances()]
