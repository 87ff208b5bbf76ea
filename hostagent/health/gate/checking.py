"""One quick check of the host, and the verdict that the gate's state makes of it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hostagent.base.errors import Failure, explain
from hostagent.bench import service_run

from .. import expectations, news, of_workers
from ..finding import Code, Finding
from ..hardware.gpus import Gpus
from ..quick import quick_level
from ..settings import Settings, damaged_files
from ..stored_results import standings
from ..verdict import Health
from . import record, repairs
from .decide import decide
from .events import Checked, WantedRun
from .gate import Gate, policy_of
from .observation import Observation
from .slots import is_over_budget
from .state import Limit, Stage, State
from .status import damage_findings, worker_rows

_DAY = 86400


def check_and_act(gate: Gate, after: str | None = None) -> Health:
    """`after` is the unit whose measurement or repair has just ended."""
    if not gate.settings:
        return check_only(Settings(), gate.state, with_results=False)
    health, checked = _run_checks(gate.settings, gate.state, with_results=True)
    if "restart" in gate.settings.repair:
        of_workers.mark_the_hung(gate.observer.gated, gate.state.memory["misses"])
    gate.state.last_check = health
    seen = gate.handle(replace(checked, after=after))
    health = _with_the_gates_findings(health, gate.state, gate.settings)
    health.checks += _remarks(gate, seen, gate.settings)
    health.workers = worker_rows(gate.observer, gate.state)
    gate.state.last_check = health
    record.save(gate.state)
    return health


def check_only(settings: Settings, state: State, *, with_results: bool, secret_files: Sequence[str] = ()) -> Health:
    """The verdict that the gate would give. Nothing is saved, and no worker is steered."""
    health, checked = _run_checks(settings, state, with_results=with_results, secret_files=secret_files)
    nothing_seen = Observation(time.time(), time.monotonic())
    decided, _ = decide(state, checked, nothing_seen, policy_of(settings))
    return _with_the_gates_findings(health, replace(decided, due=state.due if with_results else {}), settings)


def forget_the_past(gate: Gate) -> None:
    """For `resume --mended`: what the kernel has logged and the links have counted, and which parts there were."""
    memory = gate.state.memory
    quick_level(gate.settings or Settings(), memory)
    gate.state.memory = {"kernel_log": {"read": memory.get("kernel_log", {}).get("read", -1)}}
    gate.state.most = {}


def forget_messages(gate: Gate, cured: Sequence[Finding]) -> None:
    """The kernel's log keeps an error after a remedy for it has succeeded."""
    messages = gate.state.memory.get("kernel_log", {}).get("messages", {})
    for key in [key for key in messages if any(messages[key]["text"] == fault.detail for fault in cured)]:
        del messages[key]


def _run_checks(
    settings: Settings, state: State, *, with_results: bool, secret_files: Sequence[str] = ()
) -> tuple[Health, Checked]:
    """The state's `memory` and `most` are brought up to date."""
    health, faults = quick_level(settings, state.memory, secret_files=secret_files), {it.name for it in state.faults}
    wanted_runs, unsettled = [], set[str]()
    try:
        for standing in standings(settings, faults) if with_results else ():
            health.checks += standing.findings
            if standing.wants_a_run:
                wanted_runs.append(WantedRun(standing.unit, standing.newest, standing.is_unconfirmed))
    except (Failure, OSError, ValueError, LookupError, TypeError) as error:
        names = {"figures", *settings.limits, *({"benchmark"} & faults)}
        health.checks += [Finding(name, "unknown", explain(error)) for name in sorted(names)]
    health.checks = expectations.with_losses(health.checks, state.most, health.found)
    if any(finding.name == "gpu_driver" and finding.status != "ok" for finding in health.checks):
        unsettled.update(Gpus.gives)  # the GPUs that still answer say nothing of the one that does not
    if damaged := damaged_files():
        health.checks += damage_findings(damaged)
        unsettled.update(faults)
    health.checks = [finding for finding in health.checks if finding.name not in settings.ignore]
    return health, Checked(tuple(health.checks), frozenset(unsettled), tuple(wanted_runs))


def _with_the_gates_findings(health: Health, state: State, settings: Settings) -> Health:
    overruled = {fault.name for fault in state.wrong_data}
    findings = [finding for finding in health.checks if finding.name not in overruled]
    findings += [fault for fault in state.all_faults if fault not in findings]
    for unit, since in state.due.items():
        what = "the benchmark" if unit == service_run.UNIT else "the full check"
        detail = f"{what} has waited for an idle host since {since}"
        findings.append(Finding("idle", "warn", detail, "`hostagent drain` makes room for it."))
    if record.KEPT_ASIDE.exists() and time.time() - record.KEPT_ASIDE.stat().st_mtime < _DAY:
        detail = f"its record could not be read, so it began a new one. The old one is {record.KEPT_ASIDE}"
        findings.append(Finding("gate", "warn", detail, "Check the disk.", code=Code.DAMAGED_FILE))
    return replace(health, checks=[finding for finding in findings if finding.name not in settings.ignore])


def _remarks(gate: Gate, seen: Observation, settings: Settings) -> Iterator[Finding]:
    for name, error in gate.workers.errors.items():
        yield Finding("gate", "warn", f"{name} could not be steered: {error}")
    for name in gate.observer.missing:
        yield Finding("gate", "warn", f"`gate` names {name}, and the host has no such worker")
    yield from _what_waits(gate.state, seen, settings)
    for error in news.errors():
        yield Finding("gate", "warn", error)


def _what_waits(state: State, seen: Observation, settings: Settings) -> Iterator[Finding]:
    for worker in seen.workers if not state.slots else ():
        if is_over_budget(worker, state):
            detail = f"{worker.name} was not drained, because {settings.max_drained:.0%} of its cluster is out already"
            yield Finding("gate", "warn", detail, code=Code.OVER_BUDGET)
    for limit, slot in state.slots.items():
        what = "its slot is not settled"
        if limit is Limit.MAX_DRAINED and state.is_waiting:
            what = "the host is not drained"
        elif state.repair and not slot.is_held:
            if limit is Limit.MAX_DRAINED and state.stage is not Stage.WAITING:  # it goes on without a slot
                continue
            what = f"{state.repair.remedy} has to wait"
        if slot.refusal:
            yield Finding(
                "gate", "warn", f"{what}, because {slot.refusal}", "See `hostagent fleet`.", code=Code.OVER_BUDGET
            )
    if state.repair and state.repair.is_vacated is False:
        yield Finding("repair", "warn", f"{state.repair.remedy} has to wait until the node's other pods have left")
    elif state.obstacle:
        yield Finding("repair", "warn", state.obstacle)
    elif repairs.account_of(state) and not (state.repair or state.is_quarantined):
        yield Finding("repair", "warn", f"{repairs.account_of(state)}, in vain", f"See `journalctl -u {repairs.UNIT}`.")
