"""One-line kernel files."""

import os
from pathlib import Path

CAP_IPC_LOCK, CAP_SYS_ADMIN = 14, 21
# The kernel gives its first namespace of process ids this fixed number.
_FIRST_PID_NAMESPACE = "pid:[4026531836]"


def read_line(path: str | Path) -> str:
    """The file's text, or "" where this kernel, container or user does not have it."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def boot_id() -> str:
    return read_line("/proc/sys/kernel/random/boot_id")


def machine_id() -> str:
    return read_line("/etc/machine-id")


def process_identity(pid: int) -> list[int | str]:
    """Tells a living process from one that has ended, and from a later one with the same number."""
    fields = read_line(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return [pid, boot_id(), *(fields[19:20] if fields[:1] != ["Z"] else ())]


def sees_every_process() -> bool:
    """A container sees only its own."""
    return os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE


def has_capability(number: int) -> bool:
    return bool(int(read_line("/proc/self/status").partition("CapEff:")[2].split()[0], 16) >> number & 1)


def cpu_model() -> str | None:
    return read_line("/proc/cpuinfo").partition("model name")[2].partition("\n")[0].lstrip("\t :") or None
