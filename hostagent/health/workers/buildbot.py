"""Buildbot's workers: their units, and the marks that say when one may start."""

import re

from hostagent.system import processes
from hostagent.system.files import Files

from ..conditions import UNITS
from . import Worker
from ._unit import UnitWorker


class Buildbot(UnitWorker):
    """Its name is its unit's."""

    @classmethod
    def find(cls) -> list[Worker]:
        return [cls(unit, unit) for unit in installed()]

    def is_called(self, name: str) -> bool:
        return super().is_called(name) or unit_name(name) == self.unit

    def has_job(self, live: dict[str, str]) -> bool | None:
        """The master does not tell it when a build ends, so with no command running it may be between two steps."""
        worker = int(live["MainPID"])
        runs_a_command = worker and any(process.parent == worker for process in processes.everyone())
        return True if runs_a_command else None

    def ready(self) -> bool:
        return history(self.unit, self.live()["InvocationID"])[-1:] == ["ready"]


def history(unit: str, invocation: str) -> list[str]:
    """What buildbot.tac noted from the worker's log, oldest first. The log itself rotates, and outlives a start."""
    try:
        with Files().open(f"/run/{unit.removesuffix('.service')}/health") as file:
            words = file.read(4096).decode(errors="replace").split()
    except FileNotFoundError:
        return []
    return words[1:] if words[:1] == [invocation] else []


def unit_name(worker: str) -> str:
    safe = re.sub(rb"[^\w.-]", lambda byte: b"_%02x" % ord(byte[0]), worker.encode())
    return f"hostagent-worker-{safe.decode()}.service"


def installed() -> list[str]:
    return sorted(path.name for path in UNITS.glob("hostagent-worker-*.service"))


def basedir_of(unit: str) -> str | None:
    setting = re.search(r"^WorkingDirectory=(.*)/$", (UNITS / unit).read_text(errors="replace"), re.MULTILINE)
    return setting[1].replace("%%", "%") if setting else None
