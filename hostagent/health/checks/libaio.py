"""The kernel's older asynchronous I/O."""

from hostagent.bench.storage import kernel

from ..finding import Finding
from . import Check


class Libaio(Check):
    """Loads the library, finds its header, and calls `io_setup`."""

    order = 2

    def findings(self) -> list[Finding]:
        kernel.try_libaio()
        return [self.ok("The library loads, the header is there, and io_setup works.")]
