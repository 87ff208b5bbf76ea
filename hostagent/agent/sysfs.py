"""One-line kernel files."""

from pathlib import Path


def read_line(path: str | Path) -> str:
    """The file's text, or "" where this kernel, container or user does not have it."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def boot_id() -> str:
    return read_line("/proc/sys/kernel/random/boot_id")
