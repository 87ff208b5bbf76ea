"""A worker that is a systemd unit, and lets its jobs finish when it is told to stop."""

import time
from typing import Literal

from hostagent.system import commands, processes, stored, units

from . import Worker, _marks
from ._stop import deaf_mark, killed_idle_mark, pids_in

_PROPERTIES = (
    "ActiveState,SubState,Job,Result,MainPID,ControlGroup,InvocationID,NRestarts,ActiveEnterTimestampMonotonic"
)
_RESTARTS_IN_A_LOOP, _SECONDS_TO_SETTLE = 3, 10


class UnitWorker(Worker):
    def live(self) -> dict[str, str]:
        return units.show(self.unit, _PROPERTIES)

    def state(self) -> Literal["running", "drained", "stopped"]:
        live = self.live()
        is_up = live["ActiveState"] in ("active", "activating", "reloading")
        if self.reason() is not None and (live["Job"] or not is_up):
            return "drained"
        # One that is stopping may be half-way through a restart.
        return "stopped" if units.is_down(live) and not live["Job"] else "running"

    def reason(self) -> str | None:
        return _marks.reason(self.unit)

    def out_since(self) -> str | None:
        mark = _marks.path(self.unit)
        return stored.when(mark.stat().st_mtime) if mark.exists() else None

    def busy(self) -> bool | None:
        live = self.live()
        if units.is_down(live):
            return False
        return live["ActiveState"] == "deactivating" or bool(live["Job"]) or self.has_job(live)

    def has_job(self, live: dict[str, str]) -> bool | None:
        """While the unit runs."""
        return None

    def jobs(self) -> list[str]:
        """The programs that the runner has started. Their arguments may hold secrets."""
        live = self.live()
        own = pids_in(live["ControlGroup"])
        return sorted({each.name for each in processes.everyone() if each.pid in own and each.parent in own})

    def drain(self, reason: str) -> None:
        _marks.mark(self.unit, reason)
        if units.systemd_is_running():
            commands.run(["systemctl", "stop", "--no-block", "--", self.unit])
            # With OBJECT_SYSTEMD_UNIT, `systemctl status` shows the line.
            entry = f"MESSAGE=Drained: {reason}\nOBJECT_SYSTEMD_UNIT={self.unit}\n"
            entry += "SYSLOG_IDENTIFIER=hostagent\nPRIORITY=5\n"
            commands.run('printf %s "$ENTRY" | logger --journald', env={"ENTRY": entry}, check=False)

    def resume(self) -> None:
        _marks.start_if_marked(self.unit)

    def ready(self) -> bool:
        return self.live()["ActiveState"] == "active"

    def error(self) -> str | None:
        live = self.live()
        if live["ActiveState"] == "deactivating" and deaf_mark(self.unit).exists():
            return "nothing in it handles its `drain_signal`, so it goes on taking jobs. Mend the step, or add `busy`"
        if self.reason() is not None or killed_idle_mark(self.unit).exists():
            return None
        if live["ActiveState"] == "failed":
            return f"its unit has failed ({live['Result']})"
        is_crashing = live["SubState"].startswith("auto-restart") and live["Result"] != "success"
        seconds_up = time.monotonic() - int(live["ActiveEnterTimestampMonotonic"] or 0) / 1e6
        if is_crashing or (int(live["NRestarts"] or 0) >= _RESTARTS_IN_A_LOOP and seconds_up < _SECONDS_TO_SETTLE):
            return "its unit keeps restarting"
        return None

    def lost_work(self) -> str | None:
        result = self.live()["Result"]
        if result == "timeout":
            return "was killed in a build, after its `stop_timeout`. Raise that for longer builds."
        if result in ("signal", "core-dump", "oom-kill", "watchdog") and not killed_idle_mark(self.unit).exists():
            return f"died while it was draining ({result}), so any job that it had was cut. See its journal."
        return None
