"""Ask the kernel, for real, whether its asynchronous I/O works here."""

import ctypes
import errno
import os

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.system.distro import as_root, install_fix

from .case import Unavailable
from .core.build import has_header

_IO_URING_SETUP = 425  # the same on every architecture
IO_URING_DEEPEST = 32768
_IN_A_CONTAINER = "In a container, run it with a seccomp profile that allows that call."


def free_aio_events() -> int | None:
    most, used = read_line("/proc/sys/fs/aio-max-nr"), read_line("/proc/sys/fs/aio-nr")
    return int(most) - int(used) if most and used else None


def _load_libaio() -> ctypes.CDLL:
    for name in "libaio.so.1t64", "libaio.so.1":
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Unavailable("the libaio library is not installed.", install_fix("libaio library"))


def try_libaio() -> None:
    library, context = _load_libaio(), ctypes.c_void_p()
    if not has_header("libaio.h"):
        raise Unavailable("the header libaio.h is not installed.", install_fix("libaio header"))
    if code := -library.io_setup(128, ctypes.byref(context)):
        doubled = 2 * max(int(read_line("/proc/sys/fs/aio-max-nr") or 0), 1 << 19)
        fix = f"Run: {as_root(f'sysctl -w fs.aio-max-nr={doubled}')}" if code == errno.EAGAIN else _IN_A_CONTAINER
        raise Unavailable(f"io_setup fails: {os.strerror(code)}.", fix)
    library.io_destroy(context)


def try_io_uring() -> None:
    parameters = ctypes.create_string_buffer(120)
    ring = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(_IO_URING_SETUP), ctypes.c_long(4), parameters)
    if ring < 0:
        code = ctypes.get_errno()
        if read_line("/proc/sys/kernel/io_uring_disabled") in ("1", "2"):
            fix = f"Run: {as_root('sysctl -w kernel.io_uring_disabled=0')}"
        else:
            fix = f"It needs Linux 5.6 or newer. {_IN_A_CONTAINER}"
        raise Unavailable(f"io_uring_setup fails: {os.strerror(code)}.", fix)
    os.close(ring)
    if not has_header("liburing.h"):
        raise Unavailable("the header liburing.h is not installed.", install_fix("liburing header"))


PROBES = {"libaio": try_libaio, "io_uring": try_io_uring}


def works(engine: str) -> bool:
    try:
        PROBES[engine]()
    except Failure:
        return False
    return True
