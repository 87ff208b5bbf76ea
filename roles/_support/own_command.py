"""The `hostagent` command on a host."""

import sys
from collections.abc import Iterator

from hostagent import Host, Role

from ..absent import Absent
from ..file import File
from .units.systemd import from_template

_PATH = "/usr/local/bin/hostagent"
_MARK = b"# Written by hostagent."
_COPIES = ["/opt/hostagent/health/code", "/var/lib/hostagent/bootstrap/current/code"]


def host_command(host: Host) -> Iterator[Role]:
    """One that pip put there has all of these commands too, and stays."""
    if _is_ours(host) or not host.files.stat(_PATH):
        program = from_template(host, "hostagent", python=sys.executable, copies=repr(_COPIES))
        yield File(path=_PATH, content=program, mode=0o755)


def without_host_command(host: Host, removed: str) -> Iterator[Role]:
    """`removed` is the folder of the copy that goes. The command stays while it has another."""
    if _is_ours(host) and not any(host.files.stat(copy) for copy in _COPIES if not copy.startswith(removed)):
        yield Absent(path=_PATH)


def _is_ours(host: Host) -> bool:
    if not host.files.stat(_PATH) or host.files.link_target(_PATH) is not None:
        return False
    with host.files.open(_PATH) as file:
        return _MARK in file.read(1024)
