"""What systemd says of a unit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import commands


def systemd_has_booted() -> bool:
    return os.path.isdir("/run/systemd/system")


def systemd_is_running() -> bool:
    return systemd_has_booted() and os.environ.get("SYSTEMD_OFFLINE") != "1"


@contextmanager
def offline() -> Iterator[None]:
    """As in a chroot: `systemctl` enables units and starts none, whoever calls it, a package's scripts too."""
    os.environ["SYSTEMD_OFFLINE"] = "1"
    try:
        yield
    finally:
        del os.environ["SYSTEMD_OFFLINE"]


def show(unit: str, properties: str) -> dict[str, str]:
    """Each property that it lacks is empty. Of one that comes several times, such as ExecStop, the first."""
    shown = dict.fromkeys(properties.split(","), "")
    if not systemd_is_running():
        return shown | {"ActiveState": "inactive"}
    lines = commands.run(["systemctl", "show", f"--property={properties}", "--", unit]).stdout.splitlines()
    return shown | dict(line.split("=", 1) for line in reversed(lines) if "=" in line)


def is_down(live: dict[str, str]) -> bool:
    return live["ActiveState"] in ("inactive", "failed")


def start_soon(unit: str) -> None:
    """It does not wait. A unit that crashed too often would refuse to start, so that is forgotten."""
    commands.run(["systemctl", "reset-failed", "--", unit], check=False)
    commands.run(["systemctl", "start", "--no-block", "--", unit])
