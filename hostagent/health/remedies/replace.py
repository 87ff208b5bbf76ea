"""Ask for a new machine, with the user's own command."""

from collections.abc import Sequence

from hostagent.system import commands

from ..finding import Code, Finding
from ..gate.budget import may_go_down
from ..ladder import Impact
from . import SECONDS_FOR_A_COMMAND, Remedy

# The next machine would have the same configuration, and be replaced in its turn.
_OF_THE_CONFIGURATION = Code.UNEXPECTED, Code.NO_DRIVER, Code.DRIVER_UPGRADED


class Replace(Remedy):
    impact = Impact.REPLACE

    def cures(self, fault: Finding) -> bool:
        is_of_the_machine = fault.status == "fail" and fault.code not in _OF_THE_CONFIGURATION
        return is_of_the_machine and bool(self.settings.replace) and may_go_down()

    def run(self, faults: Sequence[Finding]) -> None:
        commands.run(str(self.settings.replace), timeout=SECONDS_FOR_A_COMMAND)
