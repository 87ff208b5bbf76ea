"""The end of a machine: a cloud's notice that it is about to be taken, and a shutdown that is meant."""

import logging
import time
from contextlib import suppress

from hostagent.base.errors import Failure
from hostagent.cloud import Cloud, this_cloud
from hostagent.health import holds
from hostagent.health.gate.events import HoldPlaced
from hostagent.health.gate.gate import open_gate
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers
from hostagent.store.fleet import Fleet
from hostagent.system import commands

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 2


def watch_for_notice() -> None:
    """It returns at once on a machine that cannot be taken away."""
    if not (cloud := this_cloud()):
        return
    with suppress(Failure):
        if not cloud.may_be_reclaimed():
            return
    while True:
        if HoldKind.ENDING not in holds.placed() and _has_notice(cloud):
            _drain(f"{cloud.name.upper()} is about to take this spot instance away")
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _has_notice(cloud: Cloud) -> bool:
    with suppress(Failure):
        return cloud.is_being_reclaimed()
    return False


def _drain(reason: str) -> None:
    """The workers come first, since a slow check may have the gate for many seconds."""
    log.info("Draining: %s", reason)
    holds.place(HoldKind.ENDING, reason)
    Settings.installed()  # for the host's own kinds of worker
    workers = Workers()
    workers.where(lambda worker: worker.drain(reason), workers.where(lambda worker: worker.state() == "running"))
    with open_gate() as gate:
        gate.handle(HoldPlaced(HoldKind.ENDING, reason))
    with suppress(Failure):  # the shutdown tries again
        _leave(replaced=False)


def leave_if_powering_off() -> None:
    """A host that crashes or reboots never gets here, and so keeps its slots."""
    jobs = commands.run(["systemctl", "list-jobs", "--no-legend", "--full"], check=False).stdout.split()
    if {"poweroff.target", "halt.target"}.intersection(jobs):
        _leave(replaced=HoldKind.ENDING in holds.placed(), is_explained=False)


def _leave(*, replaced: bool, is_explained: bool = True) -> None:
    if fleet := Fleet.joined():
        fleet.leave(replaced=replaced, is_explained=is_explained)
