"""The gate's state on disk. The placed holds are files of their own, so they outlast a damaged record."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.paths import RUN, STATE
from hostagent.base.sysfs import boot_id, machine_id
from hostagent.system import stored

from .. import holds
from ..finding import Finding
from ..verdict import Health
from .state import FLAPPING, State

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
        episodes=list(map(float, written.get("outings", ()))),
        is_episode_uncounted=bool(written.get("uncounted")),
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
    )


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
        "outings": state.episodes,
        "uncounted": state.is_episode_uncounted,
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
    }


def _findings(findings: list[Finding]) -> list[dict[str, Any]]:
    """A finding of format 1 has no code, so the codes are a table beside them."""
    return [{key: value for key, value in asdict(each).items() if key != "code"} for each in findings]


def _label(finding: Finding) -> str:
    return f"{finding.name}: {finding.detail}"
