"""The folder under a share that is not mounted would be a store of one host's own, with all of the budget free."""

import os
from contextlib import suppress
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.system import stored
from hostagent.system.mounts import mount_holding, unescape

SCHEMA = 1
_FSTAB = "/etc/fstab"


def require_mounted(folder: str, memory: Path | None) -> None:
    """A mount is due where fstab has one, and where the file `memory` says that there was one."""
    real, mounted = Path(os.path.realpath(folder)), Path(mount_holding(folder).path)
    remembered = _recall(memory) if memory else None
    entries = (line.split() for line in read_line(_FSTAB).splitlines())
    due = {unescape(entry[1]): _FSTAB for entry in entries if len(entry) > 1 and not entry[0].startswith("#")}
    if remembered:
        due.setdefault(remembered, str(memory))
    for path, source in due.items():
        point = Path(os.path.realpath(path))
        if path.startswith("/") and real.is_relative_to(point) and not mounted.is_relative_to(point):
            cause = f"nothing is mounted at {point}, so {folder} is not the fleet's store."
            raise Failure(cause, f"Mount it. If the store has moved for good, take that mount out of {source}.")
    if memory and remembered != str(mounted):
        with suppress(OSError):  # a host with a full disk needs its store most
            stored.save(memory, {"schema": SCHEMA, "mount": str(mounted)}, 0o644)


def _recall(memory: Path) -> str | None:
    with suppress(stored.Damaged):
        return (stored.load(memory, SCHEMA) or {}).get("mount")
    return None
