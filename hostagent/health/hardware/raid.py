"""Software RAID. The kernel's log has a failure only for the boot in which it happened."""

from pathlib import Path

from hostagent.base.sysfs import read_line

from ..finding import Finding
from . import Hardware, count_in, or_fine

_BLOCK = Path("/sys/block")


class Raid(Hardware):
    """raid: An md array lacks a member. While it is being rebuilt, that only warns."""

    gives = ("raid",)

    def findings(self) -> list[Finding]:
        arrays, faults = sorted(_BLOCK.glob("md*/md")), []
        for array in arrays:
            if lacking := count_in(array / "degraded"):
                detail = f"{array.parent.name} lacks {lacking} of its disks"
                if read_line(array / "sync_action") == "recover":
                    faults.append(self.warn(f"{detail}, and is being rebuilt"))
                else:
                    faults.append(self.fail(detail, "`mdadm --detail` names them.", "replace"))
        return or_fine(faults, "raid", f"{len(arrays)} arrays are whole") if arrays else []
