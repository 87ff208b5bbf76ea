"""The gate's rules for remedies: drain, wait for the jobs, try, verify, return."""

from collections import Counter
from dataclasses import replace

from ..finding import Code, Finding, reason_of
from ..holds import HoldKind
from ..ladder import Impact, Rung
from .events import GpusProbed
from .observation import Observation, WorkerState
from .slots import has_room_to_drain
from .state import Attempt, Limit, Policy, Repair, Stage, State

UNIT = "hostagent-repair.service"
_MOST_REBOOTS, _SECONDS_OF_MEMORY = 2, 3 * 86400
# After a reboot a fault must last this many times as long, since what it needs may still be starting.
_PATIENCE_AFTER_A_REBOOT = 4
# No remedy: the GPU probes could not run, and are only tried again.
PROBES = Rung("probes", Impact.HOST)
# Only a new measurement can show that these are gone.
_MEASURED = Code.SLOW, Code.WRONG_DATA


def plan(state: State, seen: Observation, policy: Policy) -> None:
    """Until it runs, the remedy is chosen anew each time. So a host that recovers is left alone."""
    if state.stage in (Stage.RUNNING, Stage.VERIFYING):
        return
    earlier, state.repair, state.obstacle = state.repair, None, ""
    state.attempts = [each for each in state.attempts if seen.now - each.at < _SECONDS_OF_MEMORY]
    if state.placed or state.is_quarantined or state.measuring or not state.is_checked:
        return
    draining = earlier if earlier and earlier.stage is Stage.DRAINING else None
    if seen.is_provisioning and not draining:  # a drain goes on, or frequent runs would put the repair off for ever
        return
    if any(fault.code in _MEASURED for fault in state.faults) and state.due:
        return
    if not state.is_waiting and any(_has_run_out(fault, state, seen, policy) for fault in state.faults):
        _quarantine(state)
        return
    repair = _mildest(state, seen, policy)
    state.obstacle = _obstacle_to(repair, seen) if repair else ""
    if not repair or state.obstacle:
        return
    if draining and draining.remedy == repair.remedy:
        repair.stage, repair.is_vacated = Stage.DRAINING, draining.is_vacated
    elif _needs_no_room(repair, state, seen) or has_room_to_drain(state, seen, policy):
        repair.stage = Stage.DRAINING
    state.repair = repair


def _needs_no_room(repair: Repair, state: State, seen: Observation) -> bool:
    """An idle host loses the fleet nothing for a moment. And the store may be down for the very fault to mend."""
    is_store_down = any(slot.is_store_down for slot in state.slots.values())
    is_brief = repair.impact <= (Impact.HOST if is_store_down else Impact.WORKER)
    return (is_brief and seen.is_idle) or _is_urgent(repair, seen)


def _is_urgent(repair: Repair, seen: Observation) -> bool:
    """The jobs of a daemon that died run on, and are lost unless it returns."""
    return repair.remedy == "restart" and any(worker.is_daemon and worker.has_died for worker in seen.workers)


def _ladder(trouble: Finding, state: State, policy: Policy) -> list[Rung]:
    """A check that never passed here would fail on the next machine too."""
    if trouble.name in state.in_doubt:
        return [PROBES] if trouble in state.unproven else []
    is_of_this_machine = trouble.is_of_own_hardware or trouble.name in state.has_passed
    return [rung for rung in policy.ladder(trouble) if is_of_this_machine or rung.impact < Impact.REPLACE]


def _has_lasted(fault: Finding, state: State, seen: Observation, policy: Policy) -> bool:
    has_rebooted = any(each.impact >= Impact.REBOOT and fault.code in each.codes for each in state.attempts)
    seconds = policy.seconds_to_last * (_PATIENCE_AFTER_A_REBOOT if has_rebooted else 1)
    return seen.uptime - state.failing_since.get(fault.name, 0) >= seconds


def _untried(trouble: Finding, state: State, seen: Observation, policy: Policy) -> list[Rung]:
    """A mild remedy that did not help is tried again after a pause, which doubles each time."""
    rungs = []
    for rung in _ladder(trouble, state, policy):
        times = [each.at for each in state.attempts if each.remedy == rung.remedy and trouble.code in each.codes]
        if rung.impact >= Impact.REBOOT:
            is_left = len(times) < _MOST_REBOOTS
        else:
            is_left = not times or abs(seen.now - times[-1]) > policy.seconds_between_runs * 2 ** (len(times) - 1)
        if is_left:
            rungs.append(rung)
    return rungs


def _mildest(state: State, seen: Observation, policy: Policy) -> Repair | None:
    next_rungs = {}
    for trouble in state.troubles:
        if rungs := _untried(trouble, state, seen, policy):
            next_rungs[trouble] = rungs[0]
    if not next_rungs:
        return None
    rung = min(next_rungs.values(), key=lambda each: each.impact)
    return Repair(rung.remedy, rung.impact, [trouble for trouble in next_rungs if next_rungs[trouble] == rung])


def _has_run_out(fault: Finding, state: State, seen: Observation, policy: Policy) -> bool:
    """With only mild remedies a host stays drained instead, and so returns by itself when the fault goes."""
    could_reboot = any(rung.impact >= Impact.REBOOT for rung in _ladder(fault, state, policy))
    return could_reboot and _has_lasted(fault, state, seen, policy) and not _untried(fault, state, seen, policy)


def _obstacle_to(repair: Repair, seen: Observation) -> str:
    if seen.is_on_trial and repair.impact >= Impact.REBOOT:
        return f"{repair.remedy} is not tried, because a new bundle is on trial, and may be the cause"
    for name in seen.unknown_workers:
        return f"{repair.remedy} is not tried, because the gate cannot drain {name}, which could have a job"
    for worker in seen.workers:
        if worker.state is WorkerState.RUNNING and not worker.is_gated:
            return f"{repair.remedy} is not tried, because `gate` does not name {worker.name}, which could take a job"
        is_out = worker.state in (WorkerState.STOPPED, WorkerState.DRAINED)
        if is_out and worker.reason is None and not worker.has_died and repair.impact >= Impact.GPU:
            return f"{repair.remedy} is not tried, because somebody else has stopped or drained {worker.name}"
    return ""


def _quarantine(state: State) -> None:
    state.is_quarantined, state.account = True, account_of(state)


def account_of(state: State) -> str:
    codes = {trouble.code for trouble in state.troubles}
    tried: Counter[str] = Counter()
    for attempt in state.attempts:
        if codes.intersection(attempt.codes):
            tried[f"{attempt.remedy} ({attempt.error})" if attempt.error else attempt.remedy] += 1
    told = [f"{what} {times} times" if times > 1 else what for what, times in tried.items()]
    return f"tried {', '.join(told)}" if told else ""


def is_due(state: State, seen: Observation, policy: Policy) -> bool:
    """No remedy runs while a worker has a job, cannot tell, or could take one."""
    if not state.repair or state.stage is not Stage.DRAINING or seen.is_provisioning:
        return False
    if _is_urgent(state.repair, seen):
        return True
    if not seen.is_idle or any(worker.state is WorkerState.RUNNING for worker in seen.workers):
        return False
    if seen.units_under_way - {UNIT}:  # a measurement that the record has lost
        return False
    is_sure = any(_has_lasted(each, state, seen, policy) for each in state.repair.troubles)
    return is_sure or state.repair.impact < Impact.REBOOT


def _has_room(repair: Repair, state: State, policy: Policy) -> bool:
    if repair.impact >= Impact.GPU and not repair.is_vacated:
        return False
    needs_a_slot = repair.impact >= Impact.REBOOT and policy.has_store
    return not needs_a_slot or (state.has_slot(Limit.MAX_OUT) and state.slots[Limit.MAX_OUT].is_answered)


def begin(state: State, seen: Observation, policy: Policy) -> None:
    """The attempt is noted first, so that one which takes the host down still counts."""
    if not (state.repair and is_due(state, seen, policy) and _has_room(state.repair, state, policy)):
        return
    repair = state.repair
    repair.stage = Stage.RUNNING
    if repair.impact > Impact.FILES and not (state.faults or (state.open_episode and state.open_episode.remedies)):
        state.drains.append(seen.now)  # a worker that keeps dying takes a job with it each time
    codes = sorted({trouble.code for trouble in repair.troubles})
    state.attempts.append(Attempt(repair.remedy, repair.impact, codes, seen.now))
    state.tally[repair.remedy] = state.tally.get(repair.remedy, 0) + 1
    if state.open_episode:
        state.open_episode.remedies.append(repair.remedy)
    if policy.can_probe_gpus and not state.is_waiting:
        state.unproven += [each for each in repair.troubles if each.is_of_a_gpu and each not in state.unproven]
    if repair.impact is Impact.REPLACE:  # the machine may be taken at any moment from now on
        _quarantine(state)


def end(state: State, error: str) -> None:
    if not state.repair or state.stage is not Stage.RUNNING:
        return
    state.repair.stage = Stage.VERIFYING
    state.asked.clear()
    for attempt in state.attempts[-1:]:
        attempt.error = error
    if state.account:
        state.account = account_of(state)


def hear_of_probes(state: State, probed: GpusProbed) -> None:
    fix = "If the GPUs are sound, run `hostagent resume --mended`."
    what = "did not pass" if probed.could_run else "could not run"
    detail = f"the GPU probes {what} after the repair: {probed.error}"
    failed = [replace(fault, detail=detail, fix=fix) for fault in state.unproven] if probed.error else []
    state.faults = [fault for fault in state.faults if fault not in state.unproven]
    state.unproven = list(dict.fromkeys(failed))
    state.faults += state.unproven
    names = {fault.name for fault in failed}
    state.in_doubt = sorted(set(state.in_doubt) - names if probed.could_run else names.union(state.in_doubt))


def is_going_down(state: State) -> bool:
    return HoldKind.BOOT in state.placed or HoldKind.ENDING in state.placed


def hear_of_check(state: State, after: str | None) -> None:
    """A mild remedy that has helped may be used again at once."""
    if after == UNIT and state.stage is Stage.VERIFYING and not is_going_down(state):
        state.repair = None
    if not state.repair:
        codes = {trouble.code for trouble in state.troubles}
        state.attempts = [it for it in state.attempts if it.impact >= Impact.REBOOT or codes.intersection(it.codes)]


def uncured(state: State) -> str:
    """Of a worker that a remedy did not bring back. Nothing holds it, since it may yet recover by itself."""
    chores = [chore for chore in state.chores if chore.code == Code.WORKER_FAILED]
    was_tried = any(Code.WORKER_FAILED in attempt.codes for attempt in state.attempts)
    return reason_of(chores) if was_tried else ""
