"""The kernel's controls, under /proc and /sys."""

import os
from pathlib import Path


def write(path: str | Path, value: str) -> None:
    """In one write, as the kernel wants it. An error names the file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
