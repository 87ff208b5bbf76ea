"""The rules of the waves, and hosts that follow them on a real store."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.base.errors import Failure
from hostagent.store import budget, open_store, rollout
from hostagent.store.budget import Owner, Purpose
from hostagent.store.turns import Answer, Pace, Turns
from hostagent.store.waves import NEVER_CAME_BACK, Result, Rollout, Rollouts, State
from kit import cli
from kit.stores import member, standing

A, B, C = (Owner(name, "machine") for name in "abc")


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["ask", "renew", "fail", "reboot", "wait"]))))
def test_whatever_happens_a_bundle_that_never_passes_reaches_two_hosts(events):
    own, now, reached = Rollout("bad", ""), 0, set()
    for number, event in events:
        host = Owner(f"bot-{number}", "machine")
        now += 700 if event == "wait" else 1
        own.fail_the_lost(now, 1)
        if event == "ask" and host.host not in own.failed and own.has_room_for(host):
            reached.add(host)
            own.give_turn(host, now, 1800)
        elif event in ("renew", "reboot") and host in reached and host.host not in own.failed:
            own.give_turn(host, now, 1800)
        elif event == "fail" and host in reached:
            for _ in "the report", "and again, as its reply was lost":
                own.hear(host, Result.FAILED, "why", 1)
        assert len(reached) <= 2 and own.is_halted == (len(own.failed) == 2)


def test_a_fleet_of_one_finishes_and_proves_its_bundle():
    own = Rollout("good", "")
    own.note_waiting(0, 100)
    own.give_turn(A, 0, 1800)
    assert own.state(600) is State.RUNNING
    own.hear(A, Result.PASSED, "", 1)
    assert (own.state(50), own.is_proven(50)) == (State.RUNNING, False), "another host may still be waiting"
    assert (own.state(600), own.is_proven(600)) == (State.DONE, True)


def test_a_host_that_is_no_evidence_neither_halts_nor_opens_the_waves():
    own = Rollout("new", "")
    for host in A, B:
        own.give_turn(host, 0, 1800)
        own.hear(host, Result.NO_EVIDENCE, "", 0)
    own.give_turn(C, 0, 1800)
    assert not own.is_halted and not own.has_room_for(A) and not own.is_proven(1)


def test_a_new_machine_under_the_name_of_a_lost_one_does_not_stand_in_for_it():
    own = Rollout("bad", "")
    own.give_turn(A, 0, 1800)
    assert not own.has_room_for(Owner("a", "another"))
    own.fail_the_lost(1801, 0)
    assert own.is_halted and own.failed == {"a": NEVER_CAME_BACK}


def test_after_a_resume_the_failures_count_from_nothing_and_a_new_halt_is_told():
    own = Rollout("new", "", failed={"x": "", "y": ""}, is_halted=True, is_told=True)
    own.resume(0, 60)
    own.hear(A, Result.FAILED, "", 1)
    assert own.state(100) is State.RUNNING
    own.hear(B, Result.FAILED, "", 1)
    assert own.volunteer(B, 100) and not own.volunteer(C, 101)
    assert own.volunteer(C, 1000), "the first has fallen silent"


def test_the_last_good_bundle_and_a_halt_outlast_other_bundles_and_addresses():
    found = Rollouts()
    found.announce("good", "prod", 0).passed = ["a", "b"]
    for number in range(10):
        found.announce(f"bad-{number}", "prod", 0).is_halted = True
    found.announce("other", "canary", 0).passed = ["c", "d"]
    assert found.last_good("prod", 0) == "good" and len(found.all) == 5
    assert found.announce("bad-8", "prod", 0).is_halted, "a stale copy starts nothing"


@pytest.fixture
def hosts(tmp_path):
    (tmp_path / "store").mkdir()
    fleets = [member(tmp_path / "store", f"bot-{number}", tmp_path, max_out="3") for number in range(8)]
    hosts = [Turns(fleet, "new", "", Pace(1, 30)) for fleet in fleets]
    hosts[0].announce()
    return hosts


def test_two_hosts_go_alone_and_then_max_out_at_a_time(hosts):
    waves, left = [], list(hosts)
    while left:
        waves.append([host for host in left if host.ask() is Answer.GO])
        assert len(budget.load(hosts[0].fleet.store).out) == len(waves[-1])
        for host in waves[-1]:
            host.report(Result.PASSED)
            host.fleet.free_slot(Purpose.ROLLOUT)
            left.remove(host)
    assert list(map(len, waves)) == [1, 1, 3, 3]


def test_a_host_that_waits_frees_a_slot_that_a_killed_request_left(hosts):
    assert hosts[0].ask() is Answer.GO and hosts[1].fleet.take_slot(Purpose.ROLLOUT, "it was killed after this")
    assert hosts[1].ask() is Answer.WAIT
    assert budget.load(hosts[0].fleet.store).out == {hosts[0].fleet.owner}


def test_a_halt_is_told_once_and_a_newer_bundle_starts_afresh(hosts):
    store, told = hosts[0].fleet.store, []
    for host in hosts[:2]:
        assert host.ask() is Answer.GO
        host.report(Result.FAILED, "it broke")
    for host in hosts:
        assert host.ask() is Answer.HALTED
        host.tell_of_a_halt(told.append)
    assert told == ["the bundle new failed on 2 of the fleet's hosts. bot-0: it broke; bot-1: it broke"]
    assert rollout.summary(store).items() >= {"state": "halted", "failed": ["bot-0", "bot-1"]}.items()
    newer = Turns(hosts[2].fleet, "newer", "", Pace(1, 30))
    newer.announce()
    assert (newer.ask(), hosts[3].ask(), rollout.resume(store)) == (Answer.GO, Answer.OUTDATED, False)


@pytest.mark.parametrize(("replaced", "next_host"), [(False, Answer.GO), (True, Answer.WAIT)])
def test_only_a_machine_that_was_ended_for_no_fault_gives_its_turn_back(hosts, replaced, next_host):
    assert hosts[0].ask() is Answer.GO
    hosts[0].fleet.leave(replaced=replaced)
    assert hosts[1].ask() is next_host


def test_a_bundle_that_powers_hosts_off_halts_unless_it_has_had_its_canaries(hosts):
    def powers_off(host):
        assert host.ask() is Answer.GO
        host.fleet.leave(is_explained=False)

    powers_off(hosts[0])
    powers_off(hosts[1])
    assert hosts[2].ask() is Answer.HALTED
    rollout.resume(hosts[0].fleet.store)
    for host in hosts[2:4]:
        host.report(Result.PASSED)
    for host in hosts[4:]:
        powers_off(host)
    assert rollout.summary(hosts[0].fleet.store)["failed"] == ["bot-0", "bot-1"]


def test_a_host_that_was_unfit_before_is_no_evidence_when_it_is_lost(hosts):
    for host in hosts:
        assert host.ask() is Answer.GO
        host.renew(is_evidence=False)
        host.fleet.leave(is_explained=False)
    assert rollout.summary(hosts[0].fleet.store)["failed"] == []


@pytest.mark.parametrize(("holder", "answer"), [("lost", Answer.HALTED), ("rebooting", Answer.WAIT)])
def test_a_rollout_halts_when_its_lost_hosts_have_all_of_the_budget(tmp_path, holder, answer):
    (tmp_path / "store").mkdir()
    fleets = {name: member(tmp_path / "store", name, tmp_path, max_out="1") for name in ("lost", "rebooting", "next")}
    lost, waiting = Turns(fleets["lost"], "new", "", Pace(1, 30, -1)), Turns(fleets["next"], "new", "", Pace(1, 30))
    lost.announce()
    assert lost.ask() is Answer.GO
    if holder == "rebooting":
        lost.fleet.free_slot(Purpose.ROLLOUT)
        assert fleets[holder].take_slot(Purpose.REPAIR, "a fault")
    assert [waiting.ask(), waiting.ask()] == [Answer.WAIT, answer]
    told = []
    waiting.tell_of_a_halt(told.append)
    assert ["fleet --release" in text for text in told] == [True] * (answer is Answer.HALTED)


@pytest.mark.parametrize(("names", "state"), [("a", "halted"), ("ab", "running")])
def test_a_bad_bundle_halts_at_once_in_a_fleet_of_one(tmp_path, names, state):
    (tmp_path / "store").mkdir()
    first, *_ = fleet = [member(tmp_path / "store", name, tmp_path) for name in names]
    for host in fleet:
        host.publish(standing())
    turns = Turns(first, "bad", "source", Pace(1, 1))
    turns.announce(), turns.ask(), turns.report(Result.FAILED, "why")
    assert rollout.summary(first.store)["state"] == state


def test_rollouts_format_1_and_damage_to_it(tmp_path):
    store = open_store(str(tmp_path))
    assert rollout.summary(store) is None
    (tmp_path / "rollouts").mkdir()
    shutil.copy(cli.ROOT / "tests/samples/rollouts-1.json", tmp_path / rollout.KEY)
    wanted = {"state": "halted", "passed": [], "failed": ["bot-03", "bot-11"]}
    assert rollout.summary(store).items() >= wanted.items()
    store.put(rollout.KEY, b'{"schema": 1, "all": [{"bundle": 7}]}')
    with pytest.raises(Failure, match="is damaged"):
        rollout.summary(store)
