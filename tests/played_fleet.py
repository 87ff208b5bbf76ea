"""Hosts behind a real SSH server, whose agents are played back."""

import time

import pytest

from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.jobs import Provision
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.rollout import Rollout
from kit import cli
from kit.replayed_hosts import ReplayedHosts

NAMES = [f"bot-{number:02}" for number in range(1, 61)]


SAMPLES = cli.ROOT / "tests/samples"


def ended(status="ok", error=None):
    return {"event": "run-ended", "status": status, "error": error}


def started(name):
    return {"event": "step-started", "step": name, "role": "directory"}


def step(name, status="ok"):
    changes = [{"event": "change", "step": name, "description": f"make {name}"}] * (status == "changed")
    return [
        started(name),
        *changes,
        {"event": "step-ended", "step": name, "status": status, "seconds": 1, "error": None},
    ]


def attachment(name, data):
    return {"event": "attachment", "name": name, "data": data}


class Fleet(ReplayedHosts):
    def flags(self, hosts):
        return ["--hosts", hosts, "--ssh-config", self.ssh_config]

    def run(self, command, hosts, *more, code=0):
        return cli.hostagent(command, *self.flags(hosts), *more, code=code, cwd=self.ssh_config.parent)

    def roll_out(self, first, last, **options):
        """Each host's outcome."""
        targets = [Target(name, name) for name in NAMES[first - 1 : last]]
        job = Provision(HostConfig("hostagent.toml", [], [], [{"role": "directory"}], {}, {}))
        rollout = Rollout(Options(str(self.ssh_config), **options))
        return rollout.run(targets, {target.name: job for target in targets})

    def statuses(self, *numbers, **options):
        return [outcome.status for outcome in self.roll_out(*numbers, **options)]


@pytest.fixture
def unstarted(tmp_path, write, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write('[vars]\nx = "a"\n[[step]]\nrole = "directory"\npath = "/srv/{{ vars.x }}"')
    fleet = Fleet(tmp_path, NAMES, lambda name, job: [ended()])
    yield fleet
    fleet.close()


@pytest.fixture
def fleet(unstarted):
    return unstarted.start()


def failing(*names):
    return lambda name, job: [
        ended("failed", f"build: {name} exited 1.\nat {time.time()}") if name in names else ended()
    ]


class Rebooter:
    """Answers with the old boot id once more after it was told to reboot, as a host that is going down does."""

    def __init__(self, fleet, reboots, comes_back=True):
        self.boots, self.asked, self.reboots, self.comes_back = 0, 0, reboots, comes_back
        fleet.agent, fleet.boot_id = self.agent, self.boot_id

    def boot_id(self, name):
        self.asked += 1
        self.boots += self.comes_back and (self.asked > 1 or self.boots > 0)
        return f"{self.boots:036}"

    def agent(self, name, job):
        if self.boots < self.reboots:
            told = attachment("rebooting", {"boot_id": f"{self.boots:036}"})
            return [*step("kernel", "changed"), told, *step("reboot", "changed"), ended("changed")]
        return [*step("kernel"), *step("reboot"), *step("rest"), ended()]
