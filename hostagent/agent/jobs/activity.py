"""How soon the host could be taken out of service."""

from hostagent.health import holds
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers, may_be_busy

from . import Job, Load, Session


def run(job: Job, session: Session) -> None:
    Settings.installed()  # for the host's own kinds of worker
    workers = Workers()
    if HoldKind.ROLLOUT in holds.placed():
        load = Load.OUT_ALREADY
    elif workers.where(lambda worker: worker.busy()):
        load = Load.BUSY
    elif workers.where(may_be_busy):
        load = Load.UNKNOWN
    else:
        load = Load.IDLE
    session.attach("load", load)
