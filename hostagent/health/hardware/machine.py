"""Processors, memory and the kernel."""

from collections.abc import Iterator
from pathlib import Path

from hostagent.base.sysfs import cpu_model, read_line
from hostagent.system import cpus

from ..finding import Finding
from . import Hardware, count_in, or_fine

_SYSTEM, _MEMINFO = Path("/sys/devices/system"), Path("/proc/meminfo")


class Machine(Hardware):
    """memory_errors: The host's memory has had an uncorrected error."""

    gives = ("memory_errors",)

    def findings(self) -> Iterator[Finding]:
        # Not `facts.cpus`, which leaves out those that this process may not use.
        self.found["cpus"] = len(cpus.parse_list(read_line(_SYSTEM / "cpu/online"))) or self.facts.cpus
        self.found["memory"] = int(read_line(_MEMINFO).partition("MemTotal:")[2].split()[0]) << 10
        self.found.update(cpu_model=cpu_model() or self.facts.arch, kernel=self.facts.kernel)
        if counts := {each.name: count_in(each / "ue_count") for each in sorted(_SYSTEM.glob("edac/mc/mc*"))}:
            fix = "`ras-mc-ctl --error-count` names the DIMM."
            faults = [
                Finding("memory_errors", "fail", f"{name} has had {count} uncorrected errors", fix, "replace")
                for name, count in counts.items()
                if count
            ]
            yield from or_fine(faults, "memory_errors", "no uncorrected error since the boot")
