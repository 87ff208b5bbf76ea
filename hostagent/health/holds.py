"""The reasons to keep workers out. Several can stand at once, and only its owner removes each."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.paths import RUN, STATE
from hostagent.base.sysfs import machine_id, read_line
from hostagent.base.word import Word
from hostagent.system.files import Files

AT_BOOT = STATE / "at-boot"
# How the reasons of the planned holds start. Other hosts read them from Slurm, to count only the faults.
DRAIN_BY, PROVISION_BY, MEASURING_FOR = "drain by ", "provision by ", "measuring, for "


class HoldKind(Word):
    FAULT = "fault"  # until its check passes
    MANUAL = "manual"  # from `drain` to `resume`
    ROLLOUT = "rollout"  # for `provision --drain`
    BOOT = "boot"  # until the next boot: a reboot is waiting, or a step failed at this one
    QUIET = "quiet"  # while `quiet` runs a command by hand
    ENDING = "ending"  # the machine is about to be taken away, or replaced
    REPAIR = "repair"  # while a remedy waits for the jobs, and runs
    BENCHMARK = "benchmark"  # while the host is measured


@dataclass(frozen=True)
class Hold:
    kind: HoldKind
    reason: str


# The gate works its own holds out. These are placed from outside, hold every worker, and are files.
PLACED = HoldKind.MANUAL, HoldKind.ROLLOUT, HoldKind.BOOT, HoldKind.QUIET, HoldKind.ENDING
LIFTED_BY_RESUME = HoldKind.MANUAL, HoldKind.ROLLOUT, HoldKind.BOOT, HoldKind.ENDING
# systemd reads those files as start conditions. %m is the machine's id, so a clone of the disk is not drained.
START_CONDITIONS = f"""\
ConditionPathExists=!{AT_BOOT}/drain-%m
ConditionPathExists=!{AT_BOOT}/rollout
ConditionPathExistsGlob=!{RUN}/*.hold
"""


def _lasting_file(kind: HoldKind) -> Path | None:
    return {HoldKind.MANUAL: AT_BOOT / f"drain-{machine_id()}", HoldKind.ROLLOUT: AT_BOOT / "rollout"}.get(kind)


def _files(kind: HoldKind) -> list[Path]:
    return [path for path in (_lasting_file(kind), RUN / f"{kind}.hold") if path]


def placed() -> dict[HoldKind, str]:
    """Each one's reason."""
    reasons = {}
    for kind in PLACED:
        for path in filter(Path.exists, _files(kind)):
            reasons[kind] = read_line(path) or f"a {kind} hold, whose reason is missing from {path}"
    return reasons


def place(kind: HoldKind, reason: str) -> None:
    """On a disk that is full or read-only, it holds until the next boot."""
    for path in _files(kind)[:-1]:
        with suppress(Failure, OSError):
            Files().write(str(path), reason)
            return
    Files().write(str(_files(kind)[-1]), reason)


def seconds_held(kind: HoldKind) -> float:
    """0 if it does not stand."""
    return max((time.time() - path.stat().st_mtime for path in filter(Path.exists, _files(kind))), default=0)


def outlasts_a_boot(kind: HoldKind) -> bool:
    path = _lasting_file(kind)
    return bool(path and path.exists())


def lift(kind: HoldKind) -> None:
    for path in filter(Path.exists, _files(kind)):
        path.unlink()
