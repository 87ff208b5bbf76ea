"""Whether a unit has died or loops, from what systemd says of it."""

import time
from dataclasses import dataclass

from hostagent.system import units

SECONDS_TO_SETTLE = 10
_RESTARTS_IN_A_LOOP = 3
_MOMENTS = "ExecMainStart", "ActiveEnter", "ActiveExit", "ExecMainExit"
PROPERTIES = "ActiveState,SubState,Result,NRestarts," + ",".join(f"{name}TimestampMonotonic" for name in _MOMENTS)


@dataclass(frozen=True)
class UnitFailure:
    error: str
    needs_restart: bool


def failure_in(live: dict[str, str]) -> UnitFailure | None:
    started, came_up, went_down, exited = (int(live[f"{name}TimestampMonotonic"] or 0) / 1e6 for name in _MOMENTS)
    if live["ActiveState"] == "failed":
        # After a crash, the unit goes down because its process has ended. In a stop, it is the other way round.
        was_stopped = started < went_down < exited and live["Result"] not in ("watchdog", "oom-kill")
        return UnitFailure(f"its unit has failed ({live['Result']})", not was_stopped)
    if live["SubState"].startswith("auto-restart") and live["Result"] != "success":
        return UnitFailure("its unit keeps restarting", exited - started < SECONDS_TO_SETTLE)
    is_new = time.monotonic() - came_up < SECONDS_TO_SETTLE and not units.is_down(live)
    if is_new and int(live["NRestarts"] or 0) >= _RESTARTS_IN_A_LOOP:
        # One that exits well after each job, and is started again, is not to be touched.
        return UnitFailure("its unit keeps restarting", False)
    return None
