"""The user's command is a script that asks the test to do something to the machine, and waits until that is done."""

import json
import signal
import time

import pytest

from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.testing import TestHost, step
from kit.buildbot_master import eventually
from kit.cli import finish, hostagent, start
from kit.clones import replace_machine

COMMAND = 'echo "$HOSTAGENT_HOST" >asked.draft; mv asked.draft asked; while test -e asked; do sleep .05; done'
# After SIGTERM it finishes its job, which lasts as long as /run/job.
UNIT = """\
[Service]
ExecStart=/bin/sh -c 'trap "stop=1" TERM; while [ -z "$$stop" -o -e /run/job ]; do sleep .1; done'
[Install]
WantedBy=multi-user.target
"""
CONFIG = (
    step("file", path="/etc/systemd/system/runner.service", content=UNIT)
    + step("worker", name="runner", unit="runner.service", drain_signal="SIGTERM")
    + step("service", name="runner", enabled=True, state="running", stay_up=0)
    + step("check", run="! test -e /etc/broken")
)


class Fleet:
    def __init__(self, hosts, folder, request):
        self.hosts, self.folder, self._request = {host.name: host for host in hosts}, folder, request
        (folder / "hostagent.toml").write_text(CONFIG)
        (folder / "ssh_config").write_text("".join(host.ssh_config.read_text() for host in hosts))
        self.flags = "--hosts", ",".join(self.hosts), "--ssh-config", folder / "ssh_config", "--json"
        hostagent("provision", *self.flags, cwd=folder)

    def reimage(self, *more, command=COMMAND):
        # A batch keeps the order.
        process = start("reimage", *self.flags, "--batch", 1, "--max-fail", 0, "--run", command, *more, cwd=self.folder)
        self._request.addfinalizer(process.kill)
        self._request.addfinalizer(self.answer)
        return process

    def asked(self, process):
        eventually(lambda: (self.folder / "asked").exists() or process.poll() is not None)
        assert process.poll() is None, process.communicate()
        return (self.folder / "asked").read_text().strip()

    def answer(self):
        (self.folder / "asked").unlink(missing_ok=True)

    def wipe(self, name):
        new = TestHost(base_image("bookworm"), name)
        self._request.addfinalizer(new.destroy)
        replace_machine(self.hosts[name], new)
        self.hosts[name] = new
        return new


def endings(run):
    return [(host["status"], host["stage"]) for host in run.json["hosts"]]


@pytest.fixture
def fleet(boot, tmp_path, request):
    return Fleet([boot(name="one"), boot(name="two")], tmp_path, request)


def test_it_loses_no_job_and_goes_on_after_ctrl_c_and_a_kill_without_wiping_a_host_twice(fleet):
    fleet.hosts["one"].sh("touch /run/job")
    process = fleet.reimage()
    fleet.hosts["one"].wait_until("systemctl show runner | grep -c ActiveState=deactivating")
    time.sleep(0.5)
    assert not (fleet.folder / "asked").exists()
    fleet.hosts["one"].sh("rm /run/job")
    assert fleet.asked(process) == "one"
    process.send_signal(signal.SIGINT)
    fleet.wipe("one")
    fleet.answer()
    assert endings(finish(process, 1)) == [("failed", "arrived"), ("skipped", "waiting")]

    process = fleet.reimage()
    assert fleet.asked(process) == "two"
    assert fleet.hosts["one"].holds("systemctl is-active runner")
    process.kill()
    finish(process)
    dry = hostagent("--dry", "reimage", *fleet.flags, "--run", COMMAND, cwd=fleet.folder)
    assert endings(dry) == [("ok", "done"), ("changed", "wiping")]

    process = fleet.reimage()
    fleet.wipe("two")
    fleet.answer()
    assert endings(finish(process, 0)) == [("ok", "done"), ("changed", "done")]
    assert fleet.hosts["two"].holds("systemctl is-active runner")
    dry = hostagent("--dry", "reimage", *fleet.flags, "--run", COMMAND, cwd=fleet.folder)
    assert "Would drain and wipe one.\nWould drain and wipe two." in dry.stderr


def test_it_stops_at_a_failed_command_an_old_machine_a_bad_new_one_and_a_key_that_changed_by_itself(fleet):
    def first_error(process):
        run = finish(process, 1)
        assert run.json["hosts"][1]["status"] == "skipped"
        assert fleet.hosts["two"].holds("systemctl is-active runner")
        return run.json["hosts"][0]["error"]

    by_hand = step("worker", name="other", unit="{{ 'db' ~ 'us' }}", own_stop_waits=True)
    (fleet.folder / "hostagent.toml").write_text(CONFIG + by_hand)
    fleet.hosts["one"].sh("systemctl start dbus")
    assert "dbus.service is running, and is no worker here yet" in first_error(fleet.reimage(command="exit 9"))
    (fleet.folder / "hostagent.toml").write_text(CONFIG)
    assert "exited 3:\nno quota" in first_error(fleet.reimage(command="echo no quota; exit 3"))
    assert "is still up after 1 s" in first_error(fleet.reimage("--boot-wait", 1, command="true"))
    process = fleet.reimage()
    fleet.hosts[fleet.asked(process)].reboot()
    fleet.answer()
    assert "the old machine came back" in first_error(process)
    assert not fleet.hosts["one"].holds("systemctl is-active runner")

    process = fleet.reimage()
    fleet.wipe(fleet.asked(process)).sh("touch /etc/broken")
    fleet.answer()
    assert "/etc/broken" in first_error(process)
    assert not fleet.hosts["one"].holds("systemctl is-active runner")

    fleet.hosts["one"].sh("rm /etc/broken")
    fleet.wipe("two")
    one, two = json.loads(finish(fleet.reimage(), 1).stdout)["hosts"]
    assert (one["status"], one["stage"]) == ("changed", "done")
    assert "not wiped, since it could not be drained: its host key has changed" in two["error"]
