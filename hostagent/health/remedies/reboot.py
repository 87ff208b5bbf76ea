"""Reboot the host."""

from collections.abc import Sequence

from hostagent.base.errors import Failure
from hostagent.system import commands

from .. import holds
from ..finding import Code, Finding
from ..gate import record
from ..gate.budget import may_go_down
from ..holds import HoldKind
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
        if not record.outlasts_a_boot():
            raise Failure(f"{record.FILE} cannot be written, so the reboots could not be counted.")
        with holds.placed_unless_it_fails(HoldKind.BOOT, "it reboots, to repair itself"):
            commands.run(["systemctl", "reboot"])
