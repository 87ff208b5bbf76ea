import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Mode, Role

from ._support.disks import devices, fstab, mounting
from ._support.drivers import kernel
from ._support.files.ownership import giving
from ._support.running import run_or_advise

_TAGGED = re.compile(r"(UUID|LABEL|PARTUUID|PARTLABEL)=.+", re.DOTALL)
_EXPORT = re.compile(r"(\w[\w.-]*|\[[0-9a-fA-F:.]+\]):/.*", re.DOTALL)
_BINDS = "bind", "rbind"
# What keeps a missing disk or server from stopping the boot.
_BOOT_OPTIONS = {
    "disk": ("nofail", "x-systemd.device-timeout=30s"),
    "bind": ("bind", "nofail"),
    "nfs": ("_netdev", "nofail", "x-systemd.mount-timeout=60s"),
}


@dataclass(frozen=True, kw_only=True)
class Mount(Role):
    """Keep a disk, a folder or an NFS export mounted at `path`, now and after a reboot (through /etc/fstab).

    A disk is listed by its UUID, unless a copy shares that. A source that is missing never stops the boot.
    Nothing is mounted on top of another mount, and fstab changes only after the mount has worked.
    """

    path: AbsolutePath
    """The mount point."""
    source: str | None = None
    """A device, `UUID=...`, `LABEL=...`, a folder to bind, or `server:/export`."""
    type: str | None = None
    """Default: what is on the disk, `bind` for a folder, `nfs` for an export."""
    options: str | tuple[str, ...] = ()
    """Such as `["noatime", "ro"]`."""
    format: bool = False
    """Format a disk that has no file system, partition table or other signature: as `type`, or else ext4."""
    optional: bool = False
    """Go on with a note if the disk or folder is not there."""
    state: Literal["mounted", "absent"] = "mounted"
    """`absent` unmounts it and takes it out of fstab. No file is deleted."""
    owner: str | None = None
    """Of the mounted folder: a user's name or number."""
    group: str | None = None
    """A group's name or number."""
    mode: Mode | None = None
    """Octal, in quotes."""
    timeout: float = 120
    """Seconds to wait for the mount."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if not {"source", "state"} & set(given):
            raise Failure("nothing says what to mount.", "Add `source`.")

    def __post_init__(self) -> None:
        source = self.source or ""
        if self.path == "/":
            raise Failure("`path` is /, the whole system.", "Check the variables that it is made from.")
        is_known = source.startswith("/") or _TAGGED.fullmatch(source) or _EXPORT.fullmatch(source)
        if self.state == "mounted" and not is_known:
            fix = "Write a path that starts with /, UUID=..., LABEL=... or server:/export. For memory, use `tmpfs`."
            raise Failure(f"{source!r} is not something to mount.", fix)
        if self.type is not None and not re.fullmatch(r"\w[\w.]*", self.type):
            raise Failure(f"{self.type!r} is not a file system's type.", 'Write one such as "ext4".')

    def changes(self, host: Host) -> Iterator[Change]:
        host.files.stat_folder(self.path)  # refuses a planted link
        path = os.path.realpath(self.path)
        if self.state == "absent":
            yield from _removal(host, path)
            return
        host.leave_for_first_boot("an image holds only its own disk")
        if _awaits_first_use(host, path):
            host.run(["stat", f"{path}/."], check=False, timeout=self.timeout)
        source = self.source or ""
        is_disk = (source.startswith("/dev/") or _TAGGED.fullmatch(source)) and not os.path.isdir(source)
        if _EXPORT.fullmatch(source):
            yield from self._export(host, source, path)
        elif self.type == "bind" or not is_disk:
            yield from self._folder(host, source, path)
        elif kernel.is_borrowed():
            host.note(f"this host has no disks of its own, so {source} was not mounted")
        else:
            yield from self._disk(host, source, path)

    def _export(self, host: Host, source: str, path: str) -> Iterator[Change]:
        if not host.which("mount.nfs"):
            raise Missing("the NFS client is not installed.", 'Install "nfs-common | nfs-utils" in an earlier step.')
        live = _source_at(host, path)
        entry = self._entry("nfs", source, path, self.type or "nfs")
        yield from self._keep(host, entry, source, live is not None and live.rstrip("/") == source.rstrip("/"))

    def _folder(self, host: Host, source: str, path: str) -> Iterator[Change]:
        if not (found := host.files.stat_folder(source)):
            self._lacks(host, f"the folder {source}")
            return
        here = _source_at(host, path) is not None and os.path.samestat(found, os.stat(path))
        yield from self._keep(host, self._entry("bind", os.path.realpath(source), path, "none"), source, here)

    def _disk(self, host: Host, source: str, path: str) -> Iterator[Change]:
        if not (device := _find_device(host, source)):
            self._lacks(host, f"the disk {source}")
            return
        if not devices.signature(host, device) and self.format:
            devices.check_formatter(host, kind := self.type or "ext4")
            yield Change(f"format {device} as {kind}", partial(devices.make_file_system, host, device, kind))
        found = devices.signature(host, device)
        if not found:
            raise Missing(f"{source} has no file system.", "If it is new, set `format = true`.")
        if found.get("USAGE") != "filesystem" or self.type not in (None, "auto", found["TYPE"]):
            wanted = self.type or "a file system"
            raise Failure(f"{source} holds {devices.describe(found)}, not {wanted}.", "Check `source` and `type`.")
        lasting = _lasting_name(host, source, found.get("UUID"), path)
        live = _source_at(host, path)
        here = live is not None and (
            os.stat(path).st_dev == os.stat(device).st_rdev or os.path.realpath(live) == device
        )
        yield from self._keep(host, self._entry("disk", lasting, path, found["TYPE"]), device, here)

    def _lacks(self, host: Host, what: str) -> None:
        if not self.optional:
            raise Missing(f"{what} is not there.", "Check `source`, or set `optional = true`.")
        host.note(f"{what} is not there, so nothing was mounted at {self.path}")

    def _entry(self, kind: str, source: str, path: str, file_system: str) -> fstab.Entry:
        own = mounting.split_options(self.options)
        keys = {option.partition("=")[0].replace("rbind", "bind") for option in own}
        added = [option for option in _BOOT_OPTIONS[kind] if option.partition("=")[0] not in keys]
        return fstab.Entry(source, path, file_system, (*own, *added))

    def _keep(self, host: Host, entry: fstab.Entry, source: str, is_mounted: bool) -> Iterator[Change]:
        path, listed = entry.path, fstab.find(fstab.read(host), entry.path)
        live = next((mount for mount in host.mounts() if mount.path == path), None)
        if live and live.type == "autofs":
            fix = f'`journalctl -b` says why. To change `source`, first take {path} away with `state = "absent"`.'
            raise Failure(f"{path} is mounted on first use, and that failed.", fix)
        if live and not is_mounted:
            fix = 'Unmount it in an earlier step with `state = "absent"`, or choose another `path`.'
            raise Missing(f"{live.source} ({live.type}) is mounted at {path} already.", fix)
        if live:
            yield from self._option_changes(host, entry, listed, live.options)
        else:
            mounting.prepare(host, path, source)
            if listed and listed.source != entry.source:  # or systemd unmounts ours, since the listed disk is gone
                yield fstab.unlisting(host, listed.source, lambda other: other.place == path)
            yield Change(f"mount {source} at {path}", partial(self._mount, host, entry, source))
        if listed != entry:
            yield fstab.listing(host, entry)
        if found := host.files.stat_folder(path):
            yield from giving(host, path, found, self.owner, self.group, self.mode)

    def _option_changes(
        self, host: Host, entry: fstab.Entry, listed: fstab.Entry | None, live: tuple[str, ...]
    ) -> Iterator[Change]:
        before, own = listed.options if listed else live, _for_the_kernel(entry.options)
        wrong = mounting.undoing(set(listed.options if listed else ()) - set(own), live)
        # The mount table shows only some options. Any other counts as in effect once fstab has it.
        wrong += [o for o in own if not mounting.flag_in_effect(o, live) or (o not in before and o not in live)]
        if wrong := [option for option in wrong if option not in _BINDS]:
            options = ["bind", *wrong] if entry.type == "none" else wrong
            fix = f"Check `options`. Some change only with a new mount: run `umount {entry.path}`, then this again."
            yield Change(
                f"remount {entry.path} with {','.join(wrong)}",
                partial(mounting.remount, host, entry.path, options, fix),
            )

    def _mount(self, host: Host, entry: fstab.Entry, source: str) -> None:
        fix = "Check `source` and `options`. `dmesg` may have the kernel's reason."
        mount = partial(mounting.mount, host, path=entry.path, kind=entry.type, fix=fix, timeout=self.timeout)
        options = _for_the_kernel(entry.options)
        if entry.type != "none":
            mount(source, options=options)
            return
        with host.files.pinned(source) as folder:
            mount(folder, options=[option for option in options if option in _BINDS])
        if flags := [option for option in options if option not in _BINDS]:  # a bind takes these only afterwards
            mounting.remount(host, entry.path, ["bind", *flags], fix)


def _for_the_kernel(options: tuple[str, ...]) -> list[str]:
    """With `nofail`, mount would call a missing source a success."""
    return [option for option in options if option not in ("nofail", "_netdev", "noauto") and option[:2] != "x-"]


def _source_at(host: Host, path: str) -> str | None:
    return next((mount.source for mount in host.mounts() if mount.path == path), None)


def _awaits_first_use(host: Host, path: str) -> bool:
    """What `x-systemd.automount` leaves after a boot."""
    return any(mount.path == path and mount.type == "autofs" for mount in host.mounts())


def _lasting_name(host: Host, source: str, uuid: str | None, path: str) -> str:
    """Device names move between boots."""
    if not uuid or _TAGGED.fullmatch(source):
        return source
    tag, listed = f"UUID={uuid}", fstab.find(fstab.read(host), path)
    if (listed and listed.source == tag) or len(devices.tagged(host, tag)) < 2:
        return tag
    host.note(f"{source} shares its UUID with another disk, as a copy does, so it is listed by that name")
    return source


def _find_device(host: Host, source: str) -> str | None:
    if not _TAGGED.fullmatch(source):
        return os.path.realpath(source) if devices.is_device(source) else None
    found = devices.tagged(host, source)
    if len(found) > 1:
        raise Failure(f"{source} names several disks: {', '.join(found)}.", "Name one under /dev/disk/by-id.")
    return os.path.realpath(found[0]) if found else None


def _removal(host: Host, path: str) -> Iterator[Change]:
    def unmount() -> None:
        command, fix = ["umount", "--no-canonicalize", path], f"Stop what uses it: `fuser -vm {path}` lists that."
        run_or_advise(host, command, fix)
        if _awaits_first_use(host, path):
            run_or_advise(host, command, fix)

    if _source_at(host, path) is not None:
        yield Change(f"unmount {path}", unmount)
    if fstab.find(fstab.read(host), path):
        yield fstab.unlisting(host, path, lambda entry: entry.place == path)
