"""Whether CUDA starts."""

import os

from hostagent.base.errors import Failure
from hostagent.system.distro import as_root

from ..finding import Finding
from . import Check, _nvidia


class Cuda(Check):
    """Makes a CUDA context."""

    order = 8

    def findings(self) -> list[Finding]:
        _nvidia.answering(self.facts)
        works, said = _nvidia.trial("cuda")
        if not works:
            if "(802)" in said:
                raise Failure(
                    said, "These GPUs need Fabric Manager, at the driver's version. An `nvidia` step runs it."
                )
            unloaded = not os.path.exists("/dev/nvidia-uvm")
            raise Failure(
                said, f"Run: {as_root('nvidia-modprobe -u -c 0')}" if unloaded else _nvidia.driver_fix(self.facts)
            )
        return [self.ok(said)]
