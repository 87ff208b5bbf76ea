"""Which hosts take no work, since when, by whom and why."""

from contextlib import suppress
from dataclasses import dataclass

from hostagent.base.errors import Failure
from hostagent.bench.measurement import as_text
from hostagent.health.gate import status
from hostagent.system import stored

from .history import Fleet


@dataclass(frozen=True)
class DrainedWorker:
    host: str
    worker: str
    since: str | None
    by: str
    reason: str


def drained_workers(fleet: Fleet) -> list[DrainedWorker]:
    found = []
    for folder, name in fleet.folders:
        with suppress(
            Failure, OSError, LookupError, TypeError, ValueError, AttributeError
        ):  # `verdicts` names the file
            said = stored.load(folder / status.FILE, status.SCHEMA) or {}
            for worker in said.get("workers") or said["health"]["workers"]:
                if worker["state"] == "drained":
                    since = as_text(worker["since"]) if worker.get("since") else None
                    about = as_text(worker["name"]), since, as_text(worker["by"]), as_text(worker["reason"])
                    found.append(DrainedWorker(name or folder.absolute().name, *about))
    return found
