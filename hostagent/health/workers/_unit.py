"""A worker that is a systemd unit, and lets its jobs finish when it is told to stop."""

from typing import Literal

from hostagent.system import commands, processes, stored, units

from .. import conditions
from . import Worker, _failure, _marks
from ._stop import deaf_mark, killed_idle_mark, pids_in

_PROPERTIES = f"Job,MainPID,ControlGroup,InvocationID,{_failure.PROPERTIES}"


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
        failure = self._failure(live)
        return failure.error if failure else None

    def _failure(self, live: dict[str, str]) -> _failure.UnitFailure | None:
        if self.reason() is not None or killed_idle_mark(self.unit).exists() or conditions.is_used(self.unit):
            return None
        return _failure.failure_in(live)

    def needs_restart(self) -> bool:
        failure = self._failure(self.live())
        return bool(failure and failure.needs_restart)

    def restart(self) -> None:
        _marks.mark(self.unit, "it died")

    def strays(self) -> set[int]:
        """While it has no job: what is in its unit, and no longer descends from the runner."""
        live = self.live()
        own = pids_in(live["ControlGroup"])
        in_unit, main = [each for each in processes.everyone() if each.pid in own], int(live["MainPID"] or 0)
        runner = processes.with_descendants({main} - {0}, in_unit)
        if own <= runner or not (units.is_down(live) or (live["ActiveState"] == "active" and main)):
            return set()
        has_job = self.has_job(live)
        if has_job or (has_job is None and len(runner) > 1):
            return set()
        return {each.pid for each in in_unit} - runner

    def lost_work(self) -> str | None:
        result = self.live()["Result"]
        if result == "timeout":
            return "was killed in a build, after its `stop_timeout`. Raise that for longer builds."
        if result in ("signal", "core-dump", "oom-kill", "watchdog") and not killed_idle_mark(self.unit).exists():
            return f"died while it was draining ({result}), so any job that it had was cut. See its journal."
        return None
