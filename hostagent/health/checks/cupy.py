"""CuPy, which gives the benchmark its device memory."""

from hostagent.base.errors import Failure
from hostagent.system import gpus

from ..finding import Finding
from . import Check, _nvidia


class Cupy(Check):
    """Moves bytes to the GPU through CuPy, and compares them. It uses the benchmark's Python."""

    order = 9

    def findings(self) -> list[Finding]:
        package = gpus.python_packages(_nvidia.answering(self.facts))[0]
        works, said = _nvidia.trial("cupy")
        if not works:
            raise Failure(said, _nvidia.pip_fix(package))
        return [self.ok(said)]
