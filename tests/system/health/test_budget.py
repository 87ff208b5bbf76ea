"""Reboots and drains within a fleet's budget, on real hosts that share a folder."""

import json

import pytest

from kit import cli
from kit.buildbot_master import eventually
from tests.system.health.rig import begin_job, check, gate_step, install_runners, standing, until_repaired

COMMANDS = {"wedged": "test ! -e /run/wedged", "scratch": "test ! -e /broken"}


@pytest.fixture
def join(boot, tmp_path):
    """Boots one more host of a fleet, and gives it a runner."""
    (store := tmp_path / "store").mkdir()

    def join(name, **more):
        host = boot(name=name, nspawn_options=[f"--bind={store}"])
        gate = gate_step(commands=COMMANDS, notify_command=f"cat >>{store}/news", **more)
        host.provision(f'[fleet]\nstore = "{store}"\nmax_out = 1\n' + gate + install_runners(host, "gitlab"))
        return host

    def fleet():
        (tmp_path / "hostagent.toml").write_text(f'[fleet]\nstore = "{store}"\nmax_out = 1\n')
        return cli.hostagent("fleet", "--json", cwd=tmp_path, code=None).json

    def news():
        return [(each["host"], each["event"]) for each in map(json.loads, (store / "news").read_text().splitlines())]

    join.fleet, join.news, join.store = fleet, news, store
    return join


def is_down(host):
    return host._process.poll() is not None


def warnings(host):
    return " ".join(each["detail"] for each in check(host)["checks"] if each["status"] == "warn")


def test_one_host_reboots_at_a_time_and_one_that_nothing_cures_is_quarantined(join):
    first, second = (join(name, repair=["reboot"], max_drained=1, interval=3) for name in ("bot-1", "bot-2"))
    begin_job(first, "gitlab")
    first.sh("touch /run/wedged")
    check(first)
    assert standing(first)["phase"] == "draining" and join.fleet()["budget"]["out"] == []
    first.sh("touch /jobs/gitlab/go")
    eventually(lambda: is_down(first))
    assert join.fleet()["budget"]["out"] == ["bot-1"] and join.fleet()["hosts"][0]["phase"] == "repairing"

    second.sh("touch /broken")
    eventually(lambda: "reboot has to wait, because `max_out` is reached" in warnings(second))
    first.reboot()
    assert until_repaired(first)["remedies"] == ["reboot"]
    assert first.sh("cat /jobs/gitlab/log").split()[:2] == ["started", "finished"]

    for _ in range(2):
        eventually(lambda: is_down(second))
        second.reboot()
    eventually(lambda: [host["phase"] for host in join.fleet()["hosts"]] == ["in_service", "quarantined"])
    assert "tried reboot 2 times" in second.sh("hostagent status")
    eventually(lambda: join.fleet()["budget"]["out"] == [] and ("bot-2", "quarantined") in join.news())
    assert [event for host, event in join.news() if host == "bot-1"] == ["drained", "repaired"]
    second.sh("rm /broken; hostagent resume; systemctl is-active gitlab || sleep 2; systemctl is-active gitlab")


def test_max_drained_holds_for_runners_and_a_store_that_is_damaged_starts_no_reboot(join):
    first, second = join("bot-1"), join("bot-2", repair=["replace"], replace="touch /replaced", interval=5)
    eventually(lambda: len(join.fleet()["hosts"]) == 2)
    for host in first, second:
        host.sh("touch /broken")
        check(host)
    assert [standing(host)["phase"] for host in (first, second)][1] == "waiting" and second.holds(
        "systemctl is-active gitlab"
    )
    eventually(lambda: join.news() == [("bot-1", "drained"), ("bot-2", "over_budget")])

    budget = join.store / "budget/slots.json"
    sound = budget.read_bytes()
    budget.write_text("{")
    first.sh("rm /broken")
    first.reboot()
    first.wait_until("systemctl is-active gitlab")
    assert "is not drained, because the store cannot be used" in warnings(second)
    assert second.holds("systemctl is-active gitlab && test ! -e /replaced")

    budget.write_bytes(sound)
    check(first), check(second)
    second.wait_until("test -e /replaced")
    second.sh("rm /broken")
    assert (
        check(second) and standing(second)["phase"] == "quarantined" and not second.holds("systemctl is-active gitlab")
    )
    first.sh("touch /broken; systemctl start hostagent-health; (sleep 1; systemctl poweroff) >/dev/null 2>&1 &")
    eventually(lambda: is_down(first))
    assert [host["host"] for host in join.fleet()["hosts"]] == ["bot-2"] and '"drain"' not in budget.read_text()
