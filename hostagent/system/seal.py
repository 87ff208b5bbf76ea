"""Take off a machine what its clones must not share, and give a clone a name of its own."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import Files

_KEYS = "etc/ssh/ssh_host_*"
# Empty, and not absent: with no machine id systemd would also enable every unit that has a preset.
_EMPTIED = "etc/machine-id", "etc/hostname"
_REMOVED = (
    _KEYS,
    "var/lib/dbus/machine-id",
    "var/lib/systemd/random-seed",
    "var/lib/urandom/random-seed",
    "boot/loader/random-seed",
    "boot/efi/loader/random-seed",
    "efi/loader/random-seed",
    "var/lib/systemd/credential.secret",
    "var/lib/systemd/timers/*",
    "var/lib/dhcp/*.lease*",
    "var/lib/dhclient/*.lease*",
    "var/lib/dhcpcd/*",
    "var/lib/NetworkManager/*.lease",
    "var/lib/NetworkManager/secret_key",
    "var/lib/cloud/data/*",
    "var/lib/cloud/instance",
    "var/lib/cloud/instances/*",
    "var/lib/cloud/sem/*",
    "etc/google_instance_id",
    # nvme-cli makes them as it is installed, and does without.
    "etc/nvme/hostid",
    "etc/nvme/hostnqn",
    "var/log/journal/*",
    "root/.bash_history",
    "home/*/.bash_history",
    "var/lib/hostagent/backups",
)
# Stands for the host's name in /etc/hosts, between the seal and a clone's first boot.
_UNNAMED = "hostagent-unnamed"
# What the kernel and systemd call a host that nobody has named.
_NO_NAMES = "", "(none)", "localhost", "localhost.localdomain", "debian", "ubuntu", "fedora"


@contextmanager
def sealing(root: Path, name: str) -> Iterator[None]:
    """If the block fails, the machine gets its name, id and keys back, so that one can still log in and mend it."""
    files = Files()
    paths = [path for pattern in (_KEYS, *_EMPTIED, "etc/hosts") for path in root.glob(pattern) if path.is_file()]
    saved = {path: (path.read_text(errors="surrogateescape"), path.stat()) for path in paths}
    try:
        _seal(root, name)
        yield
    except BaseException:
        for path, (text, found) in saved.items():
            files.write(str(path), text, uid=found.st_uid, gid=found.st_gid, mode=found.st_mode & 0o777)
        raise


def _seal(root: Path, name: str) -> None:
    files = Files()
    for path in [path for pattern in _REMOVED for path in _matching(root, pattern)]:
        files.remove(str(path), recursive=True)
    for emptied in _EMPTIED:
        files.write(str(root / emptied), "")
    for folder, _, names in os.walk(root / "var/log"):
        for log in (Path(folder, each) for each in names):
            if log.is_file() and not log.is_symlink():
                os.truncate(log, 0)  # its service may not be able to make it again
    if name not in _NO_NAMES and (hosts := files.read_text(str(root / "etc/hosts"))):
        files.write(str(root / "etc/hosts"), without_host(hosts, name))


def _matching(root: Path, pattern: str) -> Iterator[Path]:
    """Also a link that leads nowhere."""
    if "*" in pattern:
        yield from root.glob(pattern)
    elif os.path.lexists(root / pattern):
        yield root / pattern


def without_host(hosts: str, name: str) -> str:
    """The text of /etc/hosts, with nothing of this machine: a line with its own address goes whole."""
    own = re.compile(rf"[ \t]+{re.escape(name.partition('.')[0])}(\.\S*)?(?=\s|$)")
    lines = []
    for line in hosts.splitlines(keepends=True):
        if line.startswith("#") or not own.search(line):
            lines.append(line)
        elif line.startswith(("127.", "::1")):
            lines.append(own.sub("", own.sub(f" {_UNNAMED}", line, count=1)))
    return "".join(lines)


def name_this_clone() -> None:
    """A name from the cloud, DHCP or the kernel's command line stays. Only a host with none makes one up."""
    files, name = Files(), os.uname().nodename
    if name in _NO_NAMES and not (files.read_text("/etc/hostname") or "").strip():
        name = f"host-{os.urandom(4).hex()}"
        files.write("/etc/hostname", f"{name}\n")
        socket.sethostname(name)
    if _UNNAMED in (hosts := files.read_text("/etc/hosts") or ""):
        files.write("/etc/hosts", hosts.replace(_UNNAMED, " ".join(dict.fromkeys([name, name.partition(".")[0]]))))
