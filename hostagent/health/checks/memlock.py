"""Locked memory, for io_uring's registered buffers."""

import ctypes
import mmap
import resource

from hostagent.base.values import readable_bytes
from hostagent.system.distro import as_root

from ..finding import Finding
from . import Check

_LOCKED_BYTES = 16 << 20  # twice the usual limit


class Memlock(Check):
    """Locks 16 MiB of memory. It is only ever a warning."""

    order = 4

    def findings(self) -> list[Finding]:
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        shown = "unlimited" if limit == resource.RLIM_INFINITY else readable_bytes(limit)
        with mmap.mmap(-1, _LOCKED_BYTES) as memory:
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            refused = ctypes.CDLL(None).mlock(ctypes.c_void_p(address), ctypes.c_size_t(_LOCKED_BYTES))
        if refused:
            write = f"echo '* - memlock unlimited' | {as_root('tee /etc/security/limits.d/memlock.conf')}"
            return [
                self.warn(
                    f"The limit is {shown}, so io_uring runs without registered buffers.",
                    f"Run, then log in again: {write}",
                )
            ]
        return [self.ok(f"Locked {readable_bytes(_LOCKED_BYTES)}; the limit is {shown}.")]
