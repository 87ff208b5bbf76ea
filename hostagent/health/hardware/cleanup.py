"""The file systems that `cleanup` steps watch."""

from .. import cleanup
from ..finding import Code, Finding
from . import Hardware, or_fine


class Cleanup(Hardware):
    """cleanup: Never. It warns while a `cleanup` step's file system is under its `min_free`."""

    gives = ("cleanup",)

    def findings(self) -> list[Finding]:
        rules, short = cleanup.rules(), []
        for rule in rules:
            if lack := rule.shortage():
                fix = "The gate cleans it between jobs."
                short.append(Finding("cleanup", "warn", f"{rule.watched} {lack}", fix, code=Code.LOW_SPACE))
        return or_fine(short, "cleanup", "there is room") if rules else []
