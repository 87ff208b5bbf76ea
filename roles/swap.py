import mmap
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Role, Size
from hostagent.system.mounts import unescape

from ._support.disks import devices, fstab
from ._support.drivers import kernel
from ._support.running import run_or_advise

_MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Swap(Role):
    """Keep a swap file or device in use, or keep swap off, now and after a reboot (through /etc/fstab).

    A file or device that holds anything else is refused. In a container it does nothing, and a note says so.
    """

    path: AbsolutePath | None = None
    """A file, or a blank device. Default: `/swapfile`, or all swap if `state` is `off`."""
    size: Size | None = None
    """Of a file: `"8G"`, or `"50%"` of memory. Needed to make one."""
    state: Literal["on", "off"] = "on"
    """`off` deletes no file."""

    def __post_init__(self) -> None:
        if self.size and (self.state == "off" or (self.path or "").startswith("/dev/")):
            raise Failure("only a swap file that is on has a `size`.", "Remove it.")

    def changes(self, host: Host) -> Iterator[Change]:
        host.leave_for_first_boot("each host has its own swap")
        if kernel.is_borrowed():
            host.note("this host has no kernel of its own, so swap was left as it is")
        elif self.state == "off":
            yield from self._turn_off(host)
        else:
            yield from self._turn_on(host, self.path or "/swapfile")

    def _turn_off(self, host: Host) -> Iterator[Change]:
        real = self.path and os.path.realpath(self.path)
        for area in _in_use():
            if real in (None, area):
                yield Change(f"stop swapping to {area}", partial(_swap_off, host, area))
        names = {self.path, real, _lasting_name(host, real)} if real else None
        listed = [e for e in fstab.entries(fstab.read(host)) if e.type == "swap" and (not names or e.source in names)]
        if listed:
            yield fstab.unlisting(host, ", ".join(entry.source for entry in listed), listed.__contains__)

    def _turn_on(self, host: Host, written: str) -> Iterator[Change]:
        if written.startswith("/dev/"):
            path = os.path.realpath(written)
            yield from _device_changes(host, path)
        else:
            _check_folder(host, os.path.dirname(written))
            path = os.path.join(os.path.realpath(os.path.dirname(written)), os.path.basename(written))
            yield from self._file_changes(host, path)
        if path not in _in_use():
            fix = "Keep it on a local ext4, XFS or btrfs file system."
            yield Change(f"swap to {path}", partial(run_or_advise, host, ["swapon", path], fix))
        listed, source = fstab.read(host), _lasting_name(host, path)
        if not fstab.find(listed, source) and not fstab.find(listed, written):
            yield fstab.listing(host, fstab.Entry(source, "none", "swap", ("nofail",)))

    def _file_changes(self, host: Host, path: str) -> Iterator[Change]:
        found = host.files.stat(path)
        if found and not _is_swap_file(host, path):
            raise Failure(f"{path} is there, and is not a swap file.", "Move it, or choose another `path`.")
        size = self.size and max(1, self.size.of(host.facts.memory) // _MIB) * _MIB
        # A host's memory differs a little from boot to boot.
        slack = size // 50 if size and self.size and self.size.percent else 0
        if size and (not found or abs(found.st_size - size) > slack):
            yield Change(f"make {path} a swap file of {size // _MIB} MiB", partial(_make_file, host, path, size))
        elif not found:
            raise Failure(f"there is no {path}, and no `size` to make it with.", 'Add one, such as `size = "8G"`.')
        elif found.st_uid or stat.S_IMODE(found.st_mode) != 0o600:
            yield Change(f"let only root read {path}", partial(host.files.set_attributes, path, uid=0, mode=0o600))


def _in_use() -> list[str]:
    return [unescape(line.split(" ")[0]) for line in (kernel.read("/proc/swaps") or "").split("\n")[1:]]


def _lasting_name(host: Host, path: str) -> str:
    uuid = devices.is_device(path) and devices.signature(host, path).get("UUID")
    return f"UUID={uuid}" if uuid else path


def _check_folder(host: Host, folder: str) -> None:
    """Whoever can replace the file can read and write the memory of every process."""
    host.files.stat_folder(folder)
    real = Path(os.path.realpath(folder))
    for place in filter(Path.exists, (real, *real.parents)):
        found = place.stat()
        if found.st_uid or (found.st_mode & 0o022 and not found.st_mode & stat.S_ISVTX):
            raise Failure(f"users other than root can write in {place}.", "Keep the swap file in a folder of root's.")


def _is_swap_file(host: Host, path: str) -> bool:
    with host.files.open(path) as file:
        return file.read(mmap.PAGESIZE).endswith(b"SWAPSPACE2")


def _device_changes(host: Host, device: str) -> Iterator[Change]:
    if not devices.is_device(device):
        raise Missing(f"there is no disk {device}.", "Check `path`.")
    found = devices.signature(host, device)
    if found and found.get("TYPE") != "swap":
        raise Failure(f"{device} holds {devices.describe(found)}, so it cannot become swap.", "Check `path`.")
    if not found:
        yield Change(f"make {device} swap", partial(host.run, ["mkswap", device]))


def _make_file(host: Host, path: str, size: int) -> None:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".hostagent-{name[:200]}~")
    host.files.make_folder(folder)
    host.files.remove(draft)
    space = os.statvfs(folder)
    if (free := space.f_bavail * space.f_frsize) < size + 64 * _MIB:
        raise Failure(f"{folder} has only {free // _MIB} MiB free.", "Lower `size`, or choose another `path`.")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if host.which("chattr"):
                host.run(["chattr", "+C", draft], check=False)  # btrfs swaps to no file that is copied on write
            os.posix_fallocate(file.fileno(), 0, size)
        host.run(["mkswap", draft])
        if path in _in_use():
            _swap_off(host, path)
        os.rename(draft, path)
    finally:
        host.files.remove(draft)


def _swap_off(host: Host, path: str) -> None:
    run_or_advise(host, ["swapoff", path], "What is swapped out must fit in memory: stop some programs.", timeout=3600)
