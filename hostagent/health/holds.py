"""The files that keep a worker's unit from starting. systemd reads them as conditions, so they need no process."""

import os
from pathlib import Path

from ..base.paths import STATE
from ..base.sysfs import read_line

RUN, UNITS = Path("/run/hostagent"), Path("/etc/systemd/system")
# Two doors, which a boot closes. The first opens for good after the first verdict, and the second follows each.
CHECKED, MAY_WORK = RUN / "checked", RUN / "may-work"
AT_BOOT = STATE / "at-boot"
# One of these files says that a run follows each boot, and that the workers wait for it.
_RUNS_AT_BOOT = "bootstrap", "startup-script"
# `provision --drain` is under way. It outlasts a reboot.
ROLLOUT = AT_BOOT / "rollout"
GATE_DROP_IN = "hostagent-gate.conf"
# It sorts after an admin's override.conf, and so has the last word.
WORKER_DROP_IN = "zz-hostagent-worker.conf"
# How the reason of the `drain` command starts. Only `resume` undoes such a drain.
BY_HAND = "drain by "
FOR_ROLLOUT, FOR_MEASURING = "provision by ", "measuring, for "
PLANNED = BY_HAND, FOR_ROLLOUT, FOR_MEASURING
# The unit had stopped before `drain`, which still keeps an unattended run from starting it. Or its step stops it.
WAS_STOPPED, UNWANTED = "was stopped", "unwanted"


def drained_mark(unit: str) -> Path:
    """It holds the reason of a unit that is to start again, or one of the two words above."""
    return RUN / f"{unit}.drained"


def drain_reason(unit: str) -> str | None:
    """None unless the unit is to start again. Release bc090c6 left its marks empty."""
    reason = read_line(mark := drained_mark(unit))
    return None if reason in (WAS_STOPPED, UNWANTED) or not mark.exists() else reason or f"{BY_HAND}hand"


def admitted_mark(unit: str) -> Path:
    """The run at boot has let this worker start."""
    return RUN / f"{unit}.admitted"


def after_the_run_at_boot(unit: str) -> str:
    """The conditions for a unit's file."""
    runs = ",".join(_RUNS_AT_BOOT)
    return f"ConditionPathExistsGlob=|!{AT_BOOT}/{{{runs}}}\nConditionPathExists=|{admitted_mark(unit)}\n"


def has_run_at_boot() -> bool:
    return any((AT_BOOT / name).exists() for name in _RUNS_AT_BOOT)


def awaits_the_run_at_boot(unit: str) -> bool:
    return has_run_at_boot() and not admitted_mark(unit).exists()


def worker_drop_ins(unit: str) -> list[Path]:
    return list((UNITS / f"{unit}.d").glob("*hostagent-worker.conf"))


def is_worker(unit: str) -> bool:
    return unit.startswith("hostagent-worker-") or bool(worker_drop_ins(unit))


def is_gated(unit: str) -> bool:
    return (UNITS / f"{unit}.d" / GATE_DROP_IN).exists()


def why_held(unit: str) -> str | None:
    """Why systemd would refuse to start it, once the run at boot has let it."""
    door = read_line(UNITS / f"{unit}.d" / GATE_DROP_IN).rpartition("ConditionPathExists=")
    if door[1] and not os.path.exists(door[2]):
        return read_line(RUN / "reason") or "the host has not been checked since its boot"
    return (read_line(ROLLOUT) or None) if is_worker(unit) else None
