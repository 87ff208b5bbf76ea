"""The packages of NVIDIA's driver, on each distribution and from each source."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host, Missing, Role

from ...packages import Packages
from ..packages.apt import Apt
from ..packages.dnf import Dnf
from . import kernel, kernel_packages

PCI = Path("/sys/bus/pci/devices")
_FIRST_TURING, _FIRST_BLACKWELL = 0x1E00, 0x2900
_LAST_BEFORE_TURING, _FIRST_FOR_BLACKWELL = 580, 570
# With no `branch`, Ubuntu's long-lived ones, newest first.
_UBUNTU_BRANCHES = 580, 570, 535
_PIN = "nvidia-driver-pinning-"
_MODULE_STATE = "/etc/dnf/modules.d/nvidia-driver.module"
_SECURE_BOOT = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
_ADD_REPOSITORY = "Add NVIDIA's CUDA repository in an earlier step"


def debians_packages(*, open_module: bool, version: str = "") -> Packages:
    """Its driver only recommends what CUDA needs."""
    module = ["nvidia-open-kernel-dkms" + version] if open_module else []
    return Packages(install=(*module, "nvidia-driver" + version), optional=("nvidia-smi", "libcuda1"))


@dataclass(frozen=True)
class Driver:
    host: Host
    manager: Apt | Dnf
    branch: int | None
    # The open kernel modules need Turing or later, and Blackwell runs no others.
    can_be_open: bool
    must_be_open: bool

    @classmethod
    def of(cls, host: Host, branch: int | None) -> "Driver":
        """The cards are read from the PCI bus, so no driver need run."""
        written = (kernel.read(PCI / gpu["pci"] / "device") for gpu in host.facts.gpus)
        cards = [int(device, 16) if device else _FIRST_TURING for device in written]
        return cls(host, Packages().manager(host), branch, min(cards) >= _FIRST_TURING, max(cards) >= _FIRST_BLACKWELL)

    @property
    def _nvidias_name(self) -> str:
        return "nvidia-open" if self.can_be_open else "cuda-drivers"

    @property
    def _version(self) -> str:
        return f"={self.branch}.*" if self.branch else ""

    def _misfit(self, branch: int) -> Failure | None:
        if self.must_be_open and branch < _FIRST_FOR_BLACKWELL:
            return Failure(f"the branch {branch} is older than this GPU.", f"Choose {_FIRST_FOR_BLACKWELL} or later.")
        if not self.can_be_open and branch > _LAST_BEFORE_TURING:
            return Failure(f"the branch {branch} has dropped this GPU.", f"Choose {_LAST_BEFORE_TURING} or earlier.")
        return None

    def installing(self, *, for_nvidia_fs: bool) -> Iterator[Change | Role]:
        if self.must_be_open and not self.can_be_open:
            raise Failure("no driver runs both a Blackwell GPU and one from before Turing.", "Take one kind out.")
        if self.branch and (misfit := self._misfit(self.branch)):
            raise misfit
        yield from kernel_packages.fetching_lists(self.host)
        is_ubuntu = "ubuntu" in self.host.facts.os.like
        # NVIDIA's repositories go on to branches that have dropped the older cards.
        held = self if self.branch or self.can_be_open else replace(self, branch=_LAST_BEFORE_TURING)
        if self.manager.tool == "dnf":
            yield from held._from_nvidias_rpms()
        elif is_ubuntu and (kernel.read(_SECURE_BOOT) or "").endswith("\1") and (signed := self._signed_by_canonical()):
            yield signed
        elif debs := held._nvidias_debs():
            yield from kernel_packages.headers(self.host)
            yield from held._pinning()
            yield Packages(install=(debs[0],))
        else:
            packages = self._ubuntus() if is_ubuntu else self._debians(for_nvidia_fs)
            yield from kernel_packages.headers(self.host)
            yield packages

    def keeping(self) -> Iterator[Change | Role]:
        """A driver that answers must stay on its branch, and be built for the next kernel too."""
        if any(Path("/var/lib/dkms").glob("nvidia*")):
            yield from kernel_packages.future_headers(self.host)
        if self.branch and self.manager.installed(self._nvidias_name):
            yield from self._module_stream(installing=False) if self.manager.tool == "dnf" else self._pinning()

    def _nvidias_debs(self) -> list[str]:
        """Before 590, each branch also has a package of its own name."""
        offered = self.manager.offered(f"{self._nvidias_name}*")
        names = [self._nvidias_name, f"{self._nvidias_name}-{self.branch}"]
        return [name + self._version for name in names if self._fits(offered.get(name, []))]

    def _fits(self, versions: Iterable[str]) -> bool:
        return any(not self._misfit(branch) and self.branch in (None, branch) for branch in _branches(versions))

    def _pinning(self) -> Iterator[Role]:
        """In a transaction of its own, since apt reads a pin only once it is installed."""
        if self.branch:
            pins = sorted(self.manager.installed(f"{_PIN}*"))
            others = [name for name in pins if _branches([name.removeprefix(_PIN)]) != [self.branch]]
            if others or not self.manager.installed(f"{_PIN}{self.branch}*"):
                yield Packages(optional=(f"{_PIN}{self.branch}",), remove=tuple(others))

    def _ubuntus(self) -> Packages:
        offered, ending = self.manager.offered("nvidia-driver-*"), "-open" * self.can_be_open
        for series in self._ubuntus_series():
            # An old branch's name lives on as a package that leads to a newer branch.
            if self._fits(offered.get(f"nvidia-driver-{series}{ending}", [])):
                return Packages(install=(f"nvidia-driver-{series}{ending}{self._version}",))
        raise self._not_offered("nvidia-driver-*")

    def _ubuntus_series(self) -> list[str]:
        branches = [self.branch] if self.branch else _UBUNTU_BRANCHES
        return [f"{branch}{kind}" for branch in branches for kind in ("-server", "")]

    def _signed_by_canonical(self) -> Packages | None:
        """Their metapackage brings a signed module with each new kernel. Without one, DKMS builds it."""
        offered, ending = self.manager.offered("linux-modules-nvidia-*"), "-open" * self.can_be_open
        for series in self._ubuntus_series():
            modules = f"linux-modules-nvidia-{series}{ending}"
            if f"{modules}-{self.host.facts.kernel}" in offered and self._fits([series]):
                flavours = (name.replace("virtual", "generic") for name in kernel_packages.flavours(self.host))
                driver = f"nvidia-headless-no-dkms-{series}{ending}", f"nvidia-utils-{series}"
                return Packages(
                    install=(f"{modules}-{self.host.facts.kernel}", *driver),
                    optional=tuple(f"{modules}-{flavour}" for flavour in flavours),
                )
        self.host.note(f"Secure Boot is on, and no signed driver{self._of_branch} is on offer: enrol DKMS's key")
        return None

    def _debians(self, for_nvidia_fs: bool) -> Packages:
        if not self._fits(self.manager.offered("nvidia-driver").get("nvidia-driver", [])):
            raise self._not_offered("nvidia-driver")
        open_module = self.must_be_open or (for_nvidia_fs and self.can_be_open)
        return debians_packages(open_module=open_module, version=self._version)

    def _from_nvidias_rpms(self) -> Iterator[Change | Role]:
        if not (self.manager.installed("dkms") or self.manager.offered("dkms")):
            raise Missing("the driver needs dkms, which no repository offers.", "Add EPEL in an earlier step.")
        yield from self._module_stream(installing=True)
        yield from kernel_packages.fetching_lists(self.host)
        if not self._fits(self.manager.offered(self._nvidias_name).get(self._nvidias_name, [])):
            raise self._not_offered(self._nvidias_name)
        yield from kernel_packages.headers(self.host)
        yield kernel_packages.extra_modules(self.host)
        yield Packages(install=(self._nvidias_name + self._version,))

    def _module_stream(self, *, installing: bool) -> Iterator[Change]:
        """On RHEL 9 and Amazon Linux 2023, the stream chooses the branch and holds it. RHEL 10 has none."""
        wanted = f"{self.branch}-{'open' if self.can_be_open else 'dkms'}" if self.branch else "open-dkms"
        enabled = re.search(r"^stream *= *(\S+)", kernel.read(_MODULE_STATE) or "", re.MULTILINE)
        if enabled and (
            enabled[1] == wanted or not self.branch or (not installing and _branches([enabled[1]]) == [self.branch])
        ):
            return
        listing = self.host.run(["dnf", "--quiet", "--cacheonly", "module", "list", "nvidia-driver"], check=False)
        streams = sorted(set(re.findall(r"^nvidia-driver +(\S+)", listing.stdout, re.MULTILINE)))

        def enable() -> None:
            dnf = Dnf(self.host, Packages())
            dnf.run("module", "reset", "nvidia-driver")
            dnf.run("module", "enable", f"nvidia-driver:{wanted}")

        if wanted in streams:
            yield Change(f"enable the module stream nvidia-driver:{wanted}", partial(self.host.retry, enable))
        elif streams and installing:
            raise Failure(f"the repository has no stream nvidia-driver:{wanted}.", f"It has: {', '.join(streams)}.")

    @property
    def _of_branch(self) -> str:
        return f" of the branch {self.branch}" if self.branch else " for this GPU"

    def _not_offered(self, own_pattern: str) -> Missing:
        offers = self.manager.offered(own_pattern) | self.manager.offered(self._nvidias_name)
        branches = _branches([version for versions in offers.values() for version in versions])
        cause = f"no driver{self._of_branch} is on offer on {self.host.facts.os.name}."
        if branches:
            return Missing(cause, f"The repositories have {', '.join(map(str, branches))}. {_ADD_REPOSITORY} for more.")
        own = {"debian": ", or Debian's contrib and non-free", "ubuntu": ", or Ubuntu's restricted"}
        return Missing(cause, f"{_ADD_REPOSITORY}{own.get(self.host.facts.os.id, '')}.")


def _branches(versions: Iterable[str]) -> list[int]:
    return sorted({int(match[1]) for version in versions if (match := re.match(r"(?:\d+:)?(\d{3})\b", version))})
