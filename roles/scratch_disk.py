import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Mode, Role
from hostagent.agent.engine import step_at_boot

from ._support.disks import devices
from ._support.drivers import kernel
from ._support.units import systemd
from .directory import Directory
from .file import File
from .mount import Mount
from .packages import Packages
from .service import Service

_BY_ID = Path("/dev/disk/by-id")
_LOCAL_DISKS = (
    "nvme-Amazon_EC2_NVMe_Instance_Storage_*",
    "google-local-nvme-ssd-*",
    "google-local-ssd-*",
    "nvme-nvme_card_*",  # GCE's local SSDs without its udev rules. Persistent disks are nvme_card-pd.
    "nvme-Microsoft_NVMe_Direct_Disk_*",
)
# On the file system, and at the start of the array's name. XFS allows 12 characters.
_LABEL = "hostagent"
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ScratchDisk(Role):
    """Find the cloud's local disks (EC2, GCE, Azure), stripe them if there are several, format them and mount them.

    Only blank disks are formatted: one that is in use, or holds anything that this role did not put there, is left
    alone with a note. Local disks come back blank after a stop. The next boot makes the file system again, before any
    worker starts.
    """

    path: AbsolutePath
    """The mount point."""
    type: Literal["ext4", "xfs"] = "ext4"
    """For a new file system. One that is there stays."""
    options: str | tuple[str, ...] = "noatime"
    """Mount options."""
    optional: bool = False
    """Go on with a note if the host has no such disk. `path` is then a plain folder."""
    disks: tuple[str, ...] = _LOCAL_DISKS
    """Names under /dev/disk/by-id, with wildcards. Default: the clouds' local disks."""
    require_zeros: bool = True
    """A disk with no signature counts as blank only if it also starts and ends with zeros."""
    owner: str | None = None
    """Of the mounted folder: a user's name or number."""
    group: str | None = None
    """A group's name or number."""
    mode: Mode | None = None
    """Octal, in quotes."""

    def __post_init__(self) -> None:
        for pattern in self._patterns():
            if not pattern or "/" in pattern or "**" in pattern:
                raise Failure(f"{pattern!r} is not a name under {_BY_ID}.", "Other names of a disk move between boots.")

    @property
    def _formatter(self) -> str:
        return "xfsprogs" if self.type == "xfs" else "e2fsprogs"

    def changes(self, host: Host) -> Iterator[Change | Role]:
        if host.baking:
            yield Packages(install=("mdadm", self._formatter))
            yield from step_at_boot.installing_code()
        host.leave_for_first_boot("each host has its own disks")
        is_borrowed = kernel.is_borrowed()
        ours, blank = ({}, []) if is_borrowed else self._survey(host)
        if not ours and not blank:
            if not (is_borrowed or self.optional):
                fix = "Choose a machine type that has one, name it under `disks`, or set `optional = true`."
                raise Failure("this host has no blank local disk.", fix)
            lacking = "disks of its own" if is_borrowed else "blank local disk"
            host.note(f"this host has no {lacking}, so {self.path} is a plain folder")
            yield Directory(path=self.path, owner=self.owner, group=self.group, mode=self.mode)
            return
        members = [disk for disk, kind in ours.items() if kind == "linux_raid_member"]
        if (members or (not ours and len(blank) > 1)) and not host.which("mdadm"):
            yield Packages(install=("mdadm",))
        if members and not _array_of(members):
            if self._has_lost_a_disk(host, members, blank):  # and with it, everything
                yield Change(
                    f"clear what is left of the array on {', '.join(members)}",
                    partial(self._clear, host, members, blank),
                )
                ours, blank, members = {}, sorted([*blank, *members]), []
            else:
                yield Change(f"assemble the array on {', '.join(members)}", partial(self._assemble, host, members))
        if ours and blank:
            host.note(f"{', '.join(blank)} stays unused, because joining it would erase {self.path}")
        if not ours and len(blank) > 1:
            yield Change(f"stripe {', '.join(blank)}", partial(self._stripe, host, blank))
            members = blank
        if not (device := _array_of(members) if members else [*ours, *blank][0]):
            raise Missing("the array is not running.", "`cat /proc/mdstat` shows its state.")
        if not devices.signature(host, device):
            if not host.which(f"mkfs.{self.type}"):
                yield Packages(install=(self._formatter,))
            yield Change(f"format {device} as {self.type}", partial(self._format, host, device, blank))
        yield Mount(
            path=self.path, source=device, options=self.options, owner=self.owner, group=self.group, mode=self.mode
        )
        yield from self._again_at_boot(host)

    def _again_at_boot(self, host: Host) -> Iterator[Change | Role]:
        mode = None if self.mode is None else f"{self.mode:04o}"
        command = step_at_boot.command(host, "scratch_disk", self.path, asdict(self) | {"mode": mode})
        text = systemd.from_template(host, "hostagent-scratch.service", command=systemd.command_line(command))
        unit = f"hostagent-scratch-{self._array_name.rpartition('-')[2]}.service"
        yield from step_at_boot.installing_code()
        yield File(path=f"{systemd.UNITS}/{unit}", content=text, mode=0o644)
        yield Service(name=unit, enabled=True)

    def _patterns(self) -> list[str]:
        return [pattern.removeprefix(f"{_BY_ID}/") for pattern in self.disks]

    def _links(self) -> dict[str, str]:
        """For each whole disk, the first of its up to three names."""
        links = (link for pattern in self._patterns() for link in _BY_ID.glob(pattern))
        whole = (link for link in links if not re.search(r"-part[0-9]+$", link.name) and devices.is_device(str(link)))
        return dict(sorted({os.path.realpath(link): link.name for link in sorted(whole, reverse=True)}.items()))

    def _survey(self, host: Host) -> tuple[dict[str, str], list[str]]:
        """The disks that this role has prepared, with what is on each, and the blank ones."""
        ours, blank, begun = {}, [], host.recall(f"scratch {self.path}") or []
        for disk, name in self._links().items():
            found = devices.signature(host, disk)
            if re.fullmatch(rf"{_LABEL}|(.*:)?{_LABEL}-[0-9a-f]{{8}}", found.get("LABEL", "")):
                ours[disk] = found["TYPE"]
            elif found or devices.is_busy(disk):
                host.note(f"{disk} {f'holds {devices.describe(found)}' if found else 'is in use'}, and is left alone")
            elif self.require_zeros and name not in begun and not _ends_in_zeros(disk):
                host.note(
                    f"{disk} holds data of no known kind, and is left alone. `require_zeros = false` would use it"
                )
            else:
                blank.append(disk)
        return ours, blank

    def _names(self, disks: list[str]) -> list[str]:
        return [name for disk, name in self._links().items() if disk in disks]

    def _has_lost_a_disk(self, host: Host, members: list[str], blank: list[str]) -> bool:
        """Whether one of the array's own disks is now blank. Another blank disk says nothing about the array."""
        striped = set(host.recall(f"stripe {self.path}") or ())
        return striped.issuperset(self._names(members)) and not striped.isdisjoint(self._names(blank))

    def _begin(self, host: Host, disks: list[str]) -> None:
        """So that what a killed run leaves on these is not taken for someone's data."""
        host.remember(f"scratch {self.path}", self._names(disks))

    @property
    def _array_name(self) -> str:
        return f"{_LABEL}-{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:8]}"

    def _stripe(self, host: Host, disks: list[str]) -> None:
        self._begin(host, disks)
        host.remember(f"stripe {self.path}", self._names(disks))
        create = ["mdadm", "--create", f"/dev/md/{self._array_name}", "--run", "--level=0", "--homehost=any"]
        host.run([*create, f"--name={self._array_name}", f"--raid-devices={len(disks)}", *disks])

    def _assemble(self, host: Host, members: list[str]) -> None:
        _stop_array(host, members)
        assembled = host.run(["mdadm", "--assemble", f"/dev/md/{self._array_name}", *members], check=False)
        if not assembled.ok:
            _stop_array(host, members)
            fix = f"Attach the missing disk, or give up the files: run `blkdiscard -fz` on {' and '.join(members)}."
            raise Failure(f"the scratch array is not whole:\n{assembled.tail()}", fix)

    def _clear(self, host: Host, members: list[str], blank: list[str]) -> None:
        self._begin(host, [*members, *blank])
        _stop_array(host, members)
        for disk in members:
            # The old file system's start too, or the new array would seem to have a whole one.
            start = re.search(r"Data Offset : ([0-9]+)", host.run(["mdadm", "--examine", disk]).stdout)
            with open(disk, "r+b", buffering=0) as device:
                os.pwrite(device.fileno(), bytes(_SAMPLE_BYTES), int(start[1]) * 512 if start else 0)
                os.fsync(device.fileno())
            host.run(["mdadm", "--zero-superblock", disk])

    def _format(self, host: Host, device: str, blank: list[str]) -> None:
        self._begin(host, blank)
        devices.make_file_system(host, device, self.type, _LABEL)
        host.remember(f"scratch {self.path}", None)


def _array_of(members: list[str]) -> str | None:
    for array in devices.holders(members[0]):
        if kernel.read(f"/sys/class/block/{array[5:]}/md/array_state") not in (None, "inactive", "clear", "broken"):
            return array
    return None


def _stop_array(host: Host, members: list[str]) -> None:
    """udev starts what it can of an array, and that holds the disks."""
    for array in {array for disk in members for array in devices.holders(disk)}:
        host.run(["mdadm", "--stop", array])


def _ends_in_zeros(disk: str) -> bool:
    with open(disk, "rb") as device:
        start = device.read(_SAMPLE_BYTES)
        device.seek(-len(start), os.SEEK_END)
        return not (start + device.read()).strip(b"\0")
