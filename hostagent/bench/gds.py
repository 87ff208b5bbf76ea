"""What can be learnt of cuFile from outside it."""

import os

from ..agent.mounts import mount_holding
from ..agent.sysfs import read_line

_DRIVER_NOT_INITIALIZED = 5001


def gds_counters() -> list[str] | None:
    """nvidia-fs's own count of reads and writes. None where it keeps none."""
    statistics = read_line("/proc/driver/nvidia-fs/stats")
    lines = [line for line in statistics.splitlines() if line.startswith(("Reads", "Writes"))]
    return lines if "IO stats: Enabled" in statistics else None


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
