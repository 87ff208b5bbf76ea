"""Look at block devices themselves, not at what udev or a cache remembers of them."""

import os
import stat
from pathlib import Path

from hostagent import CommandFailed, Failure, Host, Missing

_FORMAT_OPTIONS = {"ext4": ("-q", "-F", "-m", "0", "-E", "nodiscard"), "xfs": ("-q", "-f", "-K")}


def is_device(path: str) -> bool:
    try:
        return stat.S_ISBLK(os.stat(path).st_mode)
    except OSError:
        return False


def signature(host: Host, device: str) -> dict[str, str]:
    """TYPE, UUID and LABEL of what is on the device, or PTTYPE of its partition table. Empty if it is blank."""
    with open(device, "rb", buffering=0) as disk:
        disk.read(4096)  # blkid calls a disk that it cannot read blank
    probe = host.run(["blkid", "--probe", "--output", "export", device], check=False)
    if probe.code == 8:
        return {"TYPE": "several signatures"}
    if probe.code not in (0, 2):
        raise CommandFailed(probe)
    found = dict(line.split("=", 1) for line in probe.stdout.splitlines() if "=" in line)
    return found if "TYPE" in found or "PTTYPE" in found else {}


def tagged(host: Host, tag: str) -> list[str]:
    """The devices that `UUID=...` or `LABEL=...` names."""
    search = ["blkid", "--cache-file", "/dev/null", "--output", "device", "--match-token", tag]
    return host.run(search, check=False).stdout.split()


def describe(found: dict[str, str]) -> str:
    return found.get("TYPE") or "a partition table"


def is_busy(device: str) -> bool:
    """Mounted in any namespace, swapped to, or part of an array or a volume."""
    try:
        os.close(os.open(device, os.O_RDONLY | os.O_EXCL))
    except OSError:
        return True
    return False


def holders(device: str) -> list[str]:
    return [f"/dev/{path.name}" for path in Path("/sys/class/block", os.path.basename(device), "holders").glob("*")]


def check_formatter(host: Host, kind: str) -> None:
    if kind not in _FORMAT_OPTIONS:
        raise Failure(f"a blank disk cannot be formatted as {kind}.", 'Set `type` to "ext4" or "xfs".')
    if not host.which(f"mkfs.{kind}"):
        raise Missing(f"mkfs.{kind} is not installed.", "Install e2fsprogs or xfsprogs in an earlier step.")


def make_file_system(host: Host, device: str, kind: str, label: str = "") -> None:
    if (found := signature(host, device)) or is_busy(device):
        state = f"holds {describe(found)}" if found else "is in use"
        raise Failure(f"{device} {state}, so it was not formatted.", "Check which disk that is.")
    host.run([f"mkfs.{kind}", *_FORMAT_OPTIONS[kind], *(["-L", label] if label else []), device], timeout=3600)
    if host.which("udevadm"):  # it makes the links by which fstab finds the device
        host.run(["udevadm", "trigger", "--action=change", device], check=False)
        host.run(["udevadm", "settle", "--timeout=30"], check=False)
