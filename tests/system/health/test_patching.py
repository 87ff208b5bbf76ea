"""`provision --drain`, on bots that a real Buildbot master keeps building on."""

import signal
import threading

import pytest

from hostagent.testing import step
from kit import cli
from kit.buildbot_master import Master
from tests.system.conftest import booting
from tests.system.health.rig import check, gate_step

pytestmark = pytest.mark.xdist_group("health-patching")
NAMES = [f"bot-{number}" for number in (1, 2, 3, 4)]


class Fleet:
    def __init__(self, master, hosts):
        self.master, self.hosts = master, hosts
        self.ssh_config = hosts[0].folder / "fleet_ssh_config"
        self.ssh_config.write_text("".join(host.ssh_config.read_text() for host in hosts))

    def start(self, command, *flags, version=None, more=""):
        """bot-4 never changes, and only bot-1 has a gate."""
        steps = gate_step(when="facts.hostname == 'bot-1'")
        steps += step("file", id="patch", path="/patch", content=str(version), when="facts.hostname != 'bot-4'") + more
        steps += step("buildbot_worker", basedir="/b", master=self.master.address, password="a long password")
        config = ["--config", self.hosts[0].config(steps)] if command == "provision" else []
        return cli.start(
            command, "--hosts", ",".join(NAMES), "--ssh-config", self.ssh_config, "--json", *config, *flags
        )

    def run(self, *arguments, code=0, **options):
        return {host["host"]: host for host in cli.finish(self.start(*arguments, **options), code).json["hosts"]}

    def begin_builds(self):
        builds = [self.master.request(name, "touch /b/began; until rm /b/go; do sleep 0.1; done") for name in NAMES]
        for host in self.hosts:
            host.wait_until("rm /b/began")
        return builds

    def out(self):
        return [host.name for host in self.hosts if (host.root / "var/lib/hostagent/at-boot/rollout").exists()]


@pytest.fixture(scope="module")
def fleet(request, tmp_path_factory):
    with (
        booting(request.config) as boot,
        Master(tmp_path_factory.mktemp("master"), dict.fromkeys(NAMES, "a long password")) as master,
    ):
        fleet = Fleet(master, [boot(packages=("python3-venv",), name=name) for name in NAMES])
        fleet.run("provision", version=0)
        yield fleet


def draining(host):
    host.wait_until("systemctl show -P ActiveState hostagent-worker-* | grep deactivating")


def test_two_at_a_time_through_ctrl_c_and_a_reboot_and_no_build_is_lost(fleet):
    first, second, third, unchanged = fleet.hosts
    builds, started = fleet.begin_builds(), unchanged.sh("systemctl show -P InvocationID hostagent-worker-bot-4")
    patch = {"version": 1, "more": step("reboot", watch=["patch"], when="facts.hostname in ['bot-1', 'bot-2']")}
    run = fleet.start("provision", "--drain", "--parallel", 2, **patch)
    draining(first), draining(second)
    run.send_signal(signal.SIGINT)
    cli.finish(run, 1)
    states = {name: host["workers"][0]["state"] for name, host in fleet.run("status").items()}
    assert states == dict(zip(NAMES, ["drained", "drained", "running", "running"], strict=True))

    seen, done = set(), threading.Event()
    threading.Thread(
        target=lambda: [seen.add(len(fleet.out())) for _ in iter(lambda: done.wait(0.02), True)], daemon=True
    ).start()
    with first.following_reboots(), second.following_reboots():
        run = fleet.start("provision", "--drain", "--parallel", 2, **patch)
        second.sh("touch /b/go")
        third.wait_until("test -e /var/lib/hostagent/at-boot/rollout", 180)
        assert fleet.out() == ["bot-1", "bot-3"] and first.sh("cat /patch") == "0"
        for host in first, third, unchanged:
            host.sh("touch /b/go")
        hosts = cli.finish(run, 0).json["hosts"]
    done.set()
    assert [(host["status"], host.get("reboots")) for host in hosts] == [
        ("changed", 1),
        ("changed", 1),
        ("changed", None),
        ("ok", None),
    ]
    assert max(seen) == 2 and fleet.out() == [] and all(map(fleet.master.succeeded, builds))
    assert unchanged.sh("systemctl show -P InvocationID hostagent-worker-bot-4") == started
    assert all(fleet.master.build(name, "true") for name in NAMES)


def test_a_host_that_comes_back_unfit_stays_out_and_counts_as_a_failure(fleet):
    first = fleet.hosts[0]
    breaking = step("file", path="/broken", content="")
    for version, flags, statuses in (
        (2, [], ["failed", *["skipped"] * 3]),
        (3, ["--max-fail", 1], ["failed", *["changed"] * 3]),
    ):
        hosts = fleet.run("provision", "--drain", "--parallel", 1, *flags, version=version, more=breaking, code=1)
        assert [host["status"] for host in hosts.values()] == statuses
        assert hosts["bot-1"]["health"]["verdict"] == "unfit" and not first.holds("pgrep -u buildbot")
    again = fleet.run("provision", "--drain", "--parallel", 1, version=3, more=breaking, code=1)
    assert [host["status"] for host in again.values()] == ["failed", *["skipped"] * 3]
    first.sh("rm /broken")
    check(first)
    assert fleet.master.build("bot-1", "true")


def test_the_gate_lets_a_build_finish_and_a_failed_run_leaves_the_host_drained(fleet):
    first, builds = fleet.hosts[0], fleet.begin_builds()
    first.sh("touch /broken")
    check(first), draining(first)
    for host in fleet.hosts:
        host.sh("rm -f /broken; touch /b/go")
    assert all(map(fleet.master.succeeded, builds))
    hosts = fleet.run(
        "provision", "--drain", "--parallel", 4, version=4, more=step("command", run="false", creates="/never"), code=1
    )
    assert all("stays drained" in host["error"] for host in hosts.values()) and fleet.out() == NAMES
    fleet.run("resume")
    assert all(fleet.master.build(name, "true") for name in NAMES)
