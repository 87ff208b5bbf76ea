"""The kernel's part of `quiet` and `benchmark_tuning`, in a QEMU guest with two cores of two threads each."""

import json

import pytest

from hostagent.controller.fleet.throwaway.image import CannotBoot
from hostagent.testing import step
from tests.system.guest import Guest
from tests.system.health.rig import gate_step

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("shield")]
# All that a shield changes.
STATE = """
    grep . /proc/irq/*/smp_affinity /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask
    cat /sys/fs/cgroup/cpuset.cpus.effective; ls -d /sys/fs/cgroup/hostagent* 2>/dev/null || true
    for pid in 1 $(pgrep -x sshd -P 1) $(pgrep -x sleep); do taskset -cp $pid; done
    systemctl is-active fstrim.timer
"""
LASTING = "'touch /tmp/began; exec tail -f /dev/null'"
NVIDIA_SMI = """\
#!/bin/sh
case $1 in
--lock-gpu-clocks=*) echo "${1#*,}" >/run/clock ;;
--reset-gpu-clocks) rm /run/clock ;;
--query-gpu=clocks.gr) cat /run/clock 2>/dev/null || echo 1980 ;;
esac
"""


@pytest.fixture(scope="module")
def guest():
    try:
        guest = Guest(cpus=4)
    except CannotBoot as reason:
        pytest.skip(str(reason))
    guest.attached = []  # with an NVMe disk, `health` would want the network
    with guest:
        guest.provision(gate_step())
        guest.sh("systemctl start fstrim.timer; systemd-run taskset -c 3 sleep infinity")
        yield guest


def cpus_of(pid):
    return f"$(taskset -cp {pid} | cut -d: -f2)"


def test_the_command_has_a_whole_core_and_hogs_do_not_disturb_it(guest):
    before = guest.sh(STATE)
    guest.put(
        "/root/look",
        f"""
        systemctl daemon-reload
        echo {cpus_of("$$")} / {cpus_of(1)} / {cpus_of("$(pgrep -x sleep)")} / $(cat /proc/irq/1/smp_affinity_list)
        systemd-run --wait --quiet taskset -c 2 true || echo kept out
        setsid tail -f /dev/null >/dev/null 2>&1 &
        """,
    )
    run = guest.attempt("hostagent quiet --cpus 1 --out out --run '. ./look'")
    assert run.stdout.splitlines() == ["2 / 0,1 / 0,1 / 0-1", "kept out"], run
    assert json.loads(guest.sh("cat out"))["shielded"] and guest.sh(STATE) == before
    guest.sh("grep -v hostagent.quiet /proc/$(pgrep -x tail)/cgroup; pkill -x tail")

    guest.sh("systemd-run --unit=hog taskset -c 2 sha1sum /dev/zero")
    run = guest.attempt("hostagent quiet --json --run 'timeout 3 md5sum /dev/zero; true'")
    guest.sh("systemctl stop hog")
    assert run.json["cpus"] == [2, 3] and "cpu" not in [each["kind"] for each in run.json["disturbances"]], run


def test_a_cancelled_job_leaves_nothing_and_kept_its_limits(guest):
    before = guest.sh(STATE)
    guest.sh(f"systemd-run --collect --unit=job -p MemoryMax=300M -p TasksMax=50 hostagent quiet --run {LASTING}")
    guest.wait_until("test -e /tmp/began", 120)
    assert guest.sh("cd /sys/fs/cgroup/hostagent.quiet; cat memory.max pids.max").split() == [str(300 << 20), "50"]
    guest.sh("systemctl kill -s KILL job")
    guest.wait_until("! ls /run/hostagent/quiet*.json && ! pgrep -x tail", 120)
    assert guest.sh(STATE) == before


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ("DevicePolicy=closed", "hides"),
        ("IPAddressDeny=192.0.2.1", "escape IPAddressDeny"),
        ("Slice=pinned.slice", "invalid"),
    ],
)
def test_where_it_cannot_shield_it_says_why_and_still_runs(guest, limit, said):
    before = guest.sh(STATE)
    guest.sh("systemctl set-property --runtime pinned.slice AllowedCPUs=0-3")
    run = guest.attempt(f"systemd-run --wait --pipe --quiet -p {limit} hostagent quiet --json --run true")
    guest.sh("systemctl stop pinned.slice")
    assert not run.json["shielded"] and said in run.stderr
    assert [line for line in guest.sh(STATE).splitlines() if "pid" not in line] == [
        line for line in before.splitlines() if "pid" not in line
    ]


def test_reserved_cpus_interrupts_and_the_clock_of_a_stand_in_gpu(guest):
    guest.put("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    assert "shares a core with CPU 2" in guest.refuses(step("benchmark_tuning", reserved_cpus="3"))
    holds = "test $(nproc) = 2; grep -x 0-1 /proc/irq/1/smp_affinity_list; grep -x 1410 /run/clock"
    guest.check_contract(
        step("benchmark_tuning", reserved_cpus="2-3", gpu_clock=1410, quiet_timers=False),
        holds=holds,
        breaks="echo member >/sys/fs/cgroup/hostagent.quiet/cpuset.cpus.partition; echo 3 >/proc/irq/1/smp_affinity_list; rm /run/clock",
    )
    guest.reboot()
    guest.sh(f"{holds}; systemctl is-active hostagent-tuning")
    assert guest.attempt(f"hostagent quiet --run 'echo {cpus_of('$$')}'").stdout == "2,3\n"
    guest.sh(holds)
    guest.provision(step("benchmark_tuning", reserved_cpus="", gpu_clock=0, quiet_timers=False))
    guest.sh("test $(nproc) = 4; test ! -e /run/clock")
