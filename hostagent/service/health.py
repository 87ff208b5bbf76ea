"""What the gate's units run: `check`, `full`, `open`, and `hold UNIT` and `release UNIT` around a measurement."""

import sys
from typing import Any

from ..base.errors import Failure, explain
from ..boot.metrics import write_metrics
from ..health.gate import open_gate
from ..health.settings import FULL_UNIT, Settings
from ..health.verdict import reason_of


def _check() -> None:
    with open_gate() as gate:
        before = gate.record.health or {}
        health = gate.check()
        gate.start_what_is_due()
    if (health.verdict, health.workers) != (before.get("verdict"), before.get("workers")):
        unclear = [each for each in health.checks if not each.passes]
        print(f"The host is {health.verdict}. {reason_of(unclear)}".strip())


def _measure() -> None:
    from ..health import full
    from ..system import stored

    memory: dict[str, Any] = {}
    try:
        full.measure(Settings.installed() or Settings(), print, memory)
    except full.Busy as busy:
        print(busy.cause)
        with open_gate() as gate:
            gate.record.due.setdefault(FULL_UNIT, stored.now())
    with open_gate() as gate:
        links = {key: value for key, value in memory.get("gpus", {}).items() if "pcie_" in key}
        gate.record.memory.setdefault("gpus", {}).update(links)


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["check"]:
                _check()
            case ["full"]:
                _measure()
            case ["hold", unit]:
                with open_gate() as gate:
                    if not gate.hold(unit):
                        print("The host has work. This starts again when it is idle.")
                        sys.exit(1)
            case ["release", unit]:
                with open_gate() as gate:
                    gate.release(unit)
            case ["open"]:
                with open_gate() as gate:
                    gate.open_for_good()
            case _:
                raise Failure("this is for hostagent's units.", "Run `hostagent health`.")
    except Exception as error:
        print(explain(error))
        sys.exit(255)  # to ExecCondition, anything less means "not now"
    write_metrics(print)
