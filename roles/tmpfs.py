import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Change, Failure, Host, Mode, Role, Size

from ._support.disks import fstab, mounting
from ._support.files.ownership import giving

_OWN_PARAMETERS = {"size": "size", "uid": "owner", "gid": "group", "mode": "mode"}
_KEPT_FROM_LIVE = *mounting.OPPOSITES, "size", "nr_inodes"


@dataclass(frozen=True, kw_only=True)
class Tmpfs(Role):
    """Keep a tmpfs mounted at `path`, now and after a reboot (through /etc/fstab).

    A new size or option is applied by remounting, which keeps the files. A tmpfs over an existing folder takes that
    folder's owner and mode unless they are given; on a new folder it is open to all, like /tmp.
    """

    path: AbsolutePath
    """The mount point."""
    size: Size | None = None
    """Such as `"80%"` of memory, or `"4G"`. The kernel's default is 50%."""
    owner: str | None = None
    """A user's name or number."""
    group: str | None = None
    """A group's name or number."""
    mode: Mode | None = None
    """Octal, in quotes: `"1777"`."""
    options: str | tuple[str, ...] | None = None
    """Other mount options, such as `["noexec", "nosuid"]`."""

    def __post_init__(self) -> None:
        for option in self._extra_options() or ():
            if parameter := _OWN_PARAMETERS.get(_key(option)):
                raise Failure(f"`options` holds `{option}`.", f"Use the `{parameter}` parameter instead.")

    def changes(self, host: Host) -> Iterator[Change]:
        found = host.files.stat_folder(self.path)
        path = os.path.realpath(self.path)
        listed = fstab.find(fstab.read(host), path)
        if listed and listed.type != "tmpfs":
            raise Failure(f"/etc/fstab mounts {listed.source} ({listed.type}) at {path}.", "Remove that line first.")
        mount = next((mount for mount in host.mounts() if mount.path == path and mount.type == "tmpfs"), None)
        options = self._options(host, listed, found, mount.options if mount else ())
        if found and mount:
            dropped = set(listed.options if listed else ()) - set(options)
            wrong = mounting.undoing(dropped, mount.options)
            wrong += [option for option in self._extra_options() or () if not _in_effect(option, mount.options)]
            # An image holds only the line of fstab, and knows no size of memory.
            if self.size and not host.baking and not _has_size(host, path, self.size):
                wrong.append(f"size={self.size}")
            if wrong:
                yield Change(f"remount {path} with {','.join(wrong)}", partial(_remount, host, path, wrong))
            yield from giving(host, path, found, self.owner, self.group, self.mode)
        else:
            mounting.prepare(host, path, "a tmpfs")
            fix = "Check `options`, and that this machine allows mounting."
            yield Change(f"mount tmpfs at {path}", partial(mounting.mount, host, "tmpfs", path, "tmpfs", options, fix))
        # After the mount, so that options which the kernel refuses can never stop a boot.
        if not listed or set(listed.options) != set(options):
            yield fstab.listing(host, fstab.Entry("tmpfs", path, "tmpfs", options))

    def _extra_options(self) -> list[str] | None:
        return None if self.options is None else mounting.split_options(self.options)

    def _options(
        self, host: Host, listed: fstab.Entry | None, found: os.stat_result | None, live: tuple[str, ...]
    ) -> tuple[str, ...]:
        """What fstab should say. Whatever the step leaves out stays as fstab has it, or else as it is now."""
        if listed:
            options = {_key(option): option for option in listed.options}
        elif found:
            options = {"mode": f"mode={stat.S_IMODE(found.st_mode):04o}"}
            options |= {key: f"{key}={id}" for key, id in (("uid", found.st_uid), ("gid", found.st_gid)) if id}
            options |= {_key(option): option for option in live if _key(option) in _KEPT_FROM_LIVE}
        else:
            options = {}
        if (extra := self._extra_options()) is not None:
            options = {key: option for key, option in options.items() if key in _OWN_PARAMETERS}
            options |= {_key(option): option for option in extra}
        mode = None if self.mode is None else f"{self.mode:04o}"
        given = {"size": self.size, "uid": host.uid(self.owner), "gid": host.gid(self.group), "mode": mode}
        return tuple((options | {key: f"{key}={value}" for key, value in given.items() if value is not None}).values())


def _key(option: str) -> str:
    return option.partition("=")[0]


def _in_effect(option: str, live: tuple[str, ...]) -> bool:
    """Whether the mount table agrees. It shows only some options; the others count as in effect."""
    key, _, value = option.partition("=")
    shown = next((entry.partition("=")[2] for entry in live if _key(entry) == key), None)
    if key == "huge":
        return (shown or "never") == value
    if key == "nr_inodes" and shown:
        return shown == (value if value.isdecimal() else str(Size.parse(value).amount))
    return mounting.flag_in_effect(option, live)


def _has_size(host: Host, path: str, size: Size) -> bool:
    # The mount table rounds, and omits the default; the file system itself gives bytes.
    usage = os.statvfs(path)
    return abs(usage.f_blocks * usage.f_frsize - size.of(host.facts.memory)) <= 2 * usage.f_frsize


def _remount(host: Host, path: str, options: list[str]) -> None:
    usage = os.statvfs(path)
    used = (usage.f_blocks - usage.f_bfree) * usage.f_frsize >> 20
    mounting.remount(host, path, options, f"It holds {used} MiB, and cannot shrink below that. Check `options` too.")
