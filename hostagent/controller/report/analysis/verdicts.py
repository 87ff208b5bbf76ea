"""What each host's gate last said, as `collect` stored it."""

import time

from hostagent.bench.measurement import as_text
from hostagent.health.finding import Finding as Check
from hostagent.health.gate import status
from hostagent.health.verdict import Health
from hostagent.system import stored

from .history import Fleet
from .standings import DAY, when_asked

# A gate checks every minute, and the two clocks may differ.
_FRESH_SECONDS = 3600
_FIX = "Run `hostagent collect` again. `hostagent status` shows whether the host answers."


def verdicts(fleet: Fleet) -> dict[str, Health]:
    """An old or damaged verdict does not make a host fit."""
    asked = {folder: when_asked(folder) for folder, _ in fleet.folders}
    last_collect = min(max(asked.values(), default=0), time.time())
    found = {}
    for folder, name in fleet.folders:
        health: Health | None = Health([Check("gate", "unknown", "its verdict cannot be read", _FIX)], checked="")
        with fleet.skipping(folder / status.FILE):
            said = (stored.load(folder / status.FILE, status.SCHEMA) or {"health": None})["health"]
            health = None if said is None else _read(said, max(asked[folder] - _FRESH_SECONDS, last_collect - DAY))
        if health:
            found[name or folder.absolute().name] = health
    return found


def _read(said: dict[str, object], fresh_from: float) -> Health:
    health = Health.from_json(said)
    health.checks = [
        Check(as_text(it.name), it.status, as_text(it.detail), as_text(it.fix), it.action) for it in health.checks
    ]
    health.workers = [{key: worker[key] for key in ("name", "state", "by", "reason")} for worker in health.workers]
    if stored.seconds(health.checked) < fresh_from:
        health.checks.append(Check("gate", "unknown", f"its last verdict is of {health.checked}", _FIX))
    elif not health.checks:
        raise ValueError("it has no check")
    return health
