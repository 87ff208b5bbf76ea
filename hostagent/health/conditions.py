"""Start conditions: the files that keep a worker's unit from starting. systemd reads them, so no process is needed."""

import os
from pathlib import Path

from hostagent.base.paths import RUN
from hostagent.base.sysfs import machine_id, read_line
from hostagent.system import units
from hostagent.system.files import Files

from . import holds

UNITS = Path("/etc/systemd/system")
# A boot removes both. The first is made for good after the first verdict, and the second follows each.
CHECKED, MAY_WORK = RUN / "checked", RUN / "may-work"
# Why MAY_WORK is gone.
REASON = RUN / "reason"
# One of these files says that a run follows each boot, and that the workers wait for it.
FIRST_BOOT = "first-boot"
_RUNS_AT_BOOT = "bootstrap", "startup-script", FIRST_BOOT
GATE_DROP_IN = "hostagent-gate.conf"
# It sorts after an admin's override.conf, and so has the last word.
WORKER_DROP_IN = "zz-hostagent-worker.conf"


def admitted_mark(unit: str) -> Path:
    """The run at boot has let this worker start."""
    return RUN / f"{unit}.admitted"


def after_the_run_at_boot(unit: str) -> str:
    """The conditions for a unit's file."""
    runs = ",".join(_RUNS_AT_BOOT)
    return f"ConditionPathExistsGlob=|!{holds.AT_BOOT}/{{{runs}}}\nConditionPathExists=|{admitted_mark(unit)}\n"


def has_run_at_boot() -> bool:
    return any((holds.AT_BOOT / name).exists() for name in _RUNS_AT_BOOT)


def awaits_the_run_at_boot(unit: str) -> bool:
    return has_run_at_boot() and not admitted_mark(unit).exists()


def worker_drop_ins(unit: str = "*") -> list[Path]:
    return sorted(UNITS.glob(f"{unit}.d/*hostagent-worker.conf"))


def is_worker(unit: str) -> bool:
    return unit.startswith("hostagent-worker-") or bool(worker_drop_ins(unit))


def is_gated(unit: str) -> bool:
    return (UNITS / f"{unit}.d" / GATE_DROP_IN).exists()


def used_mark(unit: str, machine: str = "%m") -> Path:
    """A `one_job` worker has started on this machine."""
    return holds.AT_BOOT / f"{unit}.used-{machine}"


def is_used(unit: str) -> bool:
    return used_mark(unit, machine_id()).exists()


def mark_used(unit: str) -> None:
    Files().write(str(used_mark(unit, machine_id())), "")


def forget_use(unit: str) -> None:
    for ending in ".done", "":
        Path(f"{used_mark(unit, machine_id())}{ending}").unlink(missing_ok=True)


def is_spent(unit: str) -> bool:
    return is_used(unit) and units.is_down(units.show(unit, "ActiveState"))


def why_held(unit: str) -> str | None:
    """Why systemd would refuse to start it, once the run at boot has let it."""
    reasons = []
    _, is_behind_the_gate, condition = read_line(UNITS / f"{unit}.d" / GATE_DROP_IN).rpartition("ConditionPathExists=")
    if is_behind_the_gate and not os.path.exists(condition):
        reasons.append(read_line(REASON) or "the host has not been checked since its boot")
    if is_worker(unit):
        reasons += holds.placed().values()
    return "; ".join(dict.fromkeys(reasons)) or None
