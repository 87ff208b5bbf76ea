"""The kernel module of GPUDirect Storage."""

from hostagent.base.sysfs import read_line
from hostagent.system.distro import as_root, install_packages

from ..finding import Finding
from . import Check, Lacking, _nvidia


class NvidiaFs(Check):
    """Looks for the loaded kernel module of GPUDirect Storage."""

    order = 12

    def findings(self) -> list[Finding]:
        _nvidia.present(self.facts)
        if version := read_line("/proc/driver/nvidia-fs/version"):
            return [self.ok(f"nvidia-fs {version} is loaded. Only a benchmark's `data_path` shows that it is used.")]
        install = f"{install_packages('nvidia-fs-dkms', 'nvidia-fs-dkms')} && {as_root('modprobe nvidia-fs')}"
        raise Lacking(
            "nvidia-fs, the module for GPUDirect Storage, is not loaded.",
            f"With NVIDIA's CUDA repository enabled, run: {install}",
        )
