"""A worker that is a systemd unit, and lets its jobs finish when it is told to stop."""

import os
from typing import Literal

from ...system import commands, stored
from ...system.files import Files
from .. import holds
from . import Worker
from ._stop import killed_idle_mark

_PROPERTIES = "ActiveState,Job,Result,MainPID,ControlGroup,InvocationID,ConditionResult,ConditionTimestampMonotonic"


def show(unit: str) -> dict[str, str]:
    if not os.path.isdir("/run/systemd/system"):
        return dict.fromkeys(_PROPERTIES.split(","), "") | {"ActiveState": "inactive"}
    lines = commands.run(["systemctl", "show", f"--property={_PROPERTIES}", "--", unit]).stdout.splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def start_later_if_refused(unit: str, reason: str | None) -> None:
    """systemd does not try again when a condition comes true."""
    if reason and not holds.drained_mark(unit).exists():
        live = show(unit)
        refused = live["ConditionResult"] == "no" and live["ConditionTimestampMonotonic"] != "0"
        if refused and live["ActiveState"] == "inactive":
            Files().write(str(holds.drained_mark(unit)), reason)


def admit(unit: str) -> None:
    """After the run at boot: start it, if it was refused while it waited for that."""
    if not holds.admitted_mark(unit).exists():
        Files().write(str(holds.admitted_mark(unit)), "", sync=False)
        start_later_if_refused(unit, holds.why_held(unit) or "it waited for the run at boot")
        if not holds.why_held(unit) and holds.drain_reason(unit) == "it waited for the run at boot":
            start_if_drained(unit)


def start_if_drained(unit: str) -> None:
    if holds.drain_reason(unit):
        commands.run(["systemctl", "reset-failed", "--", unit], check=False)
        commands.run(["systemctl", "start", "--no-block", "--", unit])
    holds.drained_mark(unit).unlink(missing_ok=True)


class UnitWorker(Worker):
    may_restart = True  # by a run of `bootstrap`

    def state(self) -> Literal["running", "drained", "stopped"]:
        live = show(self.unit)
        if live["ActiveState"] in ("active", "activating", "reloading") and not (live["Job"] and self.reason()):
            return "running"
        if self.reason():
            return "drained"
        # One that is stopping may be half-way through a restart.
        return "running" if live["ActiveState"] == "deactivating" else "stopped"

    def reason(self) -> str | None:
        return holds.drain_reason(self.unit)

    def out_since(self) -> str | None:
        mark = holds.drained_mark(self.unit)
        return stored.when(mark.stat().st_mtime) if mark.exists() else None

    def busy(self) -> bool | None:
        live = show(self.unit)
        if live["ActiveState"] in ("inactive", "failed"):
            return False
        return live["ActiveState"] == "deactivating" or bool(live["Job"]) or self.has_job(live)

    def has_job(self, live: dict[str, str]) -> bool | None:
        """While the unit runs."""
        return None

    def drain(self, reason: str) -> None:
        Files().write(str(holds.drained_mark(self.unit)), holds.WAS_STOPPED if self.state() == "stopped" else reason)
        if os.path.isdir("/run/systemd/system"):
            commands.run(["systemctl", "stop", "--no-block", "--", self.unit])
            # With this field, `systemctl status` shows the line.
            entry = (
                f"MESSAGE=Drained: {reason}\nOBJECT_SYSTEMD_UNIT={self.unit}\nSYSLOG_IDENTIFIER=hostagent\nPRIORITY=5\n"
            )
            commands.run('printf %s "$ENTRY" | logger --journald', env={"ENTRY": entry}, check=False)

    def resume(self) -> None:
        start_if_drained(self.unit)

    def ready(self) -> bool:
        return show(self.unit)["ActiveState"] == "active"

    def lost_work(self) -> str | None:
        result = show(self.unit)["Result"]
        if result == "timeout":
            return "was killed in a build, after its `stop_timeout`. Raise that for longer builds."
        if result in ("signal", "core-dump", "oom-kill", "watchdog") and not killed_idle_mark(self.unit).exists():
            return f"died while it was draining ({result}), so any job that it had was cut. See its journal."
        return None
