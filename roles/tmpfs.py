import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Change, CommandFailed, Failure, Host, Mode, Role, Size

from . import _diff, _fstab
from ._ownership import attributes, differences

_OPPOSITES = {"noexec": "exec", "nosuid": "suid", "nodev": "dev", "ro": "rw", "noatime": "relatime"}
_OWN_PARAMETERS = {"size": "size", "uid": "owner", "gid": "group", "mode": "mode"}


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
        fstab = host.files.read_text(_fstab.PATH) or ""
        listed = _fstab.find(fstab, path)
        if listed and listed.type != "tmpfs":
            raise Failure(f"/etc/fstab mounts {listed.source} ({listed.type}) at {path}.", "Remove that line first.")
        options = self._options(host, listed, found)
        mount = next((mount for mount in host.mounts() if mount.path == path and mount.type == "tmpfs"), None)
        if found and mount:
            dropped = set(listed.options if listed else ()) - set(options)
            wrong = [_OPPOSITES[flag] for flag in sorted(dropped) if flag in _OPPOSITES and flag in mount.options]
            wrong += [option for option in self._extra_options() or () if not _in_effect(option, mount.options)]
            wrong += [f"size={self.size}"] if self.size and not _has_size(host, path, self.size) else []
            if wrong:
                yield Change(f"remount {path} with {','.join(wrong)}", partial(_remount, host, path, wrong))
            if other := differences(host, found, self.owner, self.group, self.mode):
                wanted = attributes(host, self.owner, self.group, self.mode)
                yield Change(f"give {path} {other}", partial(host.files.make_folder, path, **wanted))
        else:
            if not host.may_mount:
                fix = "Give it one from outside, or grant CAP_SYS_ADMIN."
                raise Failure("this container may not mount a tmpfs.", fix)
            if hidden := sorted(os.listdir(path)) if found else []:
                names = ", ".join(hidden[:5]) + (f" and {len(hidden) - 5} more" if len(hidden) > 5 else "")
                host.note(f"the tmpfs hides what is in {path} until it is unmounted: {names}")
            yield Change(f"mount tmpfs at {path}", partial(_mount, host, path, options))
        # After the mount, so that options which the kernel refuses can never stop a boot.
        if not listed or set(listed.options) != set(options):
            updated = _fstab.with_entry(fstab, _fstab.Entry("tmpfs", path, "tmpfs", options))
            diff = _diff.unified(_fstab.PATH, os.fsencode(fstab), os.fsencode(updated))
            yield Change(f"list {path} in /etc/fstab", partial(_write_fstab, host, updated), diff)

    def _extra_options(self) -> list[str] | None:
        if self.options is None:
            return None
        written = self.options if isinstance(self.options, str) else ",".join(self.options)
        return [option for option in re.split(r"[,\s]+", written) if option not in ("", "defaults")]

    def _options(self, host: Host, listed: _fstab.Entry | None, found: os.stat_result | None) -> tuple[str, ...]:
        """What fstab should say. Whatever the step leaves out stays as fstab has it, or else as it is now."""
        if listed:
            options = {_key(option): option for option in listed.options}
        elif found:
            options = {"mode": f"mode={stat.S_IMODE(found.st_mode):04o}"}
            options |= {key: f"{key}={id}" for key, id in (("uid", found.st_uid), ("gid", found.st_gid)) if id}
            options |= _live_options(host, os.path.realpath(self.path))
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


def _live_options(host: Host, path: str) -> dict[str, str]:
    live = [
        option for mount in host.mounts() if (mount.path, mount.type) == (path, "tmpfs") for option in mount.options
    ]
    return {_key(option): option for option in live if option in _OPPOSITES or _key(option) in ("size", "nr_inodes")}


def _in_effect(option: str, live: tuple[str, ...]) -> bool:
    """Whether the mount table agrees. It shows only some options; the others count as in effect."""
    key, _, value = option.partition("=")
    shown = next((entry.partition("=")[2] for entry in live if _key(entry) == key), None)
    if option in _OPPOSITES:
        return option in live
    if option in _OPPOSITES.values():
        return not any(flag in live for flag, opposite in _OPPOSITES.items() if opposite == option)
    if key == "huge":
        return (shown or "never") == value
    if key == "nr_inodes" and shown:
        return shown == (value if value.isdecimal() else str(Size.parse(value).amount))
    return True


def _has_size(host: Host, path: str, size: Size) -> bool:
    # The mount table rounds, and omits the default; the file system itself gives bytes.
    usage = os.statvfs(path)
    return abs(usage.f_blocks * usage.f_frsize - size.of(host.facts.memory)) <= 2 * usage.f_frsize


def _mount(host: Host, path: str, options: tuple[str, ...]) -> None:
    host.files.make_folder(path)
    try:
        host.run(["mount", "-t", "tmpfs", "-o", ",".join(options) or "defaults", "tmpfs", path])
    except CommandFailed as failure:
        raise Failure(failure.cause, "Check `options`, and that this machine allows mounting.") from None


def _remount(host: Host, path: str, options: list[str]) -> None:
    try:
        host.run(["mount", "--options-source=mtab", "-o", ",".join(["remount", *options]), path])
    except CommandFailed as failure:
        usage = os.statvfs(path)
        used = (usage.f_blocks - usage.f_bfree) * usage.f_frsize >> 20
        raise Failure(
            failure.cause, f"It holds {used} MiB, and cannot shrink below that. Check `options` too."
        ) from None


def _write_fstab(host: Host, text: str) -> None:
    host.files.write(os.path.realpath(_fstab.PATH), text)
    if host.systemd_running:
        host.run(["systemctl", "daemon-reload"])
