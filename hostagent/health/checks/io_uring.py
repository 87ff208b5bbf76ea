"""The kernel's newer asynchronous I/O."""

from hostagent.bench.storage import kernel

from ..finding import Finding
from . import Check


class IoUring(Check):
    """Calls `io_uring_setup`, and finds liburing's header."""

    order = 3

    def findings(self) -> list[Finding]:
        kernel.try_io_uring()
        return [self.ok("io_uring_setup works, and the header is there.")]
