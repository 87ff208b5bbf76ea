"""The packages that `nvidia` chooses, from Debian's real non-free. With no card, the module is built but not loaded."""

import pytest

from hostagent.testing import step
from kit import cli

pytestmark = pytest.mark.slow

# A container runs another machine's kernel, so this builds for Debian's, and leaves out the rest of the role.
INSTALL_ONLY = """
from dataclasses import dataclass
from hostagent import Role
from hostagent.roles._support.drivers.nvidia_driver import debians_packages
from hostagent.roles.packages import Packages

@dataclass(frozen=True, kw_only=True)
class InstallOnly(Role):
    def changes(self, host):
        yield Packages(install=("linux-headers-amd64",))
        yield debians_packages(open_module=False)
        yield Packages(install=("nvidia-persistenced",))
"""


def test_debians_driver_brings_all_that_cuda_needs(any_host):
    any_host.sh("sed -i 's/ main$/ main contrib non-free non-free-firmware/' /etc/apt/sources.list")
    config = any_host.config(step("install_only"), {"roles/install_only.py": INSTALL_ONLY})
    cli.finish(cli.start("provision", *any_host.flags(), "--config", config), code=0, timeout=3600)  # DKMS compiles
    any_host.sh("""
        modinfo -F version /lib/modules/*/updates/dkms/nvidia-current.ko* /lib/modules/*/updates/dkms/nvidia-current-uvm.ko*
        modprobe -c | grep '^install nvidia '; test -e /lib/firmware/nvidia/*/gsp_ga10x.bin
        python3 -c 'import ctypes; ctypes.CDLL("libcuda.so.1").cuInit'
        nvidia-smi --help | grep 'System Management'; nvidia-persistenced --help | grep -e --persistence-mode
        id nvpd; systemctl cat nvidia-persistenced
    """)
    assert any_host.provision(config).changes == []
