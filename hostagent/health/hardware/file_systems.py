"""Local file systems that are full, or no longer take writes."""

from collections.abc import Iterator

from hostagent.base.sysfs import read_line
from hostagent.system.mounts import LOCAL_TYPES, Mount, read_mounts, unescape

from ..finding import Code, Finding
from ..room import FILLING, FULL, Room
from . import Hardware, or_fine

_FSTAB = "/etc/fstab"
_FIX = "Delete what is not needed, or let a `cleanup` step do it."
_A_JOBS_OWN = "/dev/loop", "/dev/nbd", "/dev/mapper/loop"


class FileSystems(Hardware):
    """file_systems: A local file system is 95% full, or has gone read-only. It warns at 85%. A tmpfs may fill."""

    gives = ("file_systems",)

    def findings(self) -> list[Finding]:
        rows = (line.split() for line in read_line(_FSTAB).splitlines() if not line.lstrip().startswith("#"))
        writable = {unescape(row[1]) for row in rows if row[3:] and "ro" not in row[3].split(",")}
        # Not tmpfs, which a build fills and empties. Not shared ones, which would take every host out at once.
        local = [mount for mount in read_mounts() if mount.type in LOCAL_TYPES or mount.path == "/"]
        local = [each for each in local if each.path in writable or not each.source.startswith(_A_JOBS_OWN)]
        # Each device once, and by a mount that should take writes.
        meant = {each.source: each for each in reversed(local) if each.options[:1] == ("rw",) or each.path in writable}
        faults = [fault for mount in reversed(meant.values()) for fault in self._faults(mount)]
        return or_fine(faults, "file_systems", f"{len(meant)} take writes and have room")

    def _faults(self, mount: Mount) -> Iterator[Finding]:
        if {"ro", "emergency_ro", "shutdown"} & set(mount.options):
            yield self.fail(f"{mount.path} has gone read-only", "See why in `dmesg`, and run fsck.", "reboot")
            return
        try:
            room = Room.of(mount.path)
        except (PermissionError, FileNotFoundError):  # another user's, or a container's that has just ended
            return
        is_for_jobs = not f"{mount.path}/".startswith("/boot/")
        if is_for_jobs and (lack := room.lack(FULL)):
            yield Finding("file_systems", "fail", f"{mount.path} {lack}", _FIX, code=Code.FULL)
        elif lack := room.lack(FILLING if is_for_jobs else FULL):
            yield self.warn(f"{mount.path} {lack}", _FIX)
