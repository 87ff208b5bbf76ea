"""The gate's state on disk. The placed holds are files of their own, so they outlast a damaged record."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.paths import RUN, STATE
from hostagent.base.sysfs import boot_id, machine_id
from hostagent.system import stored

from .. import holds
from ..finding import Finding
from ..ladder import Impact
from ..verdict import Health
from .episode import Episode, News, Notification, Outcome
from .state import FLAPPING, Attempt, Limit, Phase, Repair, Slot, Stage, State

SCHEMA = 1
FILE = STATE / "health.json"
KEPT_ASIDE = STATE / "health.json.damaged"
# Used while the disk is full or read-only, which is just when the gate must work.
_SPARE = RUN / "health.json"
_WRONG_DATA = "wrong data"


def load() -> State:
    """A record that cannot be read gives a host that is unchecked."""
    state = (_read() or State()).carried_over(machine_id(), boot_id())
    state.placed = holds.placed()
    return state


def is_damaged() -> bool:
    return _read() is None


def keep_aside() -> None:
    with contextlib.suppress(OSError):  # on a read-only disk it stays, and the spare goes before it
        if not _SPARE.exists():
            FILE.replace(KEPT_ASIDE).touch()


def save(state: State) -> None:
    try:
        stored.save(FILE, _document(state), 0o644, indent=None)
    except (Failure, OSError):
        stored.save(_SPARE, _document(state), 0o644, indent=None)
    else:
        _SPARE.unlink(missing_ok=True)


def outlasts_a_boot() -> bool:
    return not _SPARE.exists()


def is_of_this_release() -> bool:
    return "running_boot" in (_written() or {})


def _written() -> dict[str, Any] | None:
    try:
        return stored.load(_SPARE, SCHEMA) or stored.load(FILE, SCHEMA) or {}
    except (Failure, OSError):
        return None


def _read() -> State | None:
    written = _written()
    try:
        return None if written is None else _state(written)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _state(written: Mapping[str, Any]) -> State:
    """Any key may be missing, and one that is unknown is left out."""

    def with_codes(findings: Iterable[Finding]) -> list[Finding]:
        return [replace(each, code=written.get("codes", {}).get(_label(each), "")) for each in findings]

    memory, checked_in = dict(written.get("memory", {})), written.get("boot", "")
    faults = with_codes(map(Finding.from_json, written.get("faults", ())))
    last_check = Health.from_json(written["health"]) if written.get("health") else None
    return State(
        machine=str(written.get("machine", "")),
        boot=str(written.get("running_boot", checked_in)),
        faults=[fault for fault in faults if fault.name != FLAPPING.name],
        drains=list(map(float, written.get("outings", ()))),
        is_drain_uncounted=bool(written.get("uncounted")),
        is_quarantined=bool(written.get("flapping")),
        drained={name: str(reason) for name, reason in written.get("drained", {}).items()},
        claiming=list(written.get("claiming", ())),
        due=dict(written.get("due", {})),
        last_check=last_check and replace(last_check, checks=with_codes(last_check.checks)),
        most={part: int(count) for part, count in written.get("most", {}).items()},
        is_checked=bool(checked_in and written.get("health")),
        timeouts={name: int(count) for name, count in written.get("timeouts", {}).items()},
        wrong_data=with_codes(map(Finding.from_json, memory.pop(_WRONG_DATA, ()))),
        making_room=written.get("making_room"),
        measuring=written.get("measuring"),
        asked={unit: (str(newest), float(when)) for unit, (newest, when) in written.get("asked", {}).items()},
        memory=memory,
        **_repair_part(written.get("repairs", {})),
    )


def _repair_part(written: Mapping[str, Any]) -> dict[str, Any]:
    return {name: read(written[name]) for name, read in _REPAIR_PART.items() if written.get(name)}


def _repair(written: Mapping[str, Any]) -> Repair:
    troubles = list(map(Finding.from_json, written["troubles"]))
    impact, stage = Impact(written["impact"]), Stage(written["stage"])
    return Repair(str(written["remedy"]), impact, troubles, stage, written.get("is_vacated"))


def _attempt(written: Mapping[str, Any]) -> Attempt:
    impact, codes = Impact(written["impact"]), list(written["codes"])
    return Attempt(str(written["remedy"]), impact, codes, float(written["at"]), str(written["error"]))


def _episode(written: Mapping[str, Any]) -> Episode:
    outcome = written["outcome"] and Outcome(written["outcome"])
    return Episode(written["started"], written["reason"], written["ended"], list(written["remedies"]), outcome)


def _notification(written: Mapping[str, Any]) -> Notification:
    return Notification(News(written["event"]), str(written["reason"]), str(written["cause"]), str(written["at"]))


def _slots(written: Mapping[str, Any]) -> dict[Limit, Slot]:
    return {Limit(limit): Slot(**slot) for limit, slot in written.items()}


def _each(read: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda written: list(map(read, written))


# The fields of the state that are kept under `repairs`, and how each is read.
_REPAIR_PART: dict[str, Callable[[Any], object]] = {
    "chores": _each(Finding.from_json),
    "unproven": _each(Finding.from_json),
    "in_doubt": list,
    "has_passed": list,
    "failing_since": dict,
    "account": str,
    "repair": _repair,
    "attempts": _each(_attempt),
    "obstacle": str,
    "slots": _slots,
    "is_waiting": bool,
    "episodes": _each(_episode),
    "told": _each(News),
    "outbox": _each(_notification),
    "tally": dict,
    "phase": Phase,
}


def _document(state: State) -> dict[str, Any]:
    last_check = state.last_check and state.last_check.as_json() | {"checks": _findings(state.last_check.checks)}
    findings = [*state.faults, *state.wrong_data, *(state.last_check.checks if state.last_check else ())]
    return {
        "schema": SCHEMA,
        "machine": state.machine,
        "running_boot": state.boot,
        "boot": state.boot if state.is_checked else "",
        "health": last_check,
        "faults": _findings(state.faults),
        "codes": {_label(each): each.code for each in findings if each.code != each.name},
        "outings": state.drains,
        "uncounted": state.is_drain_uncounted,
        "flapping": state.is_quarantined,
        "drained": state.drained,
        "claiming": state.claiming,
        "due": state.due,
        "most": state.most,
        "timeouts": state.timeouts,
        "making_room": state.making_room,
        "measuring": state.measuring,
        "asked": state.asked,
        "memory": state.memory | {_WRONG_DATA: _findings(state.wrong_data)},
        "repairs": {
            name: value for name, value in asdict(replace(state, last_check=None)).items() if name in _REPAIR_PART
        },
    }


def _findings(findings: list[Finding]) -> list[dict[str, Any]]:
    """A finding of format 1 has no code, so the codes are a table beside them."""
    return [{key: value for key, value in asdict(each).items() if key != "code"} for each in findings]


def _label(finding: Finding) -> str:
    return f"{finding.name}: {finding.detail}"
