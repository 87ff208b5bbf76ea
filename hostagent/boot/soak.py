"""Watch a host that has a new bundle, and bring its workers back if it has had to give that up."""

import json
import math
import time
from collections.abc import Collection

from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.step_ids import role_steps
from hostagent.agent.jobs._workers import faults_now
from hostagent.base.errors import Failure
from hostagent.health import conditions, holds
from hostagent.health.finding import reason_of
from hostagent.health.gate import record
from hostagent.health.gate.events import Resumed
from hostagent.health.gate.gate import open_gate
from hostagent.health.settings import Settings
from hostagent.health.workers import Worker, Workers
from hostagent.health.workers._unit import UnitWorker
from hostagent.system import commands, stored, units

_WORKERS, _GATE = "workers", "gate"
# What systemd logs when a unit ends badly, and when it is told to stop.
_FAILED, _STOPPING = "d9b373ed55a64feb8242e02dbe79a49c", "de5b426a63be47a7b6ac3eaac82e2f6f"


def troubles(at_work: Collection[str] = (), since: float = math.inf, *, check: bool) -> dict[str, str]:
    """What is wrong with the host, by the check's name.

    The units `at_work` must still be, and must not have died `since` that time of the monotonic clock.
    """
    found = {}
    try:
        if check:
            faults_now()
    except Failure as failure:
        found[_GATE] = f"the gate cannot check the host: {failure.cause.splitlines()[0]}"
    state = record.load()
    found |= {fault.name: reason_of([fault]) for fault in state.all_faults}
    for finding in state.last_check.checks if state.last_check and state.is_checked else ():
        if finding.name == _WORKERS and finding.status != "ok":
            found[_WORKERS] = finding.detail
    began = time.time() - (time.monotonic() - since)
    for episode in state.episodes:  # the gate may have restarted a worker that hung, all between two looks
        if "restart" in episode.remedies and stored.seconds(episode.started) > began:
            found[_WORKERS] = episode.reason

    def ask(worker: Worker) -> None:
        error = worker.error()
        if worker.unit in at_work:
            error = error or _death(worker.unit, since) or _stop(worker)
        if error:
            # By its own name, or one that was dead before would hide the others.
            found[f"worker {worker.name}"] = f"{worker.name}: {error}"

    _workers().where(ask)
    return found


def is_fit_and_at_work(*, check: bool) -> bool:
    return not (troubles(check=check) or holds.placed())


def units_at_work() -> list[str]:
    """Also those that a hold keeps out for now."""
    return [worker.unit for worker in _workers().where(lambda worker: worker.unit and worker.state() != "stopped")]


def units_stopped_by(config: HostConfig) -> set[str]:
    stopping = (step for step in role_steps(config.steps) if step["params"].get("state") in ("stopped", "masked"))
    return {f"{step['subject'].removesuffix('.service')}.service" for step in stopping}


def _workers() -> Workers:
    Settings.installed()  # for the host's own kinds of worker
    return Workers()


def _stop(worker: Worker) -> str | None:
    is_stopped = worker.state() == "stopped" and units.is_down(units.show(worker.unit, "ActiveState"))
    is_meant_to_be = conditions.why_held(worker.unit) or conditions.is_used(worker.unit)
    return "it has stopped" if is_stopped and not is_meant_to_be else None


def _death(unit: str, since: float) -> str | None:
    """From the journal, since systemd or the gate may have started it again by now."""
    if not units.systemd_is_running():
        return None
    matches = ["_PID=1", f"UNIT={unit}", f"MESSAGE_ID={_FAILED}", f"MESSAGE_ID={_STOPPING}"]
    lines = commands.run(["journalctl", "--quiet", "--boot", "--output=json", "--lines=100", *matches], check=False)
    entries = list(map(json.loads, lines.stdout.splitlines()))
    stopped = {entry.get("INVOCATION_ID") for entry in entries if entry["MESSAGE_ID"] == _STOPPING}
    for entry in entries:
        is_new = int(entry["__MONOTONIC_TIMESTAMP"]) / 1e6 > since
        if is_new and entry.get("INVOCATION_ID") not in stopped:
            return f"it died ({entry.get('UNIT_RESULT')})"
    return None


def restart_workers(at_work: Collection[str], *, only_the_dead: bool) -> None:
    """One that runs may have started with a file that is gone now. A worker's stop waits for its jobs."""

    def restart(worker: Worker) -> None:
        if not isinstance(worker, UnitWorker) or worker.unit not in at_work or conditions.is_used(worker.unit):
            return
        if worker.state() == "stopped":
            units.start_soon(worker.unit)
        elif worker.state() == "running" and not only_the_dead:
            commands.run(["systemctl", "try-restart", "--no-block", "--", worker.unit])

    _workers().where(restart)


def lift_quarantine() -> None:
    """For one that the bundle brought about. A hold that a person has placed means that they are at it."""
    with open_gate() as gate:
        if gate.state.is_quarantined and not gate.state.placed:
            gate.handle(Resumed())
