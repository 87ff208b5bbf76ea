"""`health --gate`: check, act, and say whether the host may take work."""

import os

from hostagent.base.errors import Failure
from hostagent.health.gate import record
from hostagent.health.gate.checking import check_and_act
from hostagent.health.gate.gate import open_gate
from hostagent.health.gate.state import Phase, State
from hostagent.health.holds import HoldKind
from hostagent.health.settings import Settings
from hostagent.health.workers import Workers

from ..metrics import write_metrics
from . import Job, Session


def run(job: Job, session: Session) -> None:
    if not Settings.installed():
        raise Failure("this host has no gate.", "Give it a `health` step.")
    if os.geteuid():  # a runner's hook has only the gate's last word
        state = record.load()
    else:
        with open_gate() as gate:
            check_and_act(gate)
        write_metrics(session.note)
        state = gate.state
    reasons = _reasons(state)
    if reasons:
        session.note(f"this host may take no work: {'; '.join(reasons)}")
    session.attach("health", state.last_check and state.last_check.as_json())
    session.attach("may_work", not reasons)


def _reasons(state: State) -> list[str]:
    """A job that is here already is refused only for a fault. Every other hold waits for it."""
    if not state.is_checked:
        return ["it has not been checked since its boot"]
    holds = [hold for hold in state.holds if hold.kind is HoldKind.FAULT or not Workers().is_in_a_job()]
    return [hold.reason for hold in holds if not (hold.kind is HoldKind.FAULT and state.phase is Phase.WAITING)]
