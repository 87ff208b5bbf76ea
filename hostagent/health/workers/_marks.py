"""A mark says that a unit is down only because of a hold, and is to start again. It holds the reason."""

from pathlib import Path

from hostagent.base.paths import RUN
from hostagent.base.sysfs import read_line
from hostagent.system import units
from hostagent.system.files import Files

from .. import conditions

_PROPERTIES = "ActiveState,Job,UnitFileState,ConditionResult,ConditionTimestampMonotonic"


def path(unit: str) -> Path:
    return RUN / f"{unit}.drained"


def _was_enabled(unit: str) -> Path:
    return RUN / f"{unit}.was-enabled"


def reason(unit: str) -> str | None:
    return read_line(path(unit)) if path(unit).exists() else None


def mark(unit: str, why: str) -> None:
    if not path(unit).exists():
        _was_enabled(unit).unlink(missing_ok=True)
        if units.show(unit, "UnitFileState")["UnitFileState"] == "enabled":
            Files().write(str(_was_enabled(unit)), "", sync=False)
    Files().write(str(path(unit)), why, sync=False)


def unmark(unit: str) -> None:
    path(unit).unlink(missing_ok=True)


def update(unit: str, why_held: str | None) -> None:
    """Follow what systemd and the admins have done meanwhile."""
    is_marked = path(unit).exists()
    if not (is_marked or why_held):
        return
    live = units.show(unit, _PROPERTIES)
    is_masked, is_disabled = live["UnitFileState"].startswith("masked"), live["UnitFileState"] == "disabled"
    is_running = live["ActiveState"] == "active" and not live["Job"]
    if is_marked and (is_running or is_masked or (is_disabled and _was_enabled(unit).exists())):
        unmark(unit)
    # systemd does not try again when a condition comes true.
    was_refused = live["ConditionResult"] == "no" and live["ConditionTimestampMonotonic"] != "0"
    is_waiting = live["ActiveState"] == "inactive" and not (live["Job"] or is_masked or is_disabled)
    if why_held and not is_marked and was_refused and is_waiting:
        mark(unit, why_held)


def start_if_marked(unit: str) -> None:
    if path(unit).exists():
        units.start_soon(unit)
        unmark(unit)


def admit(unit: str) -> None:
    """After the run at boot: start it, if it was refused while it waited for that."""
    if conditions.admitted_mark(unit).exists():
        return
    Files().write(str(conditions.admitted_mark(unit)), "", sync=False)
    why_held, was_marked = conditions.why_held(unit), path(unit).exists()
    update(unit, why_held or "it waited for the run at boot")
    if not (why_held or was_marked):
        start_if_marked(unit)
