"""Free what the `cleanup` steps name."""

from collections.abc import Sequence

from hostagent.base.errors import Failure, explain

from .. import cleanup
from ..finding import Code, Finding
from ..ladder import Impact
from . import SECONDS_FOR_A_COMMAND, Remedy


class Clean(Remedy):
    codes = Code.LOW_SPACE, Code.FULL
    impact = Impact.FILES

    def cures(self, fault: Finding) -> bool:
        return super().cures(fault) and bool(cleanup.rules())

    def run(self, faults: Sequence[Finding]) -> None:
        errors = []
        for rule in cleanup.rules():
            try:
                if rule.shortage():
                    rule.clean(SECONDS_FOR_A_COMMAND)
            except (Failure, OSError) as error:
                errors.append(explain(error))
        if errors:
            raise Failure(" ".join(errors))
