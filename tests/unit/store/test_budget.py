"""Who gets a slot, and what becomes of it."""

import json
import os
import shutil
import time

import pytest

from hostagent import Failure
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, KeptConfig
from hostagent.agent.recipe import config_from
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.store import budget, documents, records, settings
from hostagent.store.fleet import Purpose
from hostagent.store.stores import LARGEST
from hostagent.store.stores.folder import Folder
from kit.cli import ROOT
from kit.stores import member, standing

DRAIN, REPAIR, ROLLOUT = Purpose
SAMPLES = ROOT / "tests/samples"


class Rig:
    def __init__(self, folder, monkeypatch):
        self.folder, self.share, self._ahead = folder, folder / "share", 0
        self.share.mkdir()
        monotonic, put = time.monotonic, Folder.put

        def put_by_that_clock(store, key, data):
            put(store, key, data)
            os.utime(self.share / key, (store.now(), store.now()))

        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self._ahead)
        monkeypatch.setattr(Folder, "now", lambda _: time.time() + self._ahead)
        monkeypatch.setattr(Folder, "put", put_by_that_clock)
        monkeypatch.setattr(os, "fsync", lambda _: None)

    def hosts(self, count, max_out="10%", prefix="bot", machine="first"):
        hosts = [member(self.share, f"{prefix}-{number}", self.folder, max_out, machine) for number in range(count)]
        self.wait(0, hosts)
        return hosts

    def wait(self, seconds, living=()):
        self._ahead += seconds
        for host in living:
            host.publish(standing())
        self._ahead += 5  # the count of hosts grows old

    @property
    def slots(self):
        return sorted((slot.owner.host, slot.purpose) for slot in budget.load(Folder(str(self.share))).slots)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch)


def granted(hosts, purpose, **options):
    return sum(host.take_slot(purpose, "a fault", **options) for host in hosts)


@pytest.mark.parametrize(("max_out", "most"), [("10%", 1), ("49%", 2), ("50%", 3), ("4", 4), ("100%", 6)])
def test_repairs_and_rollouts_share_max_out(rig, max_out, most):
    hosts = rig.hosts(6, max_out)
    assert hosts[0].take_slot(ROLLOUT, "a bundle")
    assert granted(hosts, REPAIR) == granted(hosts, REPAIR) == most
    assert granted(hosts, DRAIN, share=0.5) == 3 and granted(hosts, DRAIN, share=0.5, force=True) == 6


def test_a_host_that_died_keeps_its_slot_and_one_that_was_ended_does_not(rig):
    dead, ended, replaced, last = rig.hosts(4, "3")
    assert granted([dead, ended, replaced, last], REPAIR) == granted([ended, replaced], DRAIN) + 1 == 3
    ended.leave()
    replaced.leave(replaced=True)
    replaced.publish(standing("repairing", "a fault"))
    assert rig.slots == [("bot-0", REPAIR), ("bot-2", REPAIR)]
    assert sorted(records.HOSTS.written(last.store)) == ["bot-0", "bot-3"]
    rig.wait(90 * 86400, [last])
    assert rig.slots == [("bot-0", REPAIR)] and sorted(records.HOSTS.written(last.store)) == ["bot-0", "bot-3"]


def test_hosts_that_vanish_neither_swell_the_budget_nor_starve_it_nor_pile_up(rig):
    vanishing, staying = rig.hosts(8, prefix="spot"), rig.hosts(4, "50%")
    (rig.share / "hosts/notes.json").write_text("the user's own")
    assert granted(vanishing, DRAIN, share=0.5) == 6
    rig.wait(records.SILENT, staying)
    assert granted(staying, REPAIR) == 2 and granted(staying, DRAIN, share=0.5) == 0
    rig.wait(records.GONE, staying)
    assert granted(staying, DRAIN, share=0.5) == 2
    rig.wait(records.HOSTS.kept, staying)
    assert rig.slots == [] and len(os.listdir(rig.share / "hosts")) == 5


def test_a_new_machine_frees_its_names_slot_once_it_works_and_a_twin_does_not(rig):
    (old,), (twin,) = rig.hosts(1, "1"), rig.hosts(1, "1", machine="twin")
    assert granted([old, twin], REPAIR) == 1
    rig.wait(records.HEARTBEAT, [twin])
    new = member(rig.share, "bot-0", rig.folder, "1", "new")
    new.publish(standing("unchecked"))
    assert rig.slots == [("bot-0", REPAIR)] and not granted([new], REPAIR)
    new.publish(standing())
    assert rig.slots == []


def test_publishing_mends_the_slots_that_an_outage_left_wrong(rig):
    (host,) = rig.hosts(1)
    host.publish(standing("drained"))
    assert rig.slots == []
    host.publish(standing("drained", "a fault"))
    assert rig.slots == [("bot-0", DRAIN)] and granted([host], REPAIR) and granted([host], ROLLOUT)
    host.publish(standing())  # which may be older than the gate's decision to reboot
    assert rig.slots == [("bot-0", REPAIR), ("bot-0", ROLLOUT)]
    rig.wait(records.HEARTBEAT, [host])
    assert rig.slots == [("bot-0", ROLLOUT)]


def test_most_checks_make_no_request(rig, mocker):
    (host,), same = rig.hosts(1), standing()
    same["health"] |= {"checked": "2030-01-01T00:00:00Z"}
    same["health"]["checks"][0]["detail"] = "41% full"
    asked = mocker.spy(host.store, "_in_time")
    host.publish(same)
    assert not asked.called
    rig.wait(records.HEARTBEAT, [host])
    assert asked.called


def test_the_newest_results_are_kept_across_machines(rig):
    for machine, days in ("first", range(1, 25)), ("second", range(25, 35)):
        (folder := rig.folder / f"bot-0-{machine}/results").mkdir(parents=True)
        for number, day in enumerate(days):
            (folder / f"{number:06}.json").write_text(json.dumps({"schema": 1, "started": f"day {day:02}"}))
        (folder / "000099.json").write_text("damaged")
        (host,) = rig.hosts(1, machine=machine)
    kept = documents.load(host.store, records.RESULTS.key("bot-0"), 1)["results"]
    assert [each["started"] for each in kept] == [f"day {day:02}" for day in range(5, 35)]


def test_one_cause_on_many_hosts_is_told_three_times(rig):
    hosts = [member(rig.share, f"bot-{number}", rig.folder) for number in range(110)]
    assert [count for host in hosts if (count := host.is_first_to_tell("drained", "disk"))] == [1, 10, 100]
    assert hosts[9].is_first_to_tell("drained", "disk") == 10 and hosts[5].is_first_to_tell("drained", "xid") == 1
    rig.wait(3600)
    assert hosts[5].is_first_to_tell("drained", "disk") == 1


SLOTS = json.loads((SAMPLES / "store-1/budget/slots.json").read_text())
DAMAGED = {
    "empty": "",
    "cut": json.dumps(SLOTS)[:90],
    "list": "[]",
    "deep": "[" * 100_000,
    "bare": '{"schema": 1}',
    "huge": json.dumps(SLOTS) + " " * LARGEST,
    "table": json.dumps(SLOTS | {"slots": {}}),
    "count": json.dumps(SLOTS | {"hosts": "many"}),
    **{
        f"slot {name}": json.dumps(SLOTS | {"slots": [SLOTS["slots"][0] | {name: value}]})
        for name, value in {"owner": [], "purpose": "x", "since": float("nan"), "until": "soon", "reason": 1}.items()
    },
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_budget_grants_nothing_and_is_left_as_it_is(rig, damage):
    (host,) = rig.hosts(1, "100%")
    (rig.share / budget.KEY).write_text(DAMAGED[damage])
    with pytest.raises(Failure, match=r"slots\.json is damaged.*until you delete it"):
        host.take_slot(REPAIR, "a fault")
    assert (rig.share / budget.KEY).read_text() == DAMAGED[damage]
    (rig.share / budget.KEY).unlink()
    assert host.take_slot(REPAIR, "a fault")


def test_the_stores_format_1(rig, monkeypatch):
    shutil.copytree(SAMPLES / "store-1", rig.share, dirs_exist_ok=True)
    monkeypatch.setattr(Folder, "now", lambda _: SLOTS["counted"])
    assert rig.slots == [("bot-07", DRAIN), ("bot-07", REPAIR)]
    assert member(rig.share, "bot-09", rig.folder).is_first_to_tell("drained", "scratch") == 0
    monkeypatch.setattr(settings, "FILE", SAMPLES / "fleet-1.json")
    assert settings.FleetSettings.installed() == settings.FleetSettings("ci-prod", "s3://bots/ci-prod", "10%")


STEP = '\n[[step]]\nrole = "directory"\npath = "/srv/x"\n'


def test_the_table_reaches_a_host_by_push_by_pull_and_by_its_kept_copy(write, tmp_path, no_commands):
    config = Config(write('[fleet]\nstore = "gs://bots/ci/"\nmax_out = 2' + STEP))
    pushed = config.for_hosts([Target("here")]).by_host["here"]
    pulled = config_from(config.recipe([], [], for_unlisted=True)[0], {}, {})
    (copy := BootstrapCopy(tmp_path)).current.mkdir(parents=True)
    (copy.current / "kept.json").write_text(json.dumps(KeptConfig(pushed, None).as_json()))
    assert {(each.store, each.max_out) for each in (pushed, pulled, copy.load().config)} == {("gs://bots/ci", "2")}
    assert Config(write(STEP)).digest_for(Target("here")) != pushed.revision["digest"]


@pytest.mark.parametrize("line", ["max_out = 0", "max_out = 0.1", 'max_out = "101%"', "max_out = true", "store = 1"])
def test_a_bad_table_is_refused(write, line):
    with pytest.raises(Failure, match=r"hostagent\.toml: \[fleet\]: .* Write"):
        Config(write(f"[fleet]\n{line}{STEP}"))
