"""Reset the GPUs. All at once, since hosts with NVSwitches allow nothing else."""

from collections.abc import Sequence

from hostagent.system import commands, units

from ..finding import Code, Finding
from ..ladder import Impact
from . import Remedy

# Each keeps the GPUs open, and so would make the reset fail.
_DAEMONS = "dcgm-exporter", "nvidia-dcgm", "dcgm", "nvidia-fabricmanager", "nvidia-persistenced"


class ResetGpu(Remedy):
    impact = Impact.GPU

    def cures(self, fault: Finding) -> bool:
        return fault.action == "reset" and fault.code != Code.UNEXPECTED

    def run(self, faults: Sequence[Finding]) -> None:
        running = [name for name in _DAEMONS if not units.is_down(units.show(f"{name}.service", "ActiveState"))]
        try:
            for name in running:
                commands.run(["systemctl", "stop", "--", f"{name}.service"])
            commands.run(["nvidia-smi", "--gpu-reset"], timeout=600)
        finally:
            for name in reversed(running):
                commands.run(["systemctl", "start", "--", f"{name}.service"], check=False)
