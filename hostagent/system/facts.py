"""What the host is. Each fact is read when it is first used."""

import fcntl
import os
import platform
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name, machine_id, read_line
from hostagent.cloud import Instance, describe_instance, this_cloud

from .gpus import Gpu, find_gpus

_SIOCGIFADDR = 0x8915


@dataclass(frozen=True)
class OperatingSystem:
    id: str
    version: str
    codename: str
    name: str
    like: tuple[str, ...]


class Facts:
    @cached_property
    def hostname(self) -> str:
        return host_name()

    @cached_property
    def fqdn(self) -> str:
        name = os.uname().nodename
        try:
            canonical = socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME)[0][3]
        except (OSError, UnicodeError):
            return name
        return canonical if canonical.startswith(f"{self.hostname}.") else name

    @cached_property
    def ipv4(self) -> str | None:
        """The first address of the interface that has the default route."""
        routes = (line.split() for line in read_line("/proc/net/route").splitlines()[1:])
        defaults = sorted((int(row[6]), row[0]) for row in routes if row[1] == row[7] == "00000000")
        for _, interface in defaults:
            with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
                answer = fcntl.ioctl(asker, _SIOCGIFADDR, os.fsencode(interface).ljust(40, b"\0"))
                return socket.inet_ntoa(answer[20:24])
        return None

    @cached_property
    def arch(self) -> str:
        return os.uname().machine

    @cached_property
    def kernel(self) -> str:
        return os.uname().release

    @cached_property
    def cpus(self) -> int:
        return len(os.sched_getaffinity(0))

    @cached_property
    def memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    @cached_property
    def machine_id(self) -> str | None:
        return machine_id() or None

    @cached_property
    def gpus(self) -> list[Gpu]:
        return find_gpus()

    @cached_property
    def cloud(self) -> str | None:
        return cloud.name if (cloud := this_cloud()) else None

    @cached_property
    def instance(self) -> Instance | None:
        return describe_instance()

    @cached_property
    def os(self) -> OperatingSystem:
        release = platform.freedesktop_os_release()
        version = release.get("VERSION_ID", "")
        return OperatingSystem(
            id=release["ID"],
            version=version,
            codename=release.get("VERSION_CODENAME", ""),
            name=f"{release['NAME'].removesuffix(' GNU/Linux')} {version}".strip(),
            like=(release["ID"], *release.get("ID_LIKE", "").split()),
        )


NAMES = [name for name, value in vars(Facts).items() if isinstance(value, cached_property)]


def as_json(facts: Facts) -> dict[str, Any]:
    try:
        instance = describe_instance(tries=1)
    except Failure:  # a sandbox or a firewall may hide the metadata server, and the other facts still count
        instance = None
    local = {name: getattr(facts, name) for name in NAMES if name != "instance"}
    return local | {"os": asdict(facts.os), "instance": instance}


def forget(facts: Facts) -> None:
    """A change may have altered any fact."""
    vars(facts).clear()
