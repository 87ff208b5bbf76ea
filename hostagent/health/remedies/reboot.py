"""Reboot the host."""

from collections.abc import Sequence

from hostagent.system import commands

from ..finding import Code, Finding
from ..gate.budget import may_go_down
from ..ladder import Impact
from . import Remedy

_INCURABLE = Code.FULL, Code.UNEXPECTED, "gpu_slowdown", "pcie_replays", "nvme_health"


class Reboot(Remedy):
    impact = Impact.REBOOT

    def cures(self, fault: Finding) -> bool:
        """Where a part must be replaced, a reboot would only wipe the evidence."""
        is_worn_out = fault.action == "replace" and fault.code not in (Code.PART_LOST, Code.SLOW)
        return fault.status == "fail" and fault.code not in _INCURABLE and not is_worn_out and may_go_down()

    def run(self, faults: Sequence[Finding]) -> None:
        commands.run(["systemctl", "reboot"])
