import socket
import threading
import time

import pytest

from hostagent.agent.jobs import Load
from hostagent.agent.stub import MARK
from hostagent.controller.fleet.machines import read_machines
from hostagent.health.finding import Finding
from hostagent.health.verdict import Health
from kit import cli
from tests.played_fleet import NAMES, SAMPLES, Rebooter, attachment, ended, failing, started


@pytest.mark.parametrize("transport", ["fabric", "openssh"])
def test_parallel_is_reached_and_never_passed(fleet, transport):
    busy, most, together = set(), [], threading.Barrier(3, timeout=60)

    def agent(name, job):
        busy.add(name)
        together.wait()
        most.append(len(busy))
        together.wait()
        busy.remove(name)
        return [ended()]

    fleet.agent = agent
    assert fleet.statuses(1, 9, parallel=3, transport=transport) == ["ok"] * 9
    assert set(most) == {3}


def test_a_batch_starts_when_the_one_before_has_ended(fleet):
    log = []

    def agent(name, job):
        log.append(name)
        time.sleep(0.5 if name == "bot-01" else 0)
        log.append(name)
        return [ended()]

    fleet.agent = agent
    fleet.statuses(1, 4, batch=2)
    assert set(log[:4]) == {"bot-01", "bot-02"} and set(log[4:]) == {"bot-03", "bot-04"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch": 2}, "failed ok failed ok ok ok"),
        ({"batch": 2, "max_fail": 0, "parallel": 1}, "failed ok skipped skipped skipped skipped"),
        ({"batch": 2, "max_fail": 1}, "failed ok failed ok skipped skipped"),
        ({"batch": 2, "max_fail": 2}, "failed ok failed ok ok ok"),
        ({"parallel": 1, "max_fail": 1}, "failed ok failed skipped skipped skipped"),
    ],
)
def test_max_fail(fleet, options, expected):
    fleet.agent = failing("bot-01", "bot-03")
    assert fleet.statuses(1, 6, **options) == expected.split()


def test_hosts_that_do_not_answer_hold_up_nobody(fleet):
    """The silent host's connection is only closed once the host behind it is done."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = f"Host bot-01\n  Port {silent.getsockname()[1]}\n  ConnectTimeout 800\n"
        fleet.ssh_config.write_text(settings + fleet.ssh_config.read_text())
        fleet.agent = lambda name, job: silent.close() or [ended()]
        began = time.monotonic()
        assert fleet.statuses(1, 2, parallel=1, boot_wait=0) == ["unreachable", "ok"]
        assert time.monotonic() - began < 400


def test_a_hung_step_is_left_after_the_host_timeout(fleet):
    over = threading.Event()

    def agent(name, job):
        yield started("build")
        over.wait(120 if name == "bot-01" else 0)
        yield ended()

    fleet.agent = agent
    hung, good = fleet.roll_out(1, 2, host_timeout=3)
    over.set()
    assert "`build` was still running" in hung.error and good.status == "ok"


def test_reboots_have_a_deadline_and_an_end(fleet):
    Rebooter(fleet, 1, comes_back=False)
    (outcome,) = fleet.roll_out(1, 1, boot_wait=1)
    assert "it has not gone down" in outcome.error and outcome.status == "failed"
    assert [step.changes for step in outcome.steps.values()] == [["make kernel"], ["make reboot"]]
    host = Rebooter(fleet, 1000)
    assert "rebooted 10 times" in fleet.roll_out(1, 1)[0].error
    assert host.boots == 10


def test_the_host_timeout_covers_a_reboot(fleet):
    Rebooter(fleet, 1, comes_back=False)
    assert "left after --host-timeout 2" in fleet.roll_out(1, 1, host_timeout=2, boot_wait=20)[0].error


def test_a_new_machine_is_noticed(fleet, tmp_path):
    def notes(identity, new):
        fleet.agent = lambda name, job: [attachment("machine", {"id": identity, "new": new}), ended()]
        return " ".join(fleet.roll_out(1, 1)[0].notes)

    assert notes("aaaa", True) == notes("aaaa", False) == ""
    assert "its machine id was aaaa, and is bbbb" in notes("bbbb", True)
    assert "old machine id, but no record" in notes("bbbb", True)
    assert read_machines(tmp_path / "state/hostagent/machines.json") == {"bot-01:": "bbbb"}
    assert read_machines(SAMPLES / "machines-1.json") == {"bot-01:": "33d2f354f5a3402f828abdfb679306a6"}


def test_a_host_that_sends_nonsense_fails_alone(fleet):
    nonsense = [
        [f"{MARK}{{not json\n".encode()],
        [f"{MARK}[1]\n".encode()],
        [f'{MARK}{{"event": "attachment", "name": "x", "data": NaN}}\n'.encode()],
        [{"event": "note", "text": ["a"]}],
        [{"event": "host-ended", "entry": {}}],
        [ended("splendid")],
        [b"x" * (17 << 20)],
        [{"event": "note", "text": "x" * (1 << 20)}] * 33,
        [attachment("x", [[]] * 600_000)],
    ]
    fleet.agent = lambda name, job: [*dict(zip(NAMES, nonsense, strict=False)).get(name, []), ended()]
    assert fleet.statuses(1, 10) == ["failed"] * 9 + ["ok"]


def test_a_drain_takes_a_tenth_of_the_hosts_at_a_time(fleet):
    busy, most, together = set(), [], threading.Barrier(2, timeout=60)

    def agent(name, job):
        if job["command"] == "activity":
            return [ended()]
        busy.add(name)
        together.wait()
        time.sleep(0.05)
        most.append(len(busy))
        together.wait()
        busy.remove(name)
        return [ended()]

    fleet.agent = agent
    fleet.run("provision", ",".join(NAMES[:20]), "--drain")
    assert set(most) == {2}


def test_health_asks_the_configurations_hosts(fleet, write):
    asked, verdict = [], Health([Finding("it", "fail", "broken")]).as_json() | {"expected": [], "ignored": []}
    fleet.agent = lambda name, job: asked.append(name) or [attachment("health", verdict), ended()]
    folder = write("[hosts.bot-01]\n[hosts.bot-02]\n").parent
    cli.hostagent("health", "--ssh-config", fleet.ssh_config, cwd=folder, code=2)
    assert sorted(asked) == ["bot-01", "bot-02"]


def test_a_drain_takes_the_hosts_that_are_out_and_then_the_idle_ones_first(fleet):
    order, loads = [], dict(zip(NAMES, [Load.BUSY, Load.UNKNOWN, Load.IDLE, Load.OUT_ALREADY], strict=False))

    def agent(name, job):
        if job["command"] == "activity":
            return [attachment("load", loads[name]), ended()]
        order.append(name)
        return [ended()]

    fleet.agent = agent
    hosts = fleet.run("provision", ",".join(loads), "--drain", "--json").json["hosts"]
    assert order == NAMES[3::-1] and [host["host"] for host in hosts] == NAMES[:4]
