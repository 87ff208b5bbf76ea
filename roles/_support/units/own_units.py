"""Put the units of systemd/ on the host, and take them off."""

from collections.abc import Iterator

from hostagent import Host, Role, Watched

from ...absent import Absent
from ...file import File
from ...service import Service
from .systemd import UNITS, escape, from_template


def unit_file(host: Host, unit: str, **names: object) -> File:
    return File(path=f"{UNITS}/{unit}", content=from_template(host, unit, **names), mode=0o644)


def on_schedule(host: Host, timer: str, schedule: str, **names: object) -> Iterator[Role | Watched]:
    """With no schedule, the timer goes."""
    if schedule:
        yield Watched(unit_file(host, timer, schedule=escape(schedule), **names))
        yield Service(name=timer, enabled=True, state="running")
    else:
        yield from without_unit(host, timer)


def without_unit(host: Host, unit: str, *, stop: bool = True) -> Iterator[Role]:
    if host.files.stat(f"{UNITS}/{unit}"):
        yield Service(name=unit, enabled=False, state="stopped" if stop else None)
        yield Absent(path=f"{UNITS}/{unit}")
