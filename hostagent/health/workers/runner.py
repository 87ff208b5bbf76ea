"""The units that `worker` steps name."""

from dataclasses import dataclass
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.system import commands, stored

from .. import conditions
from . import Worker
from ._stop import has_job, pids_in
from ._unit import UnitWorker

SCHEMA = 1
FOLDER = Path("/etc/hostagent/workers")


@dataclass(frozen=True)
class Runner(UnitWorker):
    busy_command: str = ""
    alive_command: str = ""

    @classmethod
    def find(cls) -> list[Worker]:
        """One whose file is damaged is still known by its unit's drop-in, so that it can be drained."""
        runners, damaged = _read_all()
        known = {runner.unit for runner in runners}
        for drop_in in conditions.worker_drop_ins() if damaged else ():
            unit = drop_in.parent.stem
            if unit not in known and not unit.startswith("hostagent-"):
                runners.append(cls(unit, unit))
        return list(runners)

    def has_job(self, live: dict[str, str]) -> bool | None:
        return has_job(self.busy_command, pids_in(live["ControlGroup"])) if self.busy_command else None

    def can_hang(self) -> bool:
        return bool(self.alive_command)

    def is_alive(self) -> bool:
        pids = ",".join(map(str, sorted(pids_in(self.live()["ControlGroup"]))))
        env = {"HOSTAGENT_PIDS": pids}
        done = commands.run(self.alive_command, check=False, env=env, timeout=86400, as_typed=True)
        if done.code in (126, 127):  # the shell's own codes, which say nothing of the runner
            raise Failure(f"its command cannot be run (exit {done.code}).", "Try it by hand, as root.")
        return done.ok


def damaged_files() -> list[Path]:
    return _read_all()[1]


def _read_all() -> tuple[list[Runner], list[Path]]:
    runners, damaged = [], []
    for path in sorted(FOLDER.glob("*.json")):
        try:
            if written := stored.load(path, SCHEMA):
                runners.append(Runner(path.stem, written["unit"], written["busy"], written.get("alive", "")))
        except (stored.Damaged, KeyError, OSError):
            damaged.append(path)
    return runners, damaged
