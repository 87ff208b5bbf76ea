import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Require, Role, Watched

from ._support.accounts.tools import find_account
from ._support.drivers import kernel, kernel_packages
from ._support.drivers.nvidia_driver import PCI, Driver
from .check import Check
from .file import File
from .kernel_module import KernelModule
from .packages import Packages
from .reboot import Reboot
from .service import Service

_NVIDIA, _MELLANOX, _OTHER_BRIDGE = "0x10de", "0x15b3", "0x0680"


@dataclass(frozen=True, kw_only=True)
class Nvidia(Role):
    """Keep NVIDIA's driver installed and running, and have `doctor` confirm it.

    A driver that already answers, as on a cloud's GPU image, is kept. Otherwise it comes from NVIDIA's repository, if
    an earlier step has added that, or else from Ubuntu's or Debian's own. It is built again for each new kernel.
    A host with no NVIDIA GPU fails, so in a mixed fleet add `when = "facts.gpus"`. In a container it only confirms.
    """

    branch: int | None = None
    """The driver's major version, such as 580. Upgrades then stay on it. Default: any."""
    packages: tuple[str, ...] = ()
    """The driver's packages, in place of those chosen for the distribution and the card."""
    persistence: bool = True
    """Run nvidia-persistenced, so that each job does not start the GPU anew."""
    nvidia_fs: bool = False
    """Also the module for GPUDirect Storage, from NVIDIA's repository."""
    fabric_manager: bool | None = None
    """Run Fabric Manager, at the driver's version. Default: if the host has NVSwitches, where CUDA fails without."""
    reboot: bool = False
    """Act as a `reboot` step after the driver is installed. Without it, a driver that needs a reboot fails the step."""

    def changes(self, host: Host) -> Iterator[Change | Require | Role | Watched]:
        if not host.facts.gpus:
            host.leave_for_first_boot("this machine has no GPU to choose a driver by")
            raise Failure("this host has no NVIDIA GPU.", 'Add `when = "facts.gpus"` to the step.')
        if not kernel.is_borrowed():
            yield from self._driver(host)
            if host.rebooting:
                return
            if self.fabric_manager or (self.fabric_manager is None and (_has_nvswitch() or _has_managed_switch())):
                yield from _fabric_manager(host)
            if self.persistence:
                yield from _persistence(host)
            if self.nvidia_fs:
                if not host.run(["modinfo", "nvidia_fs"], check=False).ok:
                    yield from kernel_packages.headers(host)
                    yield Packages(install=("nvidia-fs-dkms | nvidia-fs",))
                yield KernelModule(name="nvidia_fs")
        yield Check(require=("nvidia_driver", "cuda", *(["nvidia_fs"] if self.nvidia_fs else [])))
        if self.branch:
            yield Require(f"the driver's branch is {self.branch}", partial(self._has_branch, host))

    def _has_branch(self, host: Host) -> bool:
        if not self._answers(host):
            fix = "Change `branch` or `packages`. In a container, change the driver of the machine that runs it."
            raise Failure(f"the driver is {host.facts.gpus[0]['driver']}, not of the branch {self.branch}.", fix)
        return True

    def _answers(self, host: Host) -> bool:
        version = host.facts.gpus[0]["driver"]
        return version is not None and (self.branch is None or version.startswith(f"{self.branch}."))

    def _driver(self, host: Host) -> Iterator[Change | Role]:
        if self.packages:
            yield from kernel_packages.headers(host)
            yield Packages(install=self.packages)
        elif self._answers(host):
            yield from Driver.of(host, self.branch).keeping()
        else:
            yield from Driver.of(host, self.branch).installing(for_nvidia_fs=self.nvidia_fs)
        if not self._answers(host):
            yield KernelModule(name="nouveau", state="blocked")
            if not kernel.awaits_reboot(host, "nvidia"):
                yield Change("load the NVIDIA driver", partial(self._load, host))
        waiting = not self._answers(host) and kernel.awaits_reboot(host, "nvidia")
        if waiting:
            host.leave_for_first_boot("the driver starts only after a boot")
        if waiting and not self.reboot:
            raise Failure("the new driver starts only after a reboot.", "Set `reboot = true`, or reboot and run again.")
        if self.reboot:
            yield Reboot()

    def _load(self, host: Host) -> None:
        if in_the_way := next((name for name in ("nouveau", "nvidia") if os.path.exists(f"/sys/module/{name}")), None):
            kernel.ask_for_reboot(host, "nvidia", f"the {in_the_way} module that is loaded holds the GPU")
            return
        loaded = host.run(["modprobe", "nvidia"], check=False)
        if "rejected" in loaded.stderr:
            raise Failure("Secure Boot refuses the driver's module.", "Enrol DKMS's key with mokutil, or turn it off.")
        if not loaded.ok:
            fix = f"`dkms status` shows whether it was built for {host.facts.kernel}, and `dmesg` why it did not start."
            raise Failure(f"the driver's module does not load:\n{loaded.tail()}", fix)
        host.run(["modprobe", "nvidia-uvm"], check=False)  # the `cuda` check says if this failed


def _has_nvswitch() -> bool:
    """As HGX A100 and H100 boards have. A virtual machine that was given only GPUs has none."""
    return any(kind.startswith(_OTHER_BRIDGE) for kind in _of_devices(_NVIDIA, "class"))


def _has_managed_switch() -> bool:
    """From B200 on, the switches are off the PCI bus, behind a ConnectX bridge that says so in its product data."""
    return any("SW_MNG" in data for data in _of_devices(_MELLANOX, "vpd"))


def _of_devices(vendor: str, file: str) -> Iterator[str]:
    return (kernel.read(device / file) or "" for device in PCI.glob("*") if kernel.read(device / "vendor") == vendor)


def _fabric_manager(host: Host) -> Iterator[Role]:
    """It refuses to start unless its version is exactly the driver's."""
    if not (version := host.facts.gpus[0]["driver"]):
        raise Missing(
            "Fabric Manager's version is known once the driver runs.", "`hostagent doctor` says why it does not."
        )
    if _has_managed_switch():
        yield kernel_packages.extra_modules(host)
        yield Packages(install=("nvlsm", "infiniband-diags"))
        yield KernelModule(name="ib_umad")
    program = host.which("nv-fabricmanager")
    if not (program and version in host.run([program, "--version"], check=False).stdout.split()):
        names = "nvidia-fabricmanager", f"nvidia-fabricmanager-{version.partition('.')[0]}", "nvidia-fabric-manager"
        yield Packages(install=(" | ".join(f"{name}={version}-*" for name in names),))
    yield Service(name="nvidia-fabricmanager.service", enabled=True, state="running")


def _persistence(host: Host) -> Iterator[Role | Watched]:
    if not host.which("nvidia-persistenced"):
        yield Packages(install=("nvidia-persistenced",))
    if not (daemon := host.which("nvidia-persistenced")):
        raise Missing("nvidia-persistenced is not installed.", "Install it, or set `persistence = false`.")
    user = next((f" --user {name}" for name in ("nvidia-persistenced", "nvpd") if find_account(name)), "")
    # Ubuntu's unit cannot be enabled, and starts the daemon with persistence off.
    text = (
        "# Written by hostagent's `nvidia` role.\n"
        "[Unit]\nStopWhenUnneeded=no\n\n"
        f"[Service]\nExecStart=\nExecStart={daemon}{user} --persistence-mode\n\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    yield Watched(File(path="/etc/systemd/system/nvidia-persistenced.service.d/hostagent.conf", content=text))
    yield Service(name="nvidia-persistenced.service", enabled=True, state="running")
