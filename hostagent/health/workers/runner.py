"""The units that `worker` steps name."""

from dataclasses import dataclass
from pathlib import Path

from ...system import stored
from . import Worker
from ._stop import has_job, pids_in
from ._unit import UnitWorker

SCHEMA = 1
FOLDER = Path("/etc/hostagent/workers")


@dataclass(frozen=True)
class Runner(UnitWorker):
    busy_command: str = ""

    @classmethod
    def find(cls) -> list[Worker]:
        written = {path.stem: stored.load(path, SCHEMA) for path in sorted(FOLDER.glob("*.json"))}
        return [cls(name, each["unit"], each["busy"]) for name, each in written.items() if each]

    def has_job(self, live: dict[str, str]) -> bool | None:
        return has_job(self.busy_command, pids_in(live["ControlGroup"])) if self.busy_command else None
