"""The gate's rules. Nothing here reads a clock, a file or a process.

After each event the gate applies the effects, observes the host again, and decides again until there is nothing to do.
repairs.py has the rules for remedies, slots.py those for the budget, and telling.py those for notifications.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

from ..finding import Code, Finding
from ..holds import LIFTED_BY_RESUME, PLACED, Hold, HoldKind
from ..ladder import Impact
from ..verdict import Health
from . import events, repairs, slots, telling
from .effects import AdmitDaemons, CloseGate, DrainWorker, Effect, OpenGate, ResumeWorker, StartUnit
from .events import Checked, Event
from .observation import Observation, SeenWorker, WorkerState
from .slots import is_over_budget
from .state import Phase, Policy, Stage, State

_DAY = 86400
_TIMEOUTS_TO_A_FAULT = 3


def decide(state: State, event: Event, seen: Observation, policy: Policy) -> tuple[State, list[Effect]]:
    was_unfit, state = bool(state.all_faults), copy.deepcopy(state)
    _hear(state, event, seen, policy)
    slots.update_waiting(state, policy, was_unfit=was_unfit)
    repairs.plan(state, seen, policy)
    if isinstance(event, events.RemedyAsked):
        repairs.begin(state, seen, policy)
    _count_drain(state, seen, policy)
    questions = list(slots.settle(state, seen, policy))
    if slots.awaits_the_store(state):
        return state, questions
    _make_room_to_measure(state, seen)
    effects = list(_steer_workers(state, seen, policy))
    if policy.has_gate:
        effects = [*_set_start_condition(state, seen), *effects]
        effects += _admit_daemons(state, seen)
        effects += _measure_if_idle(state, seen)
        effects += _start_repair(state, seen)
    telling.follow(state, seen)
    state.phase = phase_of(state, seen)
    return state, effects + questions  # the store comes last, since it may be slow


def _hear(state: State, event: Event, seen: Observation, policy: Policy) -> None:
    match event:
        case Checked():
            _update_faults(state, event, seen, policy)
            _update_chores(state, event, policy)
            _ask_for_runs(state, event, seen, policy)
            repairs.hear_of_check(state, event.after)
            slots.ask_again(state)
        case events.HoldPlaced():
            state.placed[event.kind] = event.reason
        case events.HoldLifted():
            state.placed.pop(event.kind, None)
        case events.Resumed():
            for kind in LIFTED_BY_RESUME:
                state.placed.pop(kind, None)
            _start_afresh(state, clear_faults=event.mended)
            for worker in seen.workers:  # one that keeps no reason, and whose drain the record has lost
                if worker.state is WorkerState.DRAINED:
                    state.drained.setdefault(worker.name, "resume")
            state.is_checked = False  # so that no worker returns on an old verdict
        case events.MeasurementAsked():
            if state.measuring == event.unit == seen.asking:  # the host must still be idle
                state.measuring = None
            state.due = {event.unit: seen.date} | state.due
        case events.GateRemoved():
            _start_afresh(state, clear_faults=True)
            state.due.clear()
            state.is_checked, state.repair = True, None
        case events.SlotAnswered():
            slots.hear(state, event)
        case events.Vacated() if state.repair:
            state.repair.is_vacated = event.has_left
        case events.RemedyEnded():
            repairs.end(state, event.error)
        case events.GpusProbed():
            repairs.hear_of_probes(state, event)
        case events.NotificationQueued():
            telling.queue(state, event.notification)
        case events.NotificationSent():
            state.outbox = [each for each in state.outbox if each != event.notification]


def _start_afresh(state: State, *, clear_faults: bool) -> None:
    state.drains, state.is_quarantined, state.account = [], False, ""
    state.asked.clear()
    state.attempts = [attempt for attempt in state.attempts if attempt.impact >= Impact.REBOOT]
    if clear_faults:
        state.faults, state.chores, state.wrong_data, state.unproven = [], [], [], []
        state.timeouts, state.attempts = {}, []


# Faults


def _update_faults(state: State, checked: Checked, seen: Observation, policy: Policy) -> None:
    faults = [finding for finding in checked.findings if finding.status == "fail"]
    faults += _lasting_hangs(state, checked)

    # Wrong data counts for the rest of the boot, since a fault that comes and goes could pass the next run.
    if checked.after not in (None, repairs.UNIT):
        state.wrong_data += [each for each in faults if each.code == Code.WRONG_DATA and each not in state.wrong_data]
    faults += [fault for fault in state.wrong_data if fault not in faults]
    failing = {fault.code for fault in faults}
    unproven = [fault for fault in state.unproven if fault.code not in failing]
    faults += unproven

    # An unknown never clears a fault.
    unsettled = {finding.name for finding in checked.findings if finding.status == "unknown"} | checked.unsettled
    unsettled -= {fault.name for fault in faults}
    faults += [fault for fault in state.faults if fault.name in unsettled]
    state.in_doubt = sorted(unsettled | {fault.name for fault in unproven if fault.name in state.in_doubt})

    faults = [fault for fault in faults if fault.name not in policy.ignored]
    if not state.faults:
        state.is_drain_uncounted = _is_unplanned(faults, state, seen)
    state.faults, state.is_checked = Health(faults).faults, True
    state.failing_since = {fault.name: state.failing_since.get(fault.name, seen.uptime) for fault in faults}
    passed = {finding.name for finding in checked.findings if finding.status == "ok"} - state.failing_since.keys()
    state.has_passed = sorted(passed.union(state.has_passed))


def _update_chores(state: State, checked: Checked, policy: Policy) -> None:
    chores = [finding for finding in checked.findings if finding.is_a_chore and policy.ladder(finding)]
    is_drained = state.stage in (Stage.DRAINING, Stage.RUNNING)
    if is_drained and all(chore.code != Code.WORKER_FAILED for chore in chores):
        # The drain itself hides a worker that loops or hangs.
        chores += [chore for chore in state.chores if chore.code == Code.WORKER_FAILED]
    state.chores = chores


def _lasting_hangs(state: State, checked: Checked) -> list[Finding]:
    """A check that gives no answer three times in a row is a fault."""
    silent = [finding for finding in checked.findings if finding.code == Code.NO_ANSWER]
    state.timeouts = {finding.name: state.timeouts.get(finding.name, 0) + 1 for finding in silent}
    lasting = [finding for finding in silent if state.timeouts[finding.name] >= _TIMEOUTS_TO_A_FAULT]
    detail = f"its check has given no answer {_TIMEOUTS_TO_A_FAULT} times in a row"
    return [replace(finding, status="fail", detail=detail, code=Code.HANGS) for finding in lasting]


def _is_unplanned(faults: list[Finding], state: State, seen: Observation) -> bool:
    """Whether these faults came to a host that was in service, and that nobody was working on."""
    if not state.is_checked or state.placed or seen.is_provisioning:
        return False
    return any(fault.code != Code.DRIVER_UPGRADED for fault in faults)


def _count_drain(state: State, seen: Observation, policy: Policy) -> None:
    """A host that faults have drained more than `max_returns` times in a day stays out until `resume`."""
    state.drains = [began for began in state.drains if 0 <= seen.now - began < _DAY]
    is_routine = state.repair and state.repair.impact is Impact.FILES
    is_taken_out = any(_is_taken_out_by_a_fault(worker, state) for worker in seen.workers)
    if state.is_drain_uncounted and is_taken_out and not is_routine:
        state.is_drain_uncounted = False
        state.drains.append(seen.now)
    if len(state.drains) > policy.max_returns and "flapping" not in policy.ignored:
        state.is_quarantined = True
    if "flapping" in policy.ignored and not state.account:
        state.is_quarantined = False
    if state.is_quarantined and state.stage in (Stage.WAITING, Stage.DRAINING):
        state.repair = None


def _is_taken_out_by_a_fault(worker: SeenWorker, state: State) -> bool:
    is_ours_to_drain = worker.state is WorkerState.RUNNING or worker.reason is not None
    return is_ours_to_drain and any(hold.kind is HoldKind.FAULT for hold in holds_on(worker, state))


# Workers


def holds_on(worker: SeenWorker, state: State) -> list[Hold]:
    """A placed hold is on every worker. The gate's own are on those that it gates."""
    holds = [hold for hold in state.holds if worker.is_gated or hold.kind in PLACED]
    if is_over_budget(worker, state):
        return [hold for hold in holds if hold.kind is not HoldKind.FAULT]
    return holds


def _steer_workers(state: State, seen: Observation, policy: Policy) -> Iterator[Effect]:
    """A drain that somebody else made is never resumed or reworded."""
    claiming = []
    for worker in seen.workers:
        is_running, is_ours = worker.state is WorkerState.RUNNING, worker.reason is not None
        if reason := "; ".join(dict.fromkeys(hold.reason for hold in holds_on(worker, state))):
            if is_running or (is_ours and worker.reason != reason):
                state.drained[worker.name] = reason
                yield DrainWorker(worker.name, reason)
        elif is_ours:
            awaits_a_verdict = policy.has_gate and worker.is_gated and not state.is_checked
            if not awaits_a_verdict:
                yield ResumeWorker(worker.name)
        elif worker.state in (WorkerState.RUNNING, WorkerState.STOPPED):
            state.drained.pop(worker.name, None)
        if _is_claiming(worker, state):
            claiming.append(worker.name)
    state.claiming = claiming


def _is_claiming(worker: SeenWorker, state: State) -> bool:
    """From its drain until it is seen to be within the budget, or is back at work."""
    if not (state.all_faults and worker.budget):
        return False
    if worker.budget.counts_as_out:
        return is_over_budget(worker, state)
    return not is_over_budget(worker, state)


def _set_start_condition(state: State, seen: Observation) -> Iterator[Effect]:
    """No gated unit starts before a boot's first verdict, or while the gate holds the host."""
    if reason := "; ".join(hold.reason for hold in state.holds if hold.kind not in PLACED):
        if seen.is_gate_open or seen.closed_for != reason:
            yield CloseGate(reason)
    elif state.is_checked and not seen.is_gate_open:
        yield OpenGate()


def _admit_daemons(state: State, seen: Observation) -> Iterator[Effect]:
    """On a host that is held, a daemon starts only once its drain is in place."""
    if not (seen.daemons_wait and state.is_checked) or (state.holds and seen.awaits_a_daemon):
        return
    for daemon in (worker for worker in seen.workers if worker.is_daemon and worker.is_gated):
        if holds_on(daemon, state) and not (daemon.state is WorkerState.DRAINED and daemon.keeps_its_drain):
            return
    yield AdmitDaemons()


# Measuring


def _ask_for_runs(state: State, checked: Checked, seen: Observation, policy: Policy) -> None:
    """A doubtful result is measured again at once. A bad one is after a while, a boot or `resume`."""
    if checked.after and checked.after == state.measuring:
        state.measuring = None
        state.asked[checked.after] = "", seen.uptime
    if seen.is_provisioning:  # a run measures what it needs
        return
    for run in checked.wanted_runs:
        newest, asked_at = state.asked.get(run.unit, ("", None))
        is_time = asked_at is None or seen.uptime - asked_at > policy.seconds_between_runs
        if run.unit != state.measuring and (is_time or (run.is_unconfirmed and run.newest != newest)):
            state.asked[run.unit] = run.newest, seen.uptime
            state.due.setdefault(run.unit, seen.date)


def _make_room_to_measure(state: State, seen: Observation) -> None:
    """The workers are held for a measurement only when it could start soon."""
    state.due = {unit: since for unit, since in state.due.items() if unit not in seen.missing_units}
    if state.measuring not in seen.units_under_way:
        state.measuring = None
    state.making_room = None
    if state.measuring or state.stage not in (None, Stage.WAITING) or (seen.is_provisioning and not seen.asking):
        return
    if HoldKind.QUIET in state.placed or _work_is_in_the_way(seen):
        return
    state.making_room = next(iter(state.due), None)


def _work_is_in_the_way(seen: Observation) -> bool:
    """A unit that is stopping is worth waiting for. One that cannot tell is known to be idle once it has stopped."""
    is_any_stopping = False
    for worker in seen.workers:
        if worker.state is WorkerState.UNKNOWN:
            return True
        if worker.busy is False:
            continue
        if worker.is_unit and worker.state is WorkerState.DRAINED:
            is_any_stopping = True
        elif worker.busy or not (worker.is_unit and worker.is_gated):
            return True
    return seen.gpus_in_use and not is_any_stopping


def _measure_if_idle(state: State, seen: Observation) -> Iterator[Effect]:
    """Nothing is measured while a worker has a job or cannot tell, or while a gated one could take one."""
    unit = state.making_room
    if not unit or (unit in seen.units_under_way and unit != seen.asking):  # its last run has yet to end
        return
    for worker in seen.workers:
        if worker.busy is not False or (worker.is_gated and worker.state is WorkerState.RUNNING):
            return
    state.measuring, state.making_room = unit, None
    del state.due[unit]
    if unit != seen.asking:
        yield StartUnit(unit)


def _start_repair(state: State, seen: Observation) -> Iterator[Effect]:
    """That unit waits for the jobs, runs the remedy and verifies it. So the checks go on meanwhile."""
    if state.stage in (None, Stage.WAITING) or repairs.is_going_down(state):
        return
    if repairs.UNIT not in seen.units_under_way | seen.missing_units:
        yield StartUnit(repairs.UNIT)


def phase_of(state: State, seen: Observation) -> Phase:
    if state.is_quarantined:
        return Phase.QUARANTINED
    if state.measuring:
        return Phase.MEASURING
    if state.stage is Stage.RUNNING or (state.stage is Stage.VERIFYING and repairs.is_going_down(state)):
        return Phase.REPAIRING
    if state.stage is Stage.VERIFYING:
        return Phase.VERIFYING
    held = [worker for worker in seen.workers if holds_on(worker, state)]
    if any(worker.state is WorkerState.RUNNING or worker.busy is not False for worker in held):
        return Phase.DRAINING
    if slots.works_on_unfit(state, seen) and not state.placed:
        return Phase.WAITING
    if held or (state.holds and not seen.workers) or (state.is_checked and seen.has_yet_to_resume(state.drained)):
        return Phase.DRAINED
    if repairs.uncured(state):
        return Phase.REPAIRING
    return Phase.IN_SERVICE if state.is_checked else Phase.UNCHECKED
