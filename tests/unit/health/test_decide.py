"""The gate's rules, on a made-up host that meets random events, kills, reboots and clocks."""

import copy
from dataclasses import dataclass, replace

import hypothesis
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from hostagent.health.finding import Code, Finding
from hostagent.health.gate import events, gate, repairs
from hostagent.health.gate.decide import decide, phase_of
from hostagent.health.gate.effects import (
    AdmitDaemons,
    CloseGate,
    DrainWorker,
    FreeSlot,
    OpenGate,
    ResumeWorker,
    StartUnit,
    TakeSlot,
)
from hostagent.health.gate.events import Checked, HoldLifted, HoldPlaced, Resumed, TimePassed, WantedRun
from hostagent.health.gate.observation import Budget, Observation, SeenWorker, WorkerState
from hostagent.health.gate.state import Limit, Phase, Policy, Stage, State
from hostagent.health.holds import HoldKind
from hostagent.health.ladder import Impact, Rung

POLICY = Policy(has_gate=True, ignored=frozenset(), max_returns=2, seconds_between_runs=900)
FINE, UNKNOWN = Finding("disk", "ok", ""), Finding("disk", "unknown", "it lacks a tool")
SILENT, BROKEN = replace(UNKNOWN, code=Code.NO_ANSWER), Finding("disk", "fail", "broken")
GPU_LOST = Finding("xid", "fail", "79", action="reboot", code=Code.GPU_LOST)
NEW_DRIVER = Finding("gpu_driver", "fail", "versions differ", action="reboot", code=Code.DRIVER_UPGRADED)
LOW = Finding("cleanup", "warn", "it is filling", code=Code.LOW_SPACE)
DEAD = Finding("workers", "warn", "it died", code=Code.WORKER_FAILED)
REBOOT = Rung("reboot", Impact.REBOOT)
LADDERS = {
    "disk": [Rung("remedies.disk", Impact.HOST), REBOOT],
    "xid": [REBOOT],
    "cleanup": [Rung("clean", Impact.FILES)],
    "workers": [Rung("restart", Impact.WORKER)],
}
REPAIRING = replace(POLICY, ladder=lambda finding: LADDERS.get(finding.name, []), has_store=True)
RUNNING, DRAINED, STOPPED = WorkerState.RUNNING, WorkerState.DRAINED, WorkerState.STOPPED


@dataclass
class Worker:
    is_gated: bool = True
    is_unit: bool = True
    state: WorkerState = RUNNING
    busy: bool | None = False
    reason: str | None = None


class Host:
    """It asserts what must hold of every effect."""

    def __init__(self, policy=POLICY):
        # The store's room is None while it is down.
        self.policy, self.room, self.slots, self.tried, self.is_repairing = policy, True, set(), [], False
        self.state, self.now, self.boots, self.can_vacate = State("machine", "0"), 0.0, 0, True
        self.workers = {"unit": Worker(), "slurm": Worker(is_unit=False), "ungated": Worker(is_gated=False)}
        self.is_open, self.closed_for, self.is_admitted, self.measuring, self.has_room = False, "", False, set(), True

    def observe(self):
        workers = [SeenWorker(name, is_daemon=not it.is_unit, **vars(it)) for name, it in self.workers.items()]
        is_out = (self.workers["slurm"].reason or "").startswith(("disk", "xid", "gpu", "flapping"))
        if not self.policy.has_store:
            workers[1] = replace(workers[1], budget=Budget(is_out, self.has_room))
        seen = Observation(self.now, self.now, tuple(workers), (), self.is_open, self.closed_for, not self.is_admitted)
        return replace(
            seen, units_under_way=frozenset(self.measuring | {repairs.UNIT} if self.is_repairing else self.measuring)
        )

    def handle(self, event, dies_after=None):
        for _ in range(gate._MOST_STEPS):
            before, seen = copy.deepcopy(self.state), self.observe()
            state, effects = decide(self.state, event, seen, self.policy)
            assert self.state == before and (state, effects) == decide(before, event, seen, self.policy)
            assert isinstance(event, Resumed) or HoldKind.MANUAL not in before.placed.keys() - state.placed.keys()
            self.state = state
            event = TimePassed()
            for effect in effects[:dies_after]:
                if isinstance(effect, TakeSlot | FreeSlot):
                    event = self.ask_the_store(effect)
                    break
                self.apply(effect, seen), self.apply(effect, seen)
            if dies_after is not None or (
                not effects and gate._what_is_observed(before) == gate._what_is_observed(state)
            ):
                return
        raise AssertionError(f"it does not settle: {effects}")

    def ask_the_store(self, question):
        if self.room is None:
            return events.SlotAnswered(question.limit, None, "it is down")
        if isinstance(question, FreeSlot):
            self.slots.discard(question.limit)
            return events.SlotAnswered(question.limit, False)
        if self.room or question.is_forced:
            self.slots.add(question.limit)
        return events.SlotAnswered(
            question.limit, *((True,) if question.limit in self.slots else (False, "it is full"))
        )

    def repair(self, *findings, then=None):
        """One turn of the repair's unit. It sees `findings` before the remedy, and `then` after it."""
        self.check(*findings)
        was_draining = self.state.stage is Stage.DRAINING
        if repairs.is_due(self.state, self.observe(), self.policy):
            self.handle(events.Vacated(self.can_vacate))
        self.handle(events.RemedyAsked())
        if was_draining and self.state.stage is Stage.RUNNING:
            remedy = self.state.repair.remedy
            assert all(it.busy is False and it.state is not RUNNING for it in self.workers.values())
            assert not (self.state.placed or self.measuring)
            self.tried.append(remedy)
            if remedy == "reboot":
                assert Limit.MAX_OUT in self.slots and self.room is not None
                assert all(it.reason for it in self.workers.values())
                self.reboot()
        self.handle(events.RemedyEnded())
        self.is_repairing = False
        return self.check(*(findings if then is None else then), after=repairs.UNIT)

    def apply(self, effect, seen):
        was = {worker.name: worker for worker in seen.workers}
        match effect:
            case CloseGate():
                self.is_open, self.closed_for = False, effect.reason
            case OpenGate():
                assert self.state.is_checked and (self.state.is_waiting or not self.state.all_faults)
                self.is_open = True
            case DrainWorker(name, reason):
                assert was[name].state is RUNNING or was[name].reason is not None
                self.workers[name].state, self.workers[name].reason = DRAINED, reason
            case ResumeWorker(name):
                assert was[name].reason is not None and not self.state.placed
                assert not was[name].is_gated or (self.state.is_checked and not self.state.measuring)
                self.workers[name].state, self.workers[name].reason = RUNNING, None
            case AdmitDaemons():
                assert self.state.is_checked
                self.is_admitted = True
            case StartUnit(repairs.UNIT):
                self.is_repairing = True
            case StartUnit(unit):
                assert all(worker.busy is False for worker in seen.workers)
                assert not any(worker.is_gated and worker.state is RUNNING for worker in seen.workers)
                self.measuring.add(unit)

    def check(self, *findings, **more):
        self.handle(Checked(findings, **more))
        return phase_of(self.state, self.observe())

    def reboot(self):
        self.boots += 1
        self.state = self.state.carried_over("machine", str(self.boots))
        self.state.placed.pop(HoldKind.BOOT, None)
        self.is_open, self.is_admitted, self.measuring = False, False, set()


NAMES, KILLS = st.sampled_from(["unit", "slurm", "ungated"]), st.none() | st.integers(0, 2)


class Life(RuleBasedStateMachine):
    @initialize(repairs=st.booleans())
    def boot(self, repairs):
        self.host = Host(REPAIRING if repairs else POLICY)
        self.host.workers["ungated"].is_gated = repairs

    @rule(findings=st.sets(st.sampled_from([BROKEN, GPU_LOST, LOW, DEAD]), max_size=2), cures=st.booleans())
    def repair(self, findings, cures):
        self.host.repair(*sorted(findings, key=repr), then=() if cures else None)
        for code in BROKEN.code, GPU_LOST.code:
            assert sum(it.remedy == "reboot" and code in it.codes for it in self.host.state.attempts) <= 2

    @rule(room=st.sampled_from([True, False, None]))
    def the_store_changes(self, room):
        self.host.room = room

    @rule(findings=st.sets(st.sampled_from([FINE, BROKEN, GPU_LOST, LOW]), max_size=2), wants=st.booleans(), kill=KILLS)
    def check(self, findings, wants, kill):
        runs = (WantedRun("full", "", False),) * wants
        self.host.handle(Checked(tuple(sorted(findings, key=repr)), wanted_runs=runs), kill)
        if GPU_LOST in findings and kill is None:
            assert not any(it.is_gated and it.state is RUNNING for it in self.host.workers.values())

    @rule(finding=st.sampled_from([UNKNOWN, SILENT]), kill=KILLS)
    def an_unknown_clears_no_fault(self, finding, kill):
        had = any(fault.name == "disk" for fault in self.host.state.faults)
        self.host.handle(Checked((finding,)), kill)
        assert not had or any(fault.name == "disk" for fault in self.host.state.faults)

    @rule(kind=st.sampled_from([HoldKind.MANUAL, HoldKind.ROLLOUT, HoldKind.BOOT]), kill=KILLS)
    def place(self, kind, kill):
        self.host.handle(HoldPlaced(kind, f"for {kind}"), kill)
        assert kill is not None or not any(worker.state is RUNNING for worker in self.host.workers.values())

    @rule(
        event=st.sampled_from([Resumed(), Resumed(mended=True), HoldLifted(HoldKind.ROLLOUT), TimePassed()]), kill=KILLS
    )
    def hear(self, event, kill):
        self.host.handle(event, kill)

    @precondition(lambda self: self.host.measuring)
    @rule(is_killed=st.booleans())
    def end_the_measurement(self, is_killed):
        self.host.handle(Checked((FINE,), after=None if is_killed else "full"))
        self.host.measuring.clear()

    @rule(name=NAMES, busy=st.sampled_from([True, False, None]))
    def work(self, name, busy):
        if busy is False or self.host.workers[name].state is RUNNING:
            self.host.workers[name].busy = busy

    @rule(name=NAMES, state=st.sampled_from([STOPPED, DRAINED, RUNNING]))
    def an_admin_steers(self, name, state):
        self.host.workers[name].state, self.host.workers[name].reason = state, None

    @rule(seconds=st.sampled_from([60, 3600, 90000, -3600]), has_room=st.booleans())
    def the_world_moves(self, seconds, has_room):
        self.host.now, self.host.has_room = self.host.now + seconds, has_room

    @rule()
    def reboot(self):
        self.host.reboot()

    @rule()
    def lose_the_record(self):
        self.host.state = State("machine", self.host.state.boot, self.host.state.placed)
        assert phase_of(self.host.state, Observation(0, 0)) in (Phase.UNCHECKED, Phase.DRAINED)

    @rule()
    def once_the_faults_are_gone_it_is_in_service_or_quarantined(self):
        host = copy.deepcopy(self.host)
        host.state.placed.clear()
        host.room = False
        for worker in host.workers.values():
            worker.busy = False
        for _ in range(3):
            host.measuring.clear()
            phase = host.repair(FINE)
        assert phase in (Phase.IN_SERVICE, Phase.QUARANTINED)
        assert phase is Phase.QUARANTINED or not host.state.slots
        assert phase is Phase.QUARANTINED or (host.is_open and not any(it.reason for it in host.workers.values()))


TestLife = Life.TestCase
TestLife.settings = settings(
    max_examples=150, stateful_step_count=30, derandomize=True, phases=[hypothesis.Phase.generate]
)


@pytest.fixture
def host():
    host = Host()
    assert host.check(FINE) is Phase.IN_SERVICE
    return host


def test_the_state_is_saved_before_its_effects(mocker):
    log = []
    mocker.patch.object(gate, "Observer").return_value.observe.return_value = Host().observe()
    mocker.patch.object(gate.record, "save", lambda state: log.append("record"))
    mocker.patch.object(gate.holds, "placed", dict)
    mocker.patch.object(gate.holds, "place", lambda *_: log.append("hold"))
    mocker.patch.multiple(gate.Gate, _update_marks=mocker.Mock(), _apply=mocker.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        gate.Gate(None, State()).handle(HoldPlaced(HoldKind.MANUAL, "drain by me"))
    assert log == ["record", "hold"]


def test_only_three_timeouts_in_a_row_are_a_fault(host):
    assert {host.check(each) for each in (SILENT, SILENT, FINE, SILENT, SILENT, *[UNKNOWN] * 3)} == {Phase.IN_SERVICE}
    assert [host.check(SILENT) for _ in range(3)][-1] is Phase.DRAINED


def test_the_budget_limits_only_what_may_have_a_shared_cause(host):
    host.has_room = False
    assert host.check(BROKEN) is Phase.WAITING and host.workers["slurm"].state is RUNNING
    assert host.check(BROKEN, GPU_LOST) is Phase.DRAINED


def test_a_node_that_others_beat_to_the_budget_goes_back_and_one_that_was_first_stays(host):
    host.handle(Checked((BROKEN,)), dies_after=9)
    host.has_room = False
    assert host.check(BROKEN) is Phase.WAITING and host.workers["slurm"].state is RUNNING
    host.has_room = True
    host.check(BROKEN)
    host.has_room = False
    assert host.check(BROKEN) is Phase.DRAINED


def test_a_host_that_keeps_going_out_is_quarantined_until_resume_or_a_new_machine(host):
    assert [host.check(each) for each in (BROKEN, FINE) * 3][-3::2] == [Phase.IN_SERVICE, Phase.QUARANTINED]
    assert host.state.carried_over("machine", "next").is_quarantined
    assert host.state.carried_over("a clone", "next") == State("a clone", "next")
    host.handle(Resumed())
    assert host.workers["unit"].state is DRAINED and host.check(FINE) is Phase.IN_SERVICE


@pytest.mark.parametrize("why", ["a new driver", "a rollout", "nothing was drained"])
def test_what_is_planned_or_drains_nothing_is_no_episode(host, why):
    if why == "a rollout":
        host.handle(HoldPlaced(HoldKind.ROLLOUT, "provision by me"))
    if why == "nothing was drained":
        host.has_room, host.workers["unit"].state = False, STOPPED
    host.check(NEW_DRIVER if why == "a new driver" else BROKEN)
    host.handle(HoldLifted(HoldKind.ROLLOUT))
    assert host.state.faults and host.state.drains == []


def test_a_fault_and_a_drain_by_hand_both_stand(host):
    host.check(BROKEN)
    host.handle(HoldPlaced(HoldKind.MANUAL, "drain by me"))
    assert host.workers["slurm"].reason == "disk: broken; drain by me"
    assert host.check(FINE) is Phase.DRAINED and host.workers["slurm"].reason == "drain by me"
