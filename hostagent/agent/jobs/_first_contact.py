"""What a run over SSH does first: let cloud-init and the run at boot finish, and say which machine this is."""

import json
import os
import time

from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.base.sysfs import machine_id, read_line
from hostagent.health import conditions
from hostagent.system import commands, units

from . import Job, Session, _first_boot

_CLOUD_INIT = "/run/cloud-init"
_CLOUD_INIT_SECONDS = 1800
_RUNS_AT_BOOT = "hostagent-bootstrap.service", "google-startup-scripts.service", _first_boot.UNIT


def first_contact(job: Job, session: Session) -> None:
    # Any other run may be cloud-init's own child, and would wait for itself.
    if job.over_ssh:
        wait_for_cloud_init(session)
        _wait_for_the_run_at_boot(session)
        identity = machine_id()
        session.attach("machine", {"id": identity or None, "new": not (STATE / "last-run.json").exists()})


def _cloud_init_is_at_work() -> bool:
    """It rewrites apt's sources, the users and the host name, well after sshd has let us in."""
    if not os.path.isdir(_CLOUD_INIT) or os.path.exists(f"{_CLOUD_INIT}/result.json"):
        return False
    # Where it is disabled, or has crashed, the folder is there but no job is.
    return _has_job("cloud-*.service")


def _has_job(*names: str) -> bool:
    jobs = ["systemctl", "list-jobs", "--no-legend", *names]
    return units.systemd_is_running() and ".service" in commands.run(jobs, check=False).stdout


def _wait_for_the_run_at_boot(session: Session) -> None:
    """The workers wait for that run. If it had to wait for this one, they could not come back."""
    deadline = time.monotonic() + _CLOUD_INIT_SECONDS
    while conditions.has_run_at_boot() and _has_job(*_RUNS_AT_BOOT) and time.monotonic() < deadline:
        session.progress("wait for the run at boot")
        time.sleep(0.5)


def wait_for_cloud_init(session: Session) -> None:
    if not _cloud_init_is_at_work():
        return
    session.note("waiting for cloud-init to finish")
    deadline = time.monotonic() + _CLOUD_INIT_SECONDS
    while _cloud_init_is_at_work():
        if session.should_stop():
            raise Failure("interrupted while waiting for cloud-init.", "Run again.")
        if time.monotonic() > deadline:
            fix = "See what it waits for in /var/log/cloud-init-output.log."
            raise Failure(f"cloud-init is still running after {_CLOUD_INIT_SECONDS // 60} minutes.", fix)
        time.sleep(0.5)
    try:
        errors = json.loads(read_line(f"{_CLOUD_INIT}/result.json"))["v1"]["errors"]
    except (ValueError, KeyError):
        errors = ["it left no result"]
    if errors:
        session.note(f"cloud-init ended with errors: {'; '.join(map(str, errors))}")
