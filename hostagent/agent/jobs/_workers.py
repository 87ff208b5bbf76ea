"""What a provisioning run owes the host's workers."""

from contextlib import ExitStack

from hostagent.base.errors import Failure
from hostagent.health import holds
from hostagent.health.finding import Finding, reason_of
from hostagent.health.gate import migration, record
from hostagent.health.gate.events import TimePassed
from hostagent.health.gate.gate import open_gate
from hostagent.health.holds import HoldKind
from hostagent.health.settings import PROGRAM, Settings
from hostagent.health.workers import Worker, Workers, _marks
from hostagent.system import commands, units

from . import Provision, Session
from .drain import place_hold, vacate, wait_for_jobs

_TIMER = "hostagent-health.timer"
_SECONDS_FOR_A_CHECK = 1800


def keep_an_earlier_releases_drain() -> None:
    """The steps would undo it. Opening the gate makes a hold of it."""
    with open_gate():
        pass


def check_if_mended() -> None:
    if record.load().all_faults and units.systemd_is_running():
        commands.run(["systemctl", "start", "--no-block", "hostagent-health.service"], check=False)


def faults_now() -> list[Finding]:
    """By the host's own gate, which has the checks that were installed with it."""
    if PROGRAM.exists():
        commands.run([str(PROGRAM), "check"], timeout=_SECONDS_FOR_A_CHECK)
    return record.load().all_faults


def require_fit() -> None:
    if faults := faults_now():
        fix = "Mend the configuration or the host, and run again. Its workers come back by themselves."
        raise Failure(f"the steps are done, and have left the host unfit: {reason_of(faults)}.", fix)


def admit() -> None:
    """After the run that they wait for at a boot. Only its own step starts a Buildbot worker."""
    settings = Settings.installed() or Settings()
    for worker in Workers().all + settings.awaited:
        if worker.unit and not worker.is_called("buildbot"):
            _marks.admit(worker.unit)


def resume_after_reboot() -> None:
    """Slurm remembers the drain that the boot has ended."""
    Settings.installed()  # for the host's own kinds of worker
    if Workers().all:
        with open_gate() as gate:
            gate.handle(TimePassed())


def finish_jobs(job: Provision, session: Session) -> None:
    """Before a reboot. A shutdown waits for no Slurm job, and for a unit only half an hour."""
    Settings.installed()  # for the host's own kinds of worker
    workers = Workers()
    if not (workers.all or workers.errors):
        return
    with ExitStack() as calling_off:
        if migration.has_older_gate():  # it would resume the workers
            commands.run(["systemctl", "stop", _TIMER])
            calling_off.callback(units.start_soon, _TIMER)
        workers, active = place_hold(HoldKind.BOOT, f"{holds.PROVISION_BY}{job.by}, which reboots the host")
        left, _ = wait_for_jobs(session, workers, active, session.should_stop)
        if left or workers.errors.keys() - {worker.name for worker in workers.all if _is_down(worker)}:
            cause = " ".join(["the host was not rebooted, because a job may be running.", *workers.complaints()])
            raise Failure(cause, "Its workers stay drained: run again, or run `hostagent resume`.")
        vacate(session, workers)
        calling_off.pop_all()


def _is_down(worker: Worker) -> bool:
    return bool(worker.unit) and units.is_down(units.show(worker.unit, "ActiveState"))
