"""The host's copy of the `[fleet]` table."""

from collections.abc import Iterator

from hostagent import Host, Role
from hostagent.store.settings import FILE, FleetSettings

from ..absent import Absent
from ..file import File


def fleet_file(host: Host) -> Iterator[Role]:
    if host.fleet == FleetSettings():
        yield Absent(path=str(FILE))
    else:
        yield File(path=str(FILE), content=host.fleet.text(), mode=0o644)
