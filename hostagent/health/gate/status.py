"""The gate's last word, for `status` and `collect`."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hostagent.system import stored

from .. import conditions
from ..finding import Code, Finding, reason_of
from ..settings import Settings, damaged_files
from ..verdict import Health
from ..workers import Worker
from . import record
from .decide import phase_of
from .observation import SeenWorker, WorkerState
from .observe import Observer
from .state import State

# Beside the results, so that it travels with them.
FILE, SCHEMA = ".health.json", 1
_MOST_JOBS = 10


def last_word() -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """The gate's verdict, if the host has a gate, and the workers as they are now."""
    settings, state = Settings.installed(), record.load()
    observer = Observer(settings)
    workers = worker_rows(observer, state)
    if not settings:
        return None, workers
    health = replace(last_verdict(state, settings), workers=workers).as_json()
    state.phase = phase_of(state, observer.observe(state))
    return health | standing_of(state), workers


def standing_of(state: State) -> dict[str, Any]:
    episode = state.open_episode
    reasons = filter(None, (reason_of(state.all_faults), *state.placed.values()))
    return {
        "phase": state.phase,
        "holds": list(map(asdict, state.holds)),
        "reason": "; ".join(reasons) or (episode.reason if episode else None),
        "since": episode.started if episode else None,
        "episodes": episodes_of(state),
    }


def episodes_of(state: State) -> list[dict[str, Any]]:
    return list(map(asdict, reversed(state.episodes)))


def last_verdict(state: State, settings: Settings) -> Health:
    """The newest, unless it is too old to say anything."""
    health = replace(state.last_check or Health([]))
    is_late = time.time() - stored.seconds(health.checked) > 3 * (settings.interval + settings.timeout) + 60
    if is_late or not state.is_checked:
        since = f"since {health.checked}" if state.is_checked else "in this boot"
        fix = "See `systemctl status hostagent-health.timer hostagent-health.service`."
        health.checks = [Finding("gate", "unknown", f"there has been no check {since}", fix), *state.all_faults]
    damaged = [record.FILE] if record.is_damaged() else []
    found = damage_findings([*damaged, *damaged_files()])
    health.checks = health.checks + [finding for finding in found if finding not in health.checks]
    return health


def damage_findings(paths: list[Path]) -> list[Finding]:
    fix = "Run `hostagent provision`."
    return [Finding("gate", "unknown", f"{path} is damaged", fix, code=Code.DAMAGED_FILE) for path in paths]


def worker_rows(observer: Observer, state: State) -> list[dict[str, Any]]:
    seen = {worker.name: worker for worker in observer.observe(replace(state, faults=[], chores=[])).workers}
    rows: dict[str, dict[str, Any]] = {}

    def describe(worker: Worker) -> None:
        rows[worker.name] = _row(worker, seen[worker.name])

    observer.workers.where(describe)
    rows |= {name: {"state": "unknown", "reason": error} for name, error in observer.workers.errors.items()}
    return [{"name": name, "state": "", "by": None, "reason": None, "since": None} | row for name, row in rows.items()]


def _row(worker: Worker, seen: SeenWorker) -> dict[str, Any]:
    by, reason = "hostagent", seen.reason
    if seen.state is WorkerState.STOPPED:
        if conditions.is_used(worker.unit):
            return {"state": str(seen.state), "reason": "it has had its one job"}
        by, reason = worker.taken_out_by() or (by, conditions.why_held(worker.unit) if worker.unit else None)
    if reason is None:
        return {"state": str(seen.state), "reason": worker.error()}
    row = {"state": "drained", "by": by, "reason": reason, "since": worker.out_since()}
    return row if seen.busy is False else row | {"waits_for": worker.jobs()[:_MOST_JOBS]}
