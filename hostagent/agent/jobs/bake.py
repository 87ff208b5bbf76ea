"""Apply what is the same on every host, seal the machine, and leave a unit that does the rest on each clone."""

import json
import os
import pkgutil
from contextlib import suppress
from pathlib import Path

from hostagent.base import store
from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.base.sysfs import read_line
from hostagent.health.settings import CODE
from hostagent.system import commands, seal, units
from hostagent.system.files import Files
from hostagent.system.lock import run_lock
from hostagent.system.traces import Traces

from ..engine.events import Progress, RunEnded
from . import Bake, Session, _first_boot
from ._first_contact import wait_for_cloud_init
from .plan_bake import refuse_a_running_worker, refuse_a_used_machine, walk

_ROOT = Path("/")
# These would write again, at the shutdown, what the seal removes.
_WRITERS = "systemd-random-seed.service", "syslog.socket", "rsyslog.service"


def run(job: Bake, session: Session) -> RunEnded:
    if "/cloud-" not in read_line("/proc/self/cgroup"):  # or it would wait for itself
        wait_for_cloud_init(session)
    refuse_a_used_machine(job)
    STATE.mkdir(parents=True, exist_ok=True)
    with run_lock(STATE, f"bake by {job.by}", session.note, session.should_stop):
        refuse_a_used_machine(job)  # the run that held the lock may have been its first
        if not _first_boot.MARK.exists():
            Files().write(str(_first_boot.MARK), "")
        ending = walk(job, session, applying=True)
        if ending.error:
            return ending
        refuse_a_running_worker(job)
        store.prune(kept=1)  # the bundle of an earlier try may have a file that has since been taken out
        for code in session.bundle, CODE:
            _compile(os.path.realpath(code))
        session.progress("seal the machine")
        _seal(job, session)
    os.sync()
    session.attach("sealed", True)
    return RunEnded("changed")


def _compile(code: str) -> None:
    """With the loader that will read the bytecode, so that no clone spends its first second on this."""
    if os.path.isdir(code):
        store.import_from(code)
    for folder, _, names in os.walk(code):
        finder = pkgutil.get_importer(folder)
        for name in (name.removesuffix(".py") for name in names if name.endswith(".py")):
            with suppress(SyntaxError, AttributeError):  # a file of the user's that is no module
                finder.find_spec(name).loader.get_code(name)  # type: ignore[union-attr]


def _seal(job: Bake, session: Session) -> None:
    name = os.uname().nodename
    traces = Traces.of_this_machine(since=_first_boot.MARK.stat().st_mtime, configuration=json.dumps(job.steps))
    if units.systemd_is_running():
        commands.run(["systemctl", "stop", *_WRITERS], check=False)  # few machines have them all
        commands.run(["journalctl", "--relinquish-var"])
    with seal.sealing(_ROOT, name):
        session.events.emit(Progress("search the disk for what is left of this machine"))
        if found := list(traces.found_under(_ROOT)):
            cause = "the machine is not sealed, since every clone would share these:\n" + "\n".join(found[:20])
            raise Failure(cause, 'Remove them, or give their step when = "facts.machine_id" and bake a blank machine.')
        _first_boot.install(session.bundle)
