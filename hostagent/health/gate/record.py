"""The gate's state on disk. The placed holds are files of their own, so they outlast a damaged record."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict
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


def _read() -> State | None:
    try:
        written = stored.load(_SPARE, SCHEMA) or stored.load(FILE, SCHEMA)
        return _state(written) if written else State()
    except (stored.Damaged, ValueError, LookupError, TypeError, AttributeError):
        return None


def _state(written: Mapping[str, Any]) -> State:
    """Any key may be missing, and one that is unknown is left out."""
    memory, faults = dict(written.get("memory", {})), map(Finding.from_json, written.get("faults", ()))
    checked_in = written.get("boot", "")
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
        last_check=Health.from_json(written["health"]) if written.get("health") else None,
        most={part: int(count) for part, count in written.get("most", {}).items()},
        is_checked=bool(checked_in and written.get("health")),
        timeouts={name: int(count) for name, count in written.get("timeouts", {}).items()},
        wrong_data=list(map(Finding.from_json, memory.pop(_WRONG_DATA, ()))),
        making_room=written.get("making_room"),
        measuring=written.get("measuring"),
        asked={unit: (str(newest), float(when)) for unit, (newest, when) in written.get("asked", {}).items()},
        memory=memory,
    )


def _document(state: State) -> dict[str, Any]:
    last_check = state.last_check and state.last_check.as_json() | {"checks": _findings(state.last_check.checks)}
    return {
        "schema": SCHEMA,
        "machine": state.machine,
        "running_boot": state.boot,
        "boot": state.boot if state.is_checked else "",
        "health": last_check,
        "faults": _findings(state.faults),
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
    """Less each code that is only the name again."""
    written = list(map(asdict, findings))
    for each in written:
        if each["code"] == each["name"]:
            del each["code"]
    return written
