"""What can be learnt of cuFile from outside it."""

import json
import os
import re
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.system.mounts import mount_holding

_DRIVER_NOT_INITIALIZED = 5001
_STATISTICS = "/proc/driver/nvidia-fs/stats"
# NVIDIA's cufile.json has comments, and its strings may hold slashes.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def gds_counters() -> list[str] | None:
    """nvidia-fs's own count of reads and writes. None where it keeps none, which is its default."""
    lines = read_line(_STATISTICS).splitlines()
    counting = any(line.startswith("IO stats: Enabled") for line in lines)  # not "peer IO stats", on the same line
    return [line for line in lines if line.startswith(("Reads", "Writes"))] if counting else None


def without_compatibility_mode(folder: Path) -> dict[str, str]:
    """The environment of a process in which cuFile fails rather than fall back. Its settings are kept in `folder`.

    Only the settings file forbids that in every release: cuFile 1.15 reads CUFILE_ALLOW_COMPAT_MODE, and 1.20 does not.
    """
    own = os.environ.get("CUFILE_ENV_PATH_JSON") or "/etc/cufile.json"
    try:
        settings = json.loads(_STRING_OR_COMMENT.sub(r"\1", read_line(own)) or "{}")
        settings.setdefault("properties", {}).update(allow_compat_mode=False, force_compat_mode=False)
    except (ValueError, AttributeError) as error:
        raise Failure(f"{own} cannot be read: {error}.", "Mend it.") from None
    (copy := folder / "cufile.json").write_text(json.dumps(settings))
    return {"CUFILE_ENV_PATH_JSON": str(copy), "CUFILE_ALLOW_COMPAT_MODE": "false", "CUFILE_FORCE_COMPAT_MODE": "false"}


def explain_refusal(code: int, place: str) -> tuple[str, str]:
    """The cause and the fix."""
    file_system, number = mount_holding(place).type, os.stat(place).st_dev
    refuses = f"cuFile refuses {place} (error {code})"
    if code == _DRIVER_NOT_INITIALIZED:
        return (
            f"cuFile's driver does not open (error {code}).",
            "Load nvidia-fs, or set allow_compat_mode in /etc/cufile.json.",
        )
    if not os.major(number):
        return f"{refuses}: it does not take {file_system}.", "Use a folder on ext4 or XFS, or another engine."
    if not os.path.exists(f"/run/udev/data/b{os.major(number)}:{os.minor(number)}"):
        return (
            f"{refuses}: udev has no record of the disk.",
            "Start udev; in a container, add `-v /run/udev:/run/udev:ro`.",
        )
    return f"{refuses}.", "Set CUFILE_LOGFILE_PATH to a file, run again, and read it."
