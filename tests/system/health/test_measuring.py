"""Figures: the full level and the benchmark, behind the gate."""

import pytest

from hostagent.testing import step
from tests import idle_machine
from tests.system.conftest import booting
from tests.system.health.rig import begin_job, check, gate_step, install_runners

pytestmark = pytest.mark.xdist_group("health-measuring")
FULL = "hostagent-health-full.service"
TOOLS = ("gcc", "libc6-dev", "libaio-dev", "liburing-dev", "python3-venv")


@pytest.fixture(scope="module")
def host(request, tmp_path_factory):
    (disk := tmp_path_factory.mktemp("disk")).chmod(0o777)
    with booting(request.config) as boot:
        idle = idle_machine.for_a_host(tmp_path_factory.mktemp("counters"))
        host = boot(packages=TOOLS, nspawn_options=[f"--bind={disk}:/disk", *idle])
        host.worker = install_runners(host, "gitlab")
        yield host


def with_floor(host, floor):
    return gate_step(floor={"seq_4m": floor}, dir="/disk", size="16M", schedule="daily") + host.worker


def results(host):
    return int(host.sh("ls /var/lib/hostagent/results | wc -l"))


def test_a_host_below_its_floor_twice_never_starts_its_worker_and_a_new_floor_needs_no_run(host):
    host.provision(with_floor(host, 10**9))
    health = host.ask("status").host["health"]
    assert [each["name"] for each in health["checks"] if each["status"] == "fail"] == ["seq_4m"]
    assert results(host) == 2 and not host.holds("test -e /jobs/gitlab/log") and health["action"] == "none"
    host.provision(with_floor(host, 0.001))
    host.wait_until("systemctl is-active gitlab")
    assert results(host) == 2 and host.provision(with_floor(host, 0.001)).changes == []


def test_a_run_waits_for_an_idle_host_says_so_and_holds_the_worker_until_it_is_killed(host):
    begin_job(host, "gitlab")
    host.sh(f"systemctl start {FULL}")
    assert [each["status"] for each in check(host)["checks"] if each["name"] == "idle"] == ["warn"]
    assert "had work" in host.ask("bench", "--dir", "/disk", code=1).host["error"]
    assert host.ask("health", "--level", "full", code=1).host["health"]["verdict"] == "unknown"
    assert results(host) == 2 and host.holds("systemctl is-active gitlab")
    host.sh("touch /jobs/gitlab/go")
    host.wait_until("! pgrep -f Runner.Worke[r]")
    assert check(host)["workers"][0]["reason"] == f"measuring, for {FULL}"
    host.wait_until("pgrep -f suite_proces[s]")
    assert not host.holds("systemctl is-active gitlab")
    host.sh(f"systemctl kill -s KILL {FULL}")
    host.wait_until("systemctl is-active gitlab")
    assert "aborted" not in host.sh("cat /jobs/gitlab/log")


def test_a_floor_that_cannot_be_measured_is_unknown_and_says_why(host):
    config = with_floor(host, 1).replace("/disk", "/nowhere")
    assert any("/nowhere" in note for note in host.provision(config).notes)
    host.wait_until("systemctl is-active gitlab")
    assert host.ask("status").host["health"]["verdict"] == "unknown" and host.provision(config).changes == []
    host.provision(with_floor(host, 0.001))


def test_bench_measures_on_the_host(host):
    flags = "--dir", "/disk", "--size", "8M", "--block-size", "64K", "--engine", "posix", "--seconds", 0.02
    (row,) = host.ask("bench", *flags).host["benchmark"]["results"]
    assert (row["case"], row["dir"], row["verified"]) == ("seq_64k", "/disk", True)
    assert "no GPU" in host.ask("bench", *flags, "--gpu", "all", code=1).host["error"]


def test_the_benchmarks_floor_drains_at_the_second_miss_and_a_good_run_brings_the_host_back(host):
    slow = "import os\nfrom hostagent import Probe\nclass Speed(Probe):\n  def measure(self):\n"
    slow += "    yield self.measured([1 if os.path.exists('/slow') else 9])"
    bench = step(
        "benchmark", dir="/disk", size="4M", engine="posix", seconds=0.01, probes=["speed"], floor={"speed": 5}
    )
    host.provision(host.config(gate_step() + bench + host.worker, {"probes/speed.py": slow}))
    host.wait_until("systemctl is-active gitlab")

    def benchmark():
        host.wait_until('test -z "$(systemctl list-jobs --no-legend hostagent-*)"', 180)
        return [each["status"] for each in host.ask("status").host["health"]["checks"] if each["name"] == "benchmark"]

    host.sh("touch /slow; ! systemctl start hostagent-bench")
    assert benchmark() == ["warn"]
    check(host)
    assert benchmark() == ["fail"] and not host.holds("systemctl is-active gitlab")
    host.sh("rm /slow")
    host.reboot()
    host.wait_until("systemctl is-active gitlab", 180)
    assert benchmark() == ["ok"]
