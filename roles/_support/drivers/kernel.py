"""Whose kernel this is, and what it needs a reboot for."""

import os
from pathlib import Path

from hostagent import Host
from hostagent.system import units

# /run is emptied by the very reboot that these ask for.
_REBOOT_REASONS = Path("/run/hostagent/reboot-reasons")
_CONTAINER_MARKS = "/run/systemd/container", "/.dockerenv", "/run/.containerenv"


def is_borrowed() -> bool:
    """In a container or a chroot, the kernel, its swap and its disks are another machine's."""
    return not units.systemd_has_booted() or any(map(os.path.exists, _CONTAINER_MARKS))


def read(path: str | Path) -> str | None:
    """A file of /proc or /sys, or None if this kernel does not show it."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


def reboot_reasons() -> list[str]:
    return [path.read_text() for path in sorted(_REBOOT_REASONS.glob("[!.]*"))]


def ask_for_reboot(host: Host, name: str, reason: str) -> None:
    host.files.write(str(_REBOOT_REASONS / name), reason)


def awaits_reboot(host: Host, name: str) -> bool:
    reason = read(_REBOOT_REASONS / name)
    if reason:
        host.note(f"{reason}: that takes a `reboot` step")
    return bool(reason)
