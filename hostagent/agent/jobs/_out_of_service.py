"""`provision --drain`: a host that would change goes out of service, and comes back if it is fit."""

import time
from collections.abc import Callable
from dataclasses import replace

from hostagent.base.errors import Failure
from hostagent.health import holds
from hostagent.health.finding import Finding, reason_of
from hostagent.health.gate import record
from hostagent.health.gate.checking import check_and_act
from hostagent.health.gate.events import HoldLifted
from hostagent.health.gate.gate import open_gate
from hostagent.health.gate.status import worker_rows
from hostagent.health.holds import HoldKind

from ..engine.events import Events, Progress, RunEnded
from . import Provision, Session
from .drain import place_hold, wait_for_jobs
from .plan import walk

_SECONDS_TO_COME_BACK = 120
_STAYS_OUT = "The host stays drained: run the same command again, or `hostagent resume`."


def while_drained(job: Provision, session: Session, is_rebooting: Callable[[], bool]) -> RunEnded:
    """The hold is a file, so it outlasts a reboot and a lost connection."""
    if HoldKind.ROLLOUT not in holds.placed():
        planned = walk(job, replace(session, events=Events()), applying=False)
        if planned.status != "changed":
            ending = planned if planned.error else walk(job, session)
            # Or each new try at a bad change would take out more hosts.
            if not ending.error and (faults := record.load().all_faults):
                raise _stays_out(faults)
            return ending
    _take_out(job, session)
    if (ending := walk(job, session)).error:
        return replace(ending, error=f"{ending.error} {_STAYS_OUT}")
    if not is_rebooting():
        _bring_back(session)
    return replace(ending, status="changed")


def _take_out(job: Provision, session: Session) -> None:
    workers, active = place_hold(HoldKind.ROLLOUT, holds.PROVISION_BY + job.by)
    errors = wait_for_jobs(session, workers, active, session.should_stop)[1] + workers.complaints()
    if errors:
        raise Failure(" ".join(errors), _STAYS_OUT)


def _bring_back(session: Session) -> None:
    session.events.emit(Progress("check the host's health"))
    with open_gate() as gate:
        health = check_and_act(gate)
        if gate.settings or not health.faults:  # a gate keeps it out, and lets it back by itself
            gate.handle(HoldLifted(HoldKind.ROLLOUT))
        health.workers = worker_rows(gate.observer, gate.state)
    session.attach("health", health.as_json())
    if health.faults:
        raise _stays_out(health.faults)
    for finding in (each for each in health.checks if not each.passes):
        session.note(f"not checked: {reason_of([finding])}")
    left, deadline = gate.resumed, time.monotonic() + _SECONDS_TO_COME_BACK
    while left := gate.workers.where(lambda worker: not worker.ready(), left):
        if time.monotonic() > deadline or session.should_stop():
            raise Failure(f"{left[0].name} was resumed, and is not taking work.", "See its log.")
        time.sleep(0.25)
    if errors := gate.workers.complaints():
        raise Failure(" ".join(errors), "Run `hostagent resume`.")


def _stays_out(faults: list[Finding]) -> Failure:
    return Failure(f"the host was found unfit, and was left out: {reason_of(faults)}.", faults[0].fix)
