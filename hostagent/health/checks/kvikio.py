"""The `kvikio` engine's library."""

from hostagent.base.errors import Failure
from hostagent.system import gpus

from ..finding import Finding
from . import Check, _nvidia


class Kvikio(Check):
    """Moves bytes to the GPU through KvikIO, and compares them. It uses the benchmark's Python."""

    order = 10

    def findings(self) -> list[Finding]:
        package = gpus.python_packages(_nvidia.answering(self.facts))[1]
        works, said = _nvidia.trial_with_file("kvikio", self.folder)
        if not works:
            raise Failure(said, _nvidia.pip_fix(package))
        return [self.ok(said)]
