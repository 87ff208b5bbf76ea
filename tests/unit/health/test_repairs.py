"""The rules for remedies, the budget and notifications, and which remedy is for what."""

from dataclasses import replace

import pytest

from hostagent import Failure
from hostagent.health import cleanup, remedies
from hostagent.health.finding import Code, Finding
from hostagent.health.gate import events, record
from hostagent.health.gate.decide import decide
from hostagent.health.gate.state import Limit, Phase, Stage
from hostagent.health.holds import HoldKind
from hostagent.health.ladder import Impact, Rung
from hostagent.health.settings import Settings
from hostagent.store.settings import FleetSettings
from tests.unit.health.test_decide import (
    BROKEN,
    DEAD,
    FINE,
    GPU_LOST,
    LOW,
    REBOOT,
    REPAIRING,
    RUNNING,
    STOPPED,
    UNKNOWN,
    Host,
)


@pytest.fixture
def host():
    host = Host(REPAIRING)
    del host.workers["ungated"]
    assert host.check(FINE) is Phase.IN_SERVICE
    return host


def told(host):
    return [each.event for each in host.state.outbox]


def test_the_ladder_ends_in_quarantine_with_an_account(host):
    assert [host.repair(BROKEN) for _ in range(4)][-2:] == [Phase.QUARANTINED] * 2
    assert host.tried == ["remedies.disk", "reboot", "reboot"] and host.slots == {Limit.MAX_DRAINED}
    assert (
        told(host) == ["drained", "quarantined"]
        and "tried remedies.disk, reboot 2 times" in host.state.outbox[1].reason
    )
    assert record._state(record._document(host.state)) == replace(host.state, is_checked=False)


def test_two_reboots_in_three_days_are_the_most_even_if_each_cures(host):
    for days, reboots in (0, 1), (1, 2), (2.5, 3), (0.1, 3):
        host.now += days * 86400
        host.repair(GPU_LOST, then=[FINE])
        assert len(host.tried) == reboots
    assert host.state.is_quarantined


@pytest.mark.parametrize("room", [False, None])
def test_with_no_slot_only_hardware_drains_and_nothing_reboots(host, room):
    host.room, host.policy = room, replace(host.policy, ladder=lambda _: [REBOOT])
    assert host.repair(BROKEN) is Phase.WAITING and host.is_open and told(host) == ["over_budget"]
    host.reboot()
    assert host.check(BROKEN) is Phase.WAITING and host.is_open
    assert host.repair(GPU_LOST) is Phase.DRAINED and not host.tried
    assert host.check(FINE) is Phase.IN_SERVICE


def test_a_slot_whose_answer_was_lost_is_freed(host):
    host.handle(events.Checked((BROKEN,)), dies_after=9)
    assert host.slots and not host.state.has_slot(Limit.MAX_DRAINED)
    host.room = None
    assert host.check(FINE) is Phase.IN_SERVICE
    host.room = True
    assert host.check(FINE) and not host.slots


def test_routine_cleaning_is_not_counted_or_told_and_a_runner_that_keeps_dying_is(host):
    assert {host.repair(LOW, then=[]) for _ in range(9)} == {Phase.IN_SERVICE} and not told(host)
    assert [host.repair(DEAD, then=[]) for _ in range(3)] == [Phase.IN_SERVICE] * 2 + [Phase.QUARANTINED]


def test_a_mild_remedy_that_fails_is_tried_ever_less_often_and_holds_nothing(host):
    for _ in range(16):
        assert host.repair(DEAD) is Phase.REPAIRING and host.is_open
        host.now += 901
    assert len(host.tried) == 5 and host.check() is Phase.IN_SERVICE and told(host) == ["drained", "repaired"]


def test_without_room_a_host_is_cleaned_only_while_it_is_idle(host):
    host.room, host.workers["unit"].busy = None, True
    assert host.repair(LOW) is Phase.IN_SERVICE and not host.tried
    host.workers["unit"].busy = False
    assert host.repair(LOW, then=[]) is Phase.IN_SERVICE and host.tried == ["clean"]


@pytest.mark.parametrize("why", ["a job", "it cannot tell", "a drain", "an admin's stop", "an ungated worker"])
def test_what_keeps_a_host_from_rebooting(host, why):
    worker = host.workers["unit"]
    worker.busy = {"a job": True, "it cannot tell": None}.get(why, False)
    worker.state = STOPPED if why == "an admin's stop" else RUNNING
    worker.is_gated = why != "an ungated worker"
    if why == "a drain":
        host.handle(events.HoldPlaced(HoldKind.MANUAL, "drain by me"))
    host.repair(GPU_LOST)
    assert not host.tried and Limit.MAX_OUT not in host.slots


def test_a_gpu_fault_stands_until_the_probes_pass(host):
    host.policy = replace(host.policy, can_probe_gpus=True)
    assert host.repair(GPU_LOST, then=[FINE]) is not Phase.IN_SERVICE
    host.handle(events.GpusProbed("gemm: wrong data"))
    assert host.check(FINE) is Phase.DRAINED and "gemm: wrong data" in host.workers["unit"].reason
    host.handle(events.GpusProbed())
    assert host.check(FINE) is Phase.IN_SERVICE


@pytest.mark.parametrize(
    ("finding", "ladder"),
    [
        (Finding("mounts", "fail", ""), "remedies.mounts reboot replace"),
        (Finding("file_systems", "fail", "", code=Code.FULL), "clean replace"),
        (LOW, "clean"),
        (DEAD, "restart"),
        (Finding("strays", "fail", ""), "strays reboot replace"),
        (Finding("gpu_remap", "fail", "", action="reset"), "reset_gpu reboot replace"),
        (GPU_LOST, "reboot replace"),
        (Finding("io_errors", "fail", "", action="replace"), "replace"),
        (Finding("gpus", "fail", "", action="replace", code=Code.PART_LOST), "reboot replace"),
        (Finding("gpus", "fail", "", action="replace", code=Code.UNEXPECTED), ""),
    ],
)
def test_a_remedy_that_cannot_cure_is_skipped(mocker, finding, ladder):
    mocker.patch.object(cleanup, "rules", lambda: ["one"])
    mocker.patch.object(FleetSettings, "installed", lambda: FleetSettings(max_out="100%"))
    names = ["replace", "reboot", "reset_gpu", "strays", "restart", "clean"]
    settings = Settings(repair=names, remedies={"mounts": "mount -a"}, replace="true")
    assert [rung.remedy for rung in remedies.ladder_of(settings, finding)] == ladder.split()
    mocker.patch.object(FleetSettings, "installed", FleetSettings)
    assert not {"reboot", "replace"} & {rung.remedy for rung in remedies.ladder_of(settings, finding)}


@pytest.mark.parametrize(
    "path",
    ["/", "//", "/home", "/home/ci/", "/b/../etc/ssh", "/var", "/var/lib", "/usr/local", "/root", "/opt", "/run"],
)
def test_folders_that_are_never_cleaned(path):
    with pytest.raises(Failure, match="never cleaned"):
        cleanup.check_path(path)


@pytest.mark.parametrize("path", ["/b", "/tmp", "/var/tmp", "/dev/shm", "/home/ci/work", "/var/lib/buildkite/builds"])
def test_folders_that_may_be_cleaned(path):
    assert cleanup.check_path(path) is None


def test_a_host_has_not_returned_while_its_worker_could_not_be_resumed(host):
    host.policy = replace(host.policy, ladder=lambda _: [], has_store=False)
    host.check(GPU_LOST)
    host.handle(events.Checked((FINE,)), dies_after=0)
    assert host.state.phase is Phase.DRAINED and told(host) == ["drained"]
    assert host.check(FINE) is Phase.IN_SERVICE and told(host) == ["drained", "returned"]


def test_while_the_store_is_down_an_idle_host_tries_its_own_command_and_when_it_is_full_none(host):
    host.room = False
    assert host.repair(BROKEN) is Phase.WAITING and not host.tried
    host.room = None
    assert host.repair(BROKEN, then=[FINE]) is Phase.IN_SERVICE and host.tried == ["remedies.disk"]


def test_only_a_check_that_has_passed_on_this_machine_replaces_it(host):
    host.policy = replace(host.policy, ladder=lambda _: [Rung("replace", Impact.REPLACE)])
    assert host.repair(Finding("typo", "fail", "exit 127")) is Phase.DRAINED and not host.tried
    assert host.repair(BROKEN) is Phase.QUARANTINED and host.tried == ["replace"]


def test_a_host_goes_down_only_for_a_fault_that_lasts_and_has_longer_after_a_reboot(host):
    host.policy = replace(host.policy, ladder=lambda _: [REBOOT], seconds_to_last=15)
    for seconds, reboots in (0, 0), (14, 0), (1, 1), (59, 1), (1, 2), (59, 2):
        host.now += seconds
        assert host.repair(BROKEN) is Phase.DRAINED and len(host.tried) == reboots
        assert Limit.MAX_OUT not in host.slots
    assert host.check(FINE) is Phase.IN_SERVICE


def test_a_fault_whose_check_cannot_tell_holds_the_host_and_climbs_no_ladder(host):
    host.check(BROKEN)
    assert {host.repair(UNKNOWN) for _ in range(4)} == {Phase.DRAINED} and not host.tried


def test_probes_that_cannot_run_are_only_tried_again(host):
    host.policy = replace(host.policy, can_probe_gpus=True)
    host.repair(GPU_LOST, then=[FINE])
    host.handle(events.GpusProbed("CuPy is missing", could_run=False))
    assert {host.repair(FINE) for _ in range(4)} == {Phase.DRAINED} and host.tried == ["reboot", "probes"]


def test_a_node_whose_pods_stay_takes_no_slot(host):
    host.can_vacate = False
    assert host.repair(GPU_LOST) is Phase.DRAINED and not host.tried and Limit.MAX_OUT not in host.slots


def test_cleaning_that_is_no_longer_needed_ends_its_drain_and_one_that_waits_an_hour_is_told(host):
    host.workers["unit"].busy = True
    assert host.check(LOW) is Phase.DRAINING and host.check() is Phase.IN_SERVICE
    host.check(LOW)
    host.now += 3601
    assert not told(host) and host.check(LOW) is Phase.DRAINING and told(host) == ["drained"]


def test_a_run_puts_a_repair_off_and_does_not_end_its_drain(host):
    host.check(LOW)
    state, _ = decide(host.state, events.RemedyAsked(), replace(host.observe(), is_provisioning=True), host.policy)
    assert state.stage is Stage.DRAINING


def test_nothing_is_tried_beside_a_worker_that_the_gate_cannot_ask(host):
    seen = replace(host.observe(), unknown_workers=("kubernetes",))
    state, _ = decide(host.state, events.Checked((LOW,)), seen, host.policy)
    assert not state.repair and "cannot drain kubernetes" in state.obstacle


def test_quarantines_of_different_causes_are_told_apart(host):
    for _ in range(4):
        host.repair(GPU_LOST)
    assert {each.cause for each in host.state.outbox} == {"xid"} and told(host)[-1] == "quarantined"


def test_a_shared_file_system_is_never_cleaned(mocker, tmp_path):
    mocker.patch.object(cleanup, "mount_holding").return_value.type = "nfs4"
    with pytest.raises(Failure, match="other hosts' jobs"):
        cleanup.check_place(str(tmp_path))


def test_a_min_free_that_can_never_be_met_deletes_nothing(tmp_path):
    (tmp_path / "work").touch()
    with pytest.raises(Failure, match="Lower it"):
        cleanup.Rule(str(tmp_path), str(tmp_path), [], None, "900T", "900T").clean(1)
    assert (tmp_path / "work").exists()


def test_cleaning_in_vain_is_no_repair_and_a_drain_by_hand_joins_a_faults_episode(host):
    host.repair(LOW)
    host.check(BROKEN)
    host.handle(events.HoldPlaced(HoldKind.MANUAL, "new fans"))
    assert [(each.outcome, each.reason) for each in host.state.episodes] == [
        ("returned", "cleanup: it is filling"),
        (None, "disk: broken; new fans"),
    ]
