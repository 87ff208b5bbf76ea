"""Which disks there are, and what NVMe drives say of themselves."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.system import commands

from ..finding import Finding
from . import Hardware, or_fine

_NVME, _BLOCK = Path("/sys/class/nvme"), Path("/sys/block")
_WORN, _TOO_HOT = 80, 0x2
# The keys of nvme-cli, and of smartctl.
_KEYS = (
    ("critical_warning", "critical_warning"),
    ("avail_spare", "available_spare"),
    ("spare_thresh", "available_spare_threshold"),
    ("percent_used", "percentage_used"),
)


class Nvme(Hardware):
    """nvme_health: A drive is dead, gives a critical warning, or is short of spare. It needs `nvme-cli` or `smartctl`.
    nvme_wear: A drive is over 100% worn. Over 80% warns.
    """

    gives = ("nvme_health", "nvme_wear")

    def findings(self) -> Iterator[Finding]:
        drives = [each for each in sorted(_NVME.glob("nvme*")) if read_line(each / "transport") in ("", "pcie")]
        fixed = (each for each in sorted(_BLOCK.glob("*")) if read_line(each / "removable") == "0")
        models = {each.name: read_line(each / "model") for each in drives}
        models = models or {each.name: model for each in fixed if (model := read_line(each / "device/model"))}
        self.found.update(nvme=len(drives), disk_model=models)
        faults = [
            Finding("nvme_health", "fail", f"{each.name} is dead", "See why in `dmesg`.", "replace")
            for each in drives
            if read_line(each / "state") == "dead"
        ]
        yield from faults
        names = [
            each.name for each in drives if read_line(each / "state") != "dead" and os.path.exists(_device(each.name))
        ]
        if names and not (commands.which("nvme") or commands.which("smartctl")):
            yield Finding("nvme_health", "warn", "the drives' own logs were not read", "Install nvme-cli.")
        elif logs := {name: log for name in names if (log := _smart_log(name))}:  # a cloud's disk may give none
            found = [fault for name, log in logs.items() for fault in _faults(name, *log)]
            for check in self.gives:
                own = [fault for fault in found if fault.name == check]
                if own or not (faults and check == "nvme_health"):
                    yield from or_fine(
                        own, check, f"{len(logs)} drives, up to {max(it[3] for it in logs.values())}% worn"
                    )


def _device(name: str) -> str:
    return f"/dev/{name}"


def _smart_log(name: str) -> list[int] | None:
    has_cli = bool(commands.which("nvme"))
    argv = ["nvme", "smart-log", "--output-format=json"] if has_cli else ["smartctl", "--json", "--attributes"]
    said = commands.run([*argv, _device(name)], check=False)
    if "Permission denied" in said.stdout + said.stderr:
        raise Failure("this user may not read the drives' logs", "Run as root.")
    try:
        log: Any = json.loads(said.stdout)
        values = [(log if has_cli else log["nvme_smart_health_information_log"])[keys[not has_cli]] for keys in _KEYS]
        return [int(value["value"] if isinstance(value, dict) else value) for value in values]
    except (ValueError, KeyError):
        return None


def _faults(name: str, warning: int, spare: int, least: int, worn: int) -> Iterator[Finding]:
    if warning == _TOO_HOT:
        yield Finding("nvme_health", "fail", f"{name} is outside its temperature range", "Check the cooling.")
    elif warning:
        yield Finding("nvme_health", "fail", f"{name} gives the critical warning {warning:#x}", "", "replace")
    elif spare < least:
        yield Finding("nvme_health", "fail", f"{name} has {spare}% spare, below its {least}%", "", "replace")
    if worn > 100:
        yield Finding("nvme_wear", "fail", f"{name} is {worn}% worn", "", "replace")
    elif worn > _WORN:
        yield Finding("nvme_wear", "warn", f"{name} is {worn}% worn", "Order its successor.")
