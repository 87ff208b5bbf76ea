"""A mark says that a unit is down only because of a hold, and is to start again. It holds the reason."""

from pathlib import Path

from hostagent.base.paths import RUN
from hostagent.base.sysfs import read_line
from hostagent.system import units
from hostagent.system.files import Files

from .. import conditions
from ._stop import hung_mark

_PROPERTIES = "ActiveState,Job,UnitFileState,ConditionResult,ConditionTimestampMonotonic"


def path(unit: str) -> Path:
    return RUN / f"{unit}.drained"


def _was_enabled(unit: str) -> Path:
    return RUN / f"{unit}.was-enabled"


def _dismissed(unit: str) -> Path:
    return RUN / f"{unit}.dismissed"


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


def dismiss(unit: str) -> None:
    """It is not to start again, although a hold has stopped or refused it."""
    Files().write(str(_dismissed(unit)), units.show(unit, _PROPERTIES)["ConditionTimestampMonotonic"], sync=False)
    unmark(unit)


def set_hung(unit: str, is_hung: bool) -> None:
    if is_hung:
        hung_mark(unit).touch()
    else:
        hung_mark(unit).unlink(missing_ok=True)


def will_start(unit: str) -> bool:
    return path(unit).exists() or bool(conditions.why_held(unit) and _was_refused(unit, units.show(unit, _PROPERTIES)))


def update(unit: str, why_held: str | None) -> None:
    """Follow what systemd and the admins have done meanwhile."""
    if conditions.is_spent(unit):
        unmark(unit)
    elif path(unit).exists():
        live = units.show(unit, _PROPERTIES)
        is_running = live["ActiveState"] == "active" and not live["Job"]
        was_disabled = live["UnitFileState"] == "disabled" and _was_enabled(unit).exists()
        if is_running or was_disabled or live["UnitFileState"].startswith("masked"):
            unmark(unit)
    elif why_held and _was_refused(unit, units.show(unit, _PROPERTIES)):
        mark(unit, why_held)  # systemd does not try again when a condition comes true


def _was_refused(unit: str, live: dict[str, str]) -> bool:
    if live["ActiveState"] != "inactive" or live["Job"] or live["UnitFileState"].startswith(("masked", "disabled")):
        return False
    is_new = live["ConditionTimestampMonotonic"] not in ("0", read_line(_dismissed(unit)))
    return live["ConditionResult"] == "no" and is_new


def start_if_marked(unit: str) -> None:
    if path(unit).exists():
        units.start_soon(unit)
        unmark(unit)
        set_hung(unit, False)


def admit(unit: str) -> None:
    """After the run at boot: start it, if it was refused while it waited for that."""
    if conditions.admitted_mark(unit).exists():
        return
    Files().write(str(conditions.admitted_mark(unit)), "", sync=False)
    why_held, was_marked = conditions.why_held(unit), path(unit).exists()
    update(unit, why_held or "it waited for the run at boot")
    if not (why_held or was_marked):
        start_if_marked(unit)
