"""The one drop-in that makes a unit a worker: when it may start, and that each stop lets its jobs finish."""

import math
import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host, Require, Role
from hostagent.health import conditions
from hostagent.health.holds import START_CONDITIONS
from hostagent.health.workers import _stop, runner

from ...file import File
from . import systemd
from .gating import HEAD, drop_in

_PROGRAM = f"{runner.FOLDER}/stop.py"
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6, "min": 6e7, "h": 36e8, "d": 864e8, "w": 6048e8}
_MICROSECONDS |= {"month": 26298e8, "y": 315576e8}


@dataclass(frozen=True)
class Stopping:
    """With no signal and no `busy_file`, the unit's own stop waits for its jobs."""

    unit: str
    drain_signal: str | None
    busy_file: str | None
    # Seconds. 0 is no limit.
    timeout: int

    def files(self, host: Host) -> Iterator[Change | Role]:
        if self._arguments():
            yield File(path=_PROGRAM, content=Path(_stop.__file__).read_text(), owner="0", mode=0o644)
        yield from drop_in(host, self.unit, conditions.WORKER_DROP_IN, self._text(host))
        for path in conditions.worker_drop_ins(self.unit):
            if path.name != conditions.WORKER_DROP_IN:
                yield from drop_in(host, self.unit, path.name, None)

    def in_effect(self, host: Host) -> Iterator[Require]:
        if host.systemd_running:
            yield Require(f"a stop of {self.unit} waits for its jobs", partial(self._is_in_effect, host))

    def _arguments(self) -> list[str]:
        flags = {"--signal": self.drain_signal, "--busy": self.busy_file}
        return [f"{flag}={value}" for flag, value in flags.items() if value]

    def _text(self, host: Host) -> str:
        lines = [f"TimeoutStopSec={self.timeout or 'infinity'}"]
        if arguments := self._arguments():
            command = systemd.command_line([sys.executable, "-I", "-S", _PROGRAM, *arguments])
            lines += ["TimeoutStopFailureMode=kill", "ExecStop=", f"ExecStop=+{command}"]
        if self.drain_signal:
            # systemd skips ExecStop for a unit that is still starting.
            lines += [f"KillSignal={self.drain_signal}", "KillMode=mixed", "SendSIGHUP=no"]
        elif self.busy_file:
            lines += self._own_stops(host)
        may_start = START_CONDITIONS + conditions.after_the_run_at_boot(self.unit)
        return f"{HEAD}[Unit]\n{may_start}\n[Service]\n" + "\n".join([*lines, ""])

    def _own_stops(self, host: Host) -> list[str]:
        """They must come after the wait, and a drop-in can only add to the end. By then they may find no runner."""
        files = re.split(r"(?m)^(?=# /)", host.run(["systemctl", "cat", "--", self.unit], check=False).stdout)
        text = "\n".join(each for each in files if not each.partition("\n")[0].endswith("hostagent-worker.conf"))
        commands: list[str] = []
        for line in re.findall(r"(?m)^\s*ExecStop[ \t]*=(.*)", text.replace("\\\n", " ")):
            if not line.strip():
                commands.clear()
            elif re.match(r"[@:+!]*-", line.strip()):
                commands.append(line.strip())
            else:
                commands.append(f"-{line.strip()}")
        return [f"ExecStop={command}" for command in commands]

    def _is_in_effect(self, host: Host) -> bool:
        live = systemd.show(self.unit, "TimeoutStopUSec,KillSignal,ExecStop,DropInPaths")
        held = {"TimeoutStopSec": _seconds(live["TimeoutStopUSec"]) == self.timeout}
        if self._arguments():
            held["ExecStop"] = _PROGRAM in live["ExecStop"]
        if self.drain_signal:
            held["KillSignal"] = live["KillSignal"] == str(signal.Signals[self.drain_signal].value)
        if beaten := [name for name, is_held in held.items() if not is_held]:
            later = live["DropInPaths"].rpartition(conditions.WORKER_DROP_IN)[2].strip()
            cause = f"{later or 'another drop-in'} overrides {', '.join(beaten)}, so a stop could cut a job."
            raise Failure(cause, "Take that out, or give the file a name that sorts before `zz-`.")
        return True


def _seconds(span: str) -> int:
    """Of a time as systemd prints it. 0 for infinity."""
    return math.ceil(
        sum(float(count) * _MICROSECONDS[unit] for count, unit in re.findall(r"([\d.]+)([a-z]+)", span)) / 1e6
    )
