"""The record of the service's last run. A run that dies leaves no result, so this is all that is left of it."""

import os
from dataclasses import asdict, replace

from ..base.paths import RESULTS, STATE
from ..base.structs import Frozen
from ..base.sysfs import boot_id
from ..system import commands, stored

SCHEMA = 1
UNIT = "hostagent-bench.service"
_RECORD = RESULTS / ".last-run.json"
# All that release bc090c6 kept of a failed run.
_OLD_MARK = STATE / "bench-failed"
_ENDINGS = {
    "timeout": "it was stopped at its `timeout`",
    "oom-kill": "it ran out of memory",
    "signal": "it was killed",
    "core-dump": "it crashed",
    "success": "it was stopped",
}


class ServiceRun(Frozen):
    # systemd's name for the run.
    invocation: str = ""
    # The boot in which the run began, until it ends.
    running_in: str | None = None
    # Stays while the next run is under way.
    error: str | None = None


def begin() -> None:
    """As root."""
    _save(ServiceRun(_invocation(), boot_id(), _error(_load())))
    _OLD_MARK.unlink(missing_ok=True)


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
    if os.path.isdir("/run/systemd/system"):
        shown = commands.run(["systemctl", "show", "--property=ActiveState,InvocationID,Result", UNIT], check=False)
        unit = dict(line.split("=", 1) for line in shown.stdout.splitlines())
        if unit.get("ActiveState") == "failed" and unit["InvocationID"] != run.invocation:
            error = _ending(unit["Result"])
    return replace(run, running_in=None, error=error)


def _error(run: ServiceRun) -> str | None:
    if run.running_in not in (None, boot_id()):
        return "the host went down during it."
    return run.error or (_ending("exit-code") if _OLD_MARK.exists() else None)


def _ending(service_result: str) -> str:
    return f"{_ENDINGS.get(service_result, 'it ended in an error')}. `journalctl -u {UNIT}` has its output."


def _invocation() -> str:
    return os.environ.get("INVOCATION_ID", "")


def _load() -> ServiceRun:
    try:
        record = stored.load(_RECORD, SCHEMA) or {}
    except stored.Damaged as damage:
        return ServiceRun(error=damage.cause)
    return ServiceRun(record.get("invocation", ""), record.get("running_in"), record.get("error"))


def _save(run: ServiceRun) -> None:
    # Root and the service's user take turns at this file, and only root could replace one of root's.
    stored.save(_RECORD, {"schema": SCHEMA, **asdict(run)}, 0o644, owner=RESULTS.stat().st_uid)
