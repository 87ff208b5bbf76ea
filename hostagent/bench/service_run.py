"""The record of the service's last run. A run that dies leaves no result, so this is all that is left of it."""

import os
from dataclasses import asdict, dataclass, replace

from hostagent.base.paths import RESULTS, STATE
from hostagent.base.sysfs import boot_id
from hostagent.system import stored, units

SCHEMA = 1
UNIT = "hostagent-bench.service"
_RECORD = RESULTS / ".last-run.json"
_ENDINGS = {
    "timeout": "it was stopped at its `timeout`",
    "oom-kill": "it ran out of memory",
    "signal": "it was killed",
    "core-dump": "it crashed",
    "success": "it was stopped",
}


@dataclass(frozen=True)
class ServiceRun:
    # systemd's name for the run.
    invocation: str = ""
    # The boot in which the run began, until it ends.
    running_in: str | None = None
    # Stays while the next run is under way.
    error: str | None = None


def begin() -> None:
    """As root."""
    _save(ServiceRun(_invocation(), boot_id(), _error(_load())))


def end(error: str | None) -> None:
    _save(ServiceRun(_invocation(), None, error))


def end_abruptly(service_result: str) -> None:
    """After every run, with systemd's word for how it ended. A run that spoke for itself keeps its word."""
    if service_result == "exec-condition":  # the gate has put it off
        return
    run = _load()
    spoke = not run.running_in and run.invocation == _invocation()
    if not spoke or (not run.error and service_result not in ("success", "exit-code")):
        end(_ending(service_result))


def last() -> ServiceRun:
    """The record, and what the record could not know: a reboot, or a service that cannot even start."""
    run = _load()
    if run.running_in == boot_id():
        return run
    error = _error(run)
    unit = units.show(UNIT, "ActiveState,InvocationID,Result")
    if unit["ActiveState"] == "failed" and unit["InvocationID"] != run.invocation:
        error = _ending(unit["Result"])
    return replace(run, running_in=None, error=error)


def _error(run: ServiceRun) -> str | None:
    if run.running_in not in (None, boot_id()):
        return "the host went down during it."
    return run.error


def _ending(service_result: str) -> str:
    return f"{_ENDINGS.get(service_result, 'it ended in an error')}. `journalctl -u {UNIT}` has its output."


def _invocation() -> str:
    return os.environ.get("INVOCATION_ID", "")


def _load() -> ServiceRun:
    try:
        record = stored.load(_RECORD, SCHEMA) or _without_a_record()
    except stored.Damaged as damage:
        return ServiceRun(error=damage.cause)
    return ServiceRun(record.get("invocation", ""), record.get("running_in"), record.get("error"))


def _without_a_record() -> dict[str, str]:
    """Release 0.1.0 kept only a mark of a failed run."""
    return {"error": _ending("exit-code")} if (STATE / "bench-failed").exists() else {}


def _save(run: ServiceRun) -> None:
    # Root and the service's user take turns at this file, and only root could replace one of root's.
    stored.save(_RECORD, {"schema": SCHEMA, **asdict(run)}, 0o644, owner=RESULTS.stat().st_uid)
