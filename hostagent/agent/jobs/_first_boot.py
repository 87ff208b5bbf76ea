"""What an image holds for its clones' first boot. That lasts until a whole run has succeeded, whoever started it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hostagent.base.paths import UNIT_TEMPLATES
from hostagent.health.conditions import FIRST_BOOT, UNITS, after_the_run_at_boot
from hostagent.health.holds import AT_BOOT
from hostagent.system import commands, seal, units
from hostagent.system.files import Files

from ..engine.templates import render

MARK = AT_BOOT / FIRST_BOOT
UNIT, _KEYS_UNIT = "hostagent-first-boot.service", "hostagent-host-keys.service"
_WANTED = UNITS / "multi-user.target.wants"
_CHECK = "hostagent-health.service"
# By its ending the unit counts as a worker, and the `worker` step replaces it.
_HOLD = "unready-hostagent-worker.conf"


def hold_back(workers: Sequence[str]) -> None:
    """Before any step. A package may start or enable a runner whose `worker` step comes later, or is left."""
    for unit in workers:
        Files().write(f"{UNITS}/{unit}.d/{_HOLD}", f"[Unit]\n{after_the_run_at_boot(unit)}", mode=0o644)
    if workers and units.systemd_is_running():
        commands.run(["systemctl", "daemon-reload"])


def install(bundle: Path) -> None:
    names = {"python": sys.executable, "bundle": bundle, "marks": AT_BOOT, "keygen": commands.which("ssh-keygen")}
    for unit in [UNIT, _KEYS_UNIT] if names["keygen"] else [UNIT]:
        Files().write(str(UNITS / unit), render((UNIT_TEMPLATES / f"{unit}.j2").read_text(), names), mode=0o644)
        Files().link(str(_WANTED / unit), str(UNITS / unit))


def finish() -> bool:
    """Whether this run was the one that ended a first boot."""
    if not MARK.exists():
        return False
    seal.name_this_clone()  # a startup script may have come before the first boot's own unit
    MARK.unlink()
    for unit in UNIT, _KEYS_UNIT:
        for folder in _WANTED, UNITS:
            (folder / unit).unlink(missing_ok=True)
    for hold in UNITS.glob(f"*.d/{_HOLD}"):  # this host has skipped that `worker` step
        hold.unlink()
        commands.run(["systemctl", "daemon-reload"], check=False)
    if units.systemd_is_running() and (UNITS / _CHECK).exists():  # it does not judge a host that is half made
        units.start_soon(_CHECK)
    return True
