"""End what finished jobs have left behind."""

from collections.abc import Sequence

from hostagent.system import processes

from ..finding import Code, Finding
from ..workers import Workers
from . import Remedy


class Strays(Remedy):
    def cures(self, fault: Finding) -> bool:
        """Whatever one of the user's own commands looks at, a stray may be holding it."""
        return fault.code == Code.STRAYS or (fault.name in self.settings.commands and bool(Workers().strays()))

    def run(self, faults: Sequence[Finding]) -> None:
        processes.end_all(Workers().strays)
