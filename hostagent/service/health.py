"""What the gate's units run. Each imports only what it needs, since `check` runs every minute."""

import logging
import sys
from typing import Any

from hostagent.agent.metrics import write_metrics
from hostagent.base.errors import Failure, explain
from hostagent.health import holds
from hostagent.health.finding import reason_of
from hostagent.health.gate import record
from hostagent.health.gate.checking import check_and_act
from hostagent.health.gate.events import GateRemoved, HoldLifted, MeasurementAsked
from hostagent.health.gate.gate import open_gate
from hostagent.health.holds import HoldKind
from hostagent.health.settings import FULL_UNIT, Settings

log = logging.getLogger(__name__)
# A machine that is still here after this long was not taken away after all.
_SECONDS_TO_END = 1800


def _check() -> None:
    with open_gate() as gate:
        if holds.seconds_held(HoldKind.ENDING) > _SECONDS_TO_END:
            gate.handle(HoldLifted(HoldKind.ENDING))
        before = gate.state.last_check
        health = check_and_act(gate)
        gate.wait_for_room()
    if not before or health.verdict != before.verdict:
        log.info("The host is %s. %s", health.verdict, reason_of(each for each in health.checks if not each.passes))


def _measure() -> None:
    from hostagent.health import full

    memory: dict[str, Any] = {}
    try:
        full.measure(Settings.installed() or Settings(), log.info, memory)
    except full.Busy as busy:
        log.info(busy.cause)
        with open_gate() as gate:
            gate.handle(MeasurementAsked(FULL_UNIT))
    with open_gate() as gate:
        links = {key: value for key, value in memory.get("gpus", {}).items() if "pcie_" in key}
        gate.state.memory.setdefault("gpus", {}).update(links)
        record.save(gate.state)


def _hold(unit: str) -> None:
    with open_gate() as gate:
        if not gate.make_room_for(unit):
            log.info("The host has work. This starts again when it is idle.")
            sys.exit(1)


def _release(unit: str) -> None:
    with open_gate() as gate:
        if gate.state.measuring == unit:
            check_and_act(gate, after=unit)


def _open_for_good() -> None:
    """Before the gate is taken off the host."""
    with open_gate() as gate:
        gate.state.last_check = None
        gate.handle(GateRemoved())
    for name, error in gate.workers.errors.items():
        raise Failure(f"{name} may still be drained, so the gate stays: {error}")


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    try:
        match sys.argv[1:]:
            case ["check"]:
                _check()
            case ["full"]:
                _measure()
            case ["hold", unit]:
                _hold(unit)
            case ["release", unit]:
                _release(unit)
            case ["open"]:
                _open_for_good()
            case ["repair"]:
                from .repair import repair

                repair()
            case ["tell"]:
                from .tell import tell

                tell()
            case ["watch"]:
                from .ending import watch_for_notice

                watch_for_notice()
            case ["leave"]:
                from .ending import leave_if_powering_off

                leave_if_powering_off()
            case _:
                raise Failure("this is for hostagent's units.", "Run `hostagent health`.")
    except Exception as error:
        log.error(explain(error))
        sys.exit(255)  # to ExecCondition, anything less means "not now"
    write_metrics(log.warning)
