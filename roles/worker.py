import json
import re
import shlex
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Require, Role
from hostagent.health import holds
from hostagent.health.settings import Settings
from hostagent.health.workers import runner

from ._support.files import edit
from ._support.units import systemd
from ._support.units.gating import HEAD, behind_gate, drop_in
from .absent import Absent
from .file import File

# From 126 on the command could not run, which does not show that the job has ended.
_WAIT = """\
export HOSTAGENT_SCRIPT={busy}
until bash -eo pipefail -c 'eval "$HOSTAGENT_SCRIPT"' >/dev/null; (( $? > 0 && $? < 126 )); do sleep 0.2; done
"""


@dataclass(frozen=True, kw_only=True)
class Worker(Role):
    """Make a systemd unit a worker, which `drain`, `resume`, the gate and `provision --drain` know.

    From then on, every stop or restart of the unit lets its jobs finish. This step does not start it: put a `service`
    step after it.
    """

    name: str
    """What `status` and `gate` call it."""
    unit: str
    """Such as `"gitlab-runner.service"`."""
    drain_signal: str | None = None
    """The signal that makes it finish its jobs and exit. Without one, it is stopped once it is not busy."""
    busy: str | None = None
    """A command that exits 0 while a job runs. With neither this nor a signal, the unit's own stop must wait."""
    stop_timeout: int = 0
    """Seconds that running jobs get to finish. 0 is no limit."""

    def __post_init__(self) -> None:
        edit.check_name(self.name, "_-.")
        if self.name == "slurm" or self._unit == "slurmd.service":
            raise Failure("Slurm is a worker already.", 'Remove this step, and give `health` gate = ["slurm"].')
        if not re.fullmatch(r"[A-Za-z0-9:_.@\\-]+\.service", self._unit) or self._unit.startswith("hostagent-"):
            raise Failure(f"`{self.unit}` cannot be a worker's unit.", "Name a service that is not hostagent's own.")
        if self._signal and self._signal not in {each.name for each in signal.Signals} - {"SIGKILL", "SIGSTOP"}:
            raise Failure(f"`{self.drain_signal}` is no signal that lets jobs finish.", 'Write one such as "SIGQUIT".')
        if self.stop_timeout < 0:
            raise Failure("`stop_timeout` is below 0.", "Give a number of seconds.")

    @property
    def _unit(self) -> str:
        return f"{self.unit.removesuffix('.service')}.service"

    @property
    def _signal(self) -> str | None:
        return f"SIG{self.drain_signal.strip().upper().removeprefix('SIG')}" if self.drain_signal else None

    def changes(self, host: Host) -> Iterator[Change | Require | Role]:
        unit, wait = self._unit, f"{runner.FOLDER}/{self.name}.sh"
        if host.which("systemctl") and systemd.file_state(host, unit) == "not-found":
            raise Missing(f"there is no unit {unit}.", "Check the name, or install it in an earlier step.")
        if host.secrets.are_in(self.busy or ""):
            raise Failure("`busy` holds a secret, and every user can read it.", "Have it read a file of root's.")
        if self.busy:
            yield Require("`busy` can be run", partial(self._can_tell, runner.Runner(self.name, unit, self.busy)))
        for earlier in runner.Runner.find():
            if earlier.name == self.name and earlier.unit != unit:
                yield from drop_in(host, earlier.unit, holds.WORKER_DROP_IN, None)
                yield from behind_gate(host, earlier, None)
            elif earlier.name != self.name and earlier.unit == unit:  # it was renamed
                yield from (Absent(path=f"{runner.FOLDER}/{earlier.name}.{ending}") for ending in ("json", "sh"))
        if self.busy and not self._signal:
            yield File(path=wait, content=HEAD + _WAIT.format(busy=shlex.quote(self.busy)), mode=0o644)
        else:
            yield Absent(path=wait)
        yield from drop_in(host, unit, holds.WORKER_DROP_IN, self._drop_in(host, wait))
        yield from behind_gate(host, runner.Runner(self.name, unit), Settings.installed())
        kept = {"schema": runner.SCHEMA, "unit": unit, "busy": self.busy or ""}
        yield File(path=f"{runner.FOLDER}/{self.name}.json", content=json.dumps(kept) + "\n", mode=0o644)

    def _can_tell(self, worker: runner.Runner) -> bool:
        if worker.has_job("") is None:
            raise Failure("the `busy` command cannot be run, or does not end.", "Try it by hand, as root.")
        return True

    def _drop_in(self, host: Host, wait: str) -> str:
        lines = ["[Unit]", f"ConditionPathExists=!{holds.ROLLOUT}", "", "[Service]"]
        if self._signal:
            lines += ["ExecStop=", f"KillSignal={self._signal}", "KillMode=mixed"]
        elif self.busy:
            lines += ["ExecStop=", f"ExecStop=+/bin/bash {wait}", *self._own_stops(host)]
        return HEAD + "\n".join([*lines, f"TimeoutStopSec={self.stop_timeout or 'infinity'}", ""])

    def _own_stops(self, host: Host) -> list[str]:
        """They must come after the wait, and a drop-in can only add to the end."""
        files = re.split(r"(?m)^(?=# /)", host.run(["systemctl", "cat", "--", self._unit], check=False).stdout)
        text = "\n".join(each for each in files if not each.partition("\n")[0].endswith(holds.WORKER_DROP_IN))
        commands = [line.strip() for line in re.findall(r"(?m)^\s*ExecStop[ \t]*=(.*)", text.replace("\\\n", " "))]
        cleared = max((number + 1 for number, command in enumerate(commands) if not command), default=0)
        return [f"ExecStop={command}" for command in commands[cleared:]]
