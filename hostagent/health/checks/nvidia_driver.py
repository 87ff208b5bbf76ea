"""The GPU's driver."""

from hostagent.base.errors import Failure
from hostagent.system import gpus

from ..finding import Finding
from . import Check, _nvidia


class NvidiaDriver(Check):
    """Asks the driver for its GPUs."""

    order = 7

    def findings(self) -> list[Finding]:
        found = _nvidia.answering(self.facts)
        try:
            gpus.cuda_major(found)
        except Failure as failure:
            raise Failure(failure.cause, _nvidia.driver_fix(self.facts)) from None
        return [self.ok(f"Driver {found[0]['driver']} runs {len(found)} x {found[0]['name']}.")]
