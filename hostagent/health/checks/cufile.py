"""The `cufile` engine's library."""

from hostagent.bench.storage.gds import explain_refusal
from hostagent.system import gpus

from ..finding import Finding
from . import Check, Lacking, _nvidia


class Cufile(Check):
    """Moves bytes to the GPU through cuFile, and compares them. It uses the benchmark's Python."""

    order = 11

    def findings(self) -> list[Finding]:
        package = gpus.python_packages(_nvidia.answering(self.facts))[2]
        works, said = _nvidia.trial_with_file("cufile", self.folder)
        if said.isdecimal():
            raise Lacking(*explain_refusal(int(said), self.folder))
        if not works:
            raise Lacking(said, _nvidia.pip_fix(package))
        return [self.ok(said)]
