import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import Change, Failure, Host, Missing, Require, Role, Watched

from . import _dnf, _kernel
from ._accounts import find_account
from .check import Check
from .file import File
from .kernel_module import KernelModule
from .packages import Packages
from .reboot import Reboot
from .service import Service

# The open kernel modules need Turing or later, and Blackwell runs no others.
_FIRST_TURING_DEVICE = 0x1E00
# Ubuntu names every branch, newest first here. The first is also the last that runs cards from before Turing.
_UBUNTU_BRANCHES = 580, 570, 535


@dataclass(frozen=True, kw_only=True)
class Nvidia(Role):
    """Keep NVIDIA's driver installed and running, and have `doctor` confirm it.

    A driver that already answers, as on a cloud's GPU image, is kept. Otherwise it comes from the host's
    repositories: Ubuntu's own, Debian's non-free, or NVIDIA's, which an earlier step must add. A host with no
    NVIDIA GPU fails, so in a mixed fleet add `when = "facts.gpus"`. In a container it only confirms.
    """

    branch: int | None = None
    """The driver's major version, such as 580. Default: any."""
    packages: tuple[str, ...] = ()
    """The driver's packages, in place of those chosen for the distribution and the card."""
    persistence: bool = True
    """Run nvidia-persistenced, so that each job does not start the GPU anew."""
    nvidia_fs: bool = False
    """Also the module for GPUDirect Storage, from NVIDIA's repository."""
    reboot: bool = False
    """Act as a `reboot` step after the driver is installed. Without it, a driver that needs a reboot fails the step."""

    def changes(self, host: Host) -> Iterator[Change | Require | Role | Watched]:
        if not host.facts.gpus:
            raise Failure("this host has no NVIDIA GPU.", 'Add `when = "facts.gpus"` to the step.')
        if not _kernel.is_borrowed(host):
            yield from self._driver(host)
            if host._rebooting:
                return
            if self.persistence:
                yield from _persistence(host)
            if self.nvidia_fs:
                if not host.run(["modinfo", "nvidia_fs"], check=False).ok:
                    yield Packages(install=(_headers(host), "nvidia-fs-dkms | nvidia-fs"))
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
        if self.packages or not self._answers(host):
            # The headers first, or DKMS builds nothing and says little.
            yield Packages(install=(_headers(host),))
            yield self._driver_packages(host)
        if not self._answers(host):
            yield KernelModule(name="nouveau", state="blocked")
            if not _kernel.awaits_reboot(host, "nvidia"):
                yield Change("load the NVIDIA driver", partial(self._load, host))
        waiting = not self._answers(host) and _kernel.awaits_reboot(host, "nvidia")
        if waiting and not self.reboot:
            raise Failure("the new driver starts only after a reboot.", "Set `reboot = true`, or reboot and run again.")
        if self.reboot:
            yield Reboot()

    def _driver_packages(self, host: Host) -> Packages:
        return Packages(install=self.packages or (self._driver_choices(host),), optional=self._tools(host))

    def _driver_choices(self, host: Host) -> str:
        devices = (_kernel.read(f"/sys/bus/pci/devices/{gpu['pci']}/device") for gpu in host.facts.gpus)
        modern = all(int(device or "0xffff", 16) >= _FIRST_TURING_DEVICE for device in devices)
        branch = self.branch or (None if modern else _UBUNTU_BRANCHES[0])
        version, suffix = f"={branch}.*" if branch else "", "-open" if modern else ""
        of_nvidia = "nvidia-open" if modern else "cuda-drivers"
        if _dnf.manages(host):
            return of_nvidia + version
        choices = [f"{of_nvidia}-{branch}"] if branch else []
        choices.append(of_nvidia + version)
        if "ubuntu" in host.facts.os.like:
            branches = [self.branch] if self.branch else _UBUNTU_BRANCHES
            choices += [f"nvidia-driver-{number}{kind}{suffix}" for number in branches for kind in ("-server", "")]
        else:
            choices.append("nvidia-driver" + (version if self.branch else ""))
        return " | ".join(choices)

    def _tools(self, host: Host) -> tuple[str, ...]:
        """Debian's own driver only recommends what CUDA needs. NVIDIA's packages bring theirs."""
        if self.packages or host.facts.os.id != "debian":
            return ()
        return "nvidia-driver-cuda | nvidia-smi", "libcuda1"

    def _load(self, host: Host) -> None:
        if in_the_way := next((name for name in ("nouveau", "nvidia") if os.path.exists(f"/sys/module/{name}")), None):
            _kernel.ask_for_reboot(host, "nvidia", f"the {in_the_way} module that is loaded holds the GPU")
            return
        loaded = host.run(["modprobe", "nvidia"], check=False)
        if "rejected" in loaded.stderr:
            raise Failure("Secure Boot refuses the driver's module.", "Enrol DKMS's key with mokutil, or turn it off.")
        if not loaded.ok:
            fix = f"`dkms status` shows whether it was built for {host.facts.kernel}, and `dmesg` why it did not start."
            raise Failure(f"the driver's module does not load:\n{loaded.tail()}", fix)
        host.run(["modprobe", "nvidia-uvm"], check=False)  # the `cuda` check says if this failed


def _headers(host: Host) -> str:
    release = host.facts.kernel
    if not _dnf.manages(host):
        return f"linux-headers-{release}"
    version, series = release.rpartition(".")[0], ".".join(release.split(".")[:2])
    return f"kernel-devel={version} | kernel{series}-devel={version}"  # Amazon Linux names its later kernels


def _persistence(host: Host) -> Iterator[Role | Watched]:
    if not host.which("nvidia-persistenced"):
        yield Packages(install=("nvidia-persistenced",))
    if not (daemon := host.which("nvidia-persistenced")):
        raise Missing("nvidia-persistenced is not installed.", "Install it, or set `persistence = false`.")
    # Ubuntu's unit cannot be enabled, and starts the daemon with persistence off.
    text = (
        "# Written by hostagent's `nvidia` role.\n"
        "[Unit]\nStopWhenUnneeded=no\n\n"
        f"[Service]\nExecStart=\nExecStart={daemon}{_daemon_user()} --persistence-mode\n\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    yield Watched(File(path="/etc/systemd/system/nvidia-persistenced.service.d/hostagent.conf", content=text))
    yield Service(name="nvidia-persistenced.service", enabled=True, state="running")


def _daemon_user() -> str:
    return next((f" --user {name}" for name in ("nvidia-persistenced", "nvpd") if find_account(name)), "")
