import json
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Require, Role
from hostagent.health import conditions
from hostagent.health.settings import Settings
from hostagent.health.workers import runner

from ._support.files import edit
from ._support.units import systemd
from ._support.units.gating import behind_gate, drop_in
from ._support.units.one_job import many_jobs, one_job
from ._support.units.stopping import Stopping
from .absent import Absent
from .file import File


@dataclass(frozen=True, kw_only=True)
class Worker(Role):
    """Make a systemd unit a worker, which `drain`, `resume`, the gate and `provision --drain` know.

    From then on, every stop or restart of the unit lets its jobs finish. Say how: give `drain_signal`, `busy` or both,
    or else `own_stop_waits`. This step does not start the unit: put a `service` step after it.
    """

    name: str
    """What `status` and `gate` call it."""
    unit: str
    """Such as `"gitlab-runner.service"`."""
    drain_signal: str | None = None
    """The signal that makes it finish its jobs and exit. Without one, it is stopped once it is not busy."""
    busy: str | None = None
    """A command that exits 0 while a job runs. `$HOSTAGENT_PIDS` lists the unit's processes, with commas."""
    own_stop_waits: bool = False
    """The unit's own way of stopping already lets its jobs finish."""
    stop_timeout: int = 0
    """Seconds that running jobs get to finish. 0 is no limit."""
    alive: str | None = None
    """A command that exits 0 while the runner answers. Three failures in a row mean that it hangs."""
    one_job: bool = False
    """For a runner that exits after one job: nothing starts it again on this machine."""
    after_job: str | None = None
    """With `one_job`: a command that then runs as root, such as `"systemctl poweroff"`."""

    def __post_init__(self) -> None:
        edit.check_name(self.name, "_-.")
        if self.name == "slurm" or self._unit == "slurmd.service":
            raise Failure("Slurm is a worker already.", 'Remove this step, and give `health` gate = ["slurm"].')
        if not re.fullmatch(r"[A-Za-z0-9:_.@\\-]+\.service", self._unit) or self._unit.startswith("hostagent-"):
            raise Failure(f"`{self.unit}` cannot be a worker's unit.", "Name a service that is not hostagent's own.")
        if self._signal and self._signal not in {each.name for each in signal.Signals} - {"SIGKILL", "SIGSTOP"}:
            raise Failure(f"`{self.drain_signal}` is no signal that lets jobs finish.", 'Write one such as "SIGQUIT".')
        if bool(self._signal or (self.busy or "").strip()) == self.own_stop_waits:
            cause = f"this must say in one way how {self._unit} finishes its jobs, or a stop would cut them."
            raise Failure(cause, "Give `drain_signal`, `busy` or both; or else `own_stop_waits = true`.")
        if self.stop_timeout < 0:
            raise Failure("`stop_timeout` is below 0.", "Give a number of seconds.")
        if self.alive and self.own_stop_waits:
            raise Failure(
                "a runner that hangs would never end its own stop.", "With `alive`, give `drain_signal` or `busy`."
            )
        if self.after_job and not self.one_job:
            raise Failure("`after_job` follows a worker's only job.", "Add `one_job = true`.")

    @property
    def _unit(self) -> str:
        return f"{self.unit.removesuffix('.service')}.service"

    @property
    def _signal(self) -> str | None:
        return f"SIG{self.drain_signal.strip().upper().removeprefix('SIG')}" if self.drain_signal else None

    def changes(self, host: Host) -> Iterator[Change | Require | Role]:
        unit, busy_file = self._unit, f"{runner.FOLDER}/{self.name}.busy"
        if host.which("systemctl") and systemd.file_state(host, unit) == "not-found":
            raise Missing(f"there is no unit {unit}.", "Check the name, or install it in an earlier step.")
        if host.secrets.are_in(f"{self.busy} {self.alive}"):
            raise Failure(
                "`busy` or `alive` holds a secret, and every user can read it.", "Have it read a file of root's."
            )
        if self.busy:
            yield Require("`busy` can be run", partial(self._can_tell, runner.Runner(self.name, unit, self.busy)))
        for earlier in runner.Runner.find():
            if earlier.name == self.name and earlier.unit != unit:
                if self.one_job and conditions.is_used(earlier.unit):
                    yield Change(f"count the job of {earlier.unit} for {unit}", partial(conditions.mark_used, unit))
                for path in conditions.worker_drop_ins(earlier.unit):
                    yield from drop_in(host, earlier.unit, path.name, None)
                yield from behind_gate(host, earlier, None)
            elif earlier.name != self.name and earlier.unit == unit:  # it was renamed
                yield from (
                    Absent(path=f"{runner.FOLDER}/{earlier.name}.{ending}") for ending in ("json", "sh", "busy")
                )
        if self.busy:
            yield File(path=busy_file, content=f"{self.busy}\n", mode=0o644)
        stopping = Stopping(unit, self._signal, busy_file if self.busy else None, self.stop_timeout)
        yield from stopping.files(host)
        for ending in ["sh"] if self.busy else ["sh", "busy"]:
            yield Absent(path=f"{runner.FOLDER}/{self.name}.{ending}")
        yield from behind_gate(host, runner.Runner(self.name, unit), Settings.installed())
        kept = {"schema": runner.SCHEMA, "unit": unit, "busy": self.busy or ""}
        if self.alive:
            kept["alive"] = self.alive
        yield File(path=f"{runner.FOLDER}/{self.name}.json", content=json.dumps(kept) + "\n", mode=0o644)
        yield from stopping.in_effect(host)
        yield from one_job(host, unit, self.after_job) if self.one_job else many_jobs(host, unit)

    def _can_tell(self, worker: runner.Runner) -> bool:
        if worker.has_job(worker.live()) is None:
            raise Failure("the `busy` command cannot be run, or does not end.", "Try it by hand, as root.")
        return True
