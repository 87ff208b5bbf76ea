"""Reserved CPUs, the interrupts' CPUs, and a GPU's clock. One script makes each, now and at every boot."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host
from hostagent.system import cpus
from hostagent.system.cpus import PARTITION, SHIELDED, TUNED

from . import kernel

# The driver takes the nearest clock that it has.
_MHZ_BETWEEN_CLOCKS = 15


class Setting:
    """`str` says what it does."""

    def script(self) -> str:
        raise NotImplementedError

    def is_made(self, host: Host) -> bool:
        raise NotImplementedError

    def obstacle(self, host: Host) -> str | None:
        """Why it is left alone for now."""
        return "`quiet` is running" if SHIELDED.exists() else None

    def changes(self, host: Host) -> Iterator[Change]:
        if obstacle := self.obstacle(host):
            host.note(f"{obstacle}, so this step did not {self}")
        elif not self.is_made(host):
            yield Change(str(self), partial(self._make, host))

    def _make(self, host: Host) -> None:
        host.run(self.script())


def _check_online(name: str, wanted: set[int]) -> None:
    if absent := wanted - cpus.online():
        fix = f"Choose from {cpus.as_list(cpus.online())}."
        raise Failure(f"`{name}` names CPU {min(absent)}, which this host does not have online.", fix)


@dataclass(frozen=True)
class Reservation(Setting):
    reserved: set[int]

    def __str__(self) -> str:
        return f"reserve CPUs {cpus.as_list(self.reserved)}" if self.reserved else "free the reserved CPUs"

    def script(self) -> str:
        free = f"if test -d {PARTITION}; then echo member >{PARTITION}/cpuset.cpus.partition; rmdir {PARTITION}; fi\n"
        if not self.reserved:
            return free
        return (
            f"{free}echo +cpuset >{PARTITION.parent}/cgroup.subtree_control\n"
            f"mkdir {PARTITION}; cd {PARTITION}\n"
            "echo +cpuset >cgroup.subtree_control\n"
            f"echo {cpus.as_list(self.reserved)} >cpuset.cpus\n"
            "echo root >cpuset.cpus.partition\n"
            "if grep invalid cpuset.cpus.partition; then exit 1; fi\n"
        )

    def is_made(self, host: Host) -> bool:
        return cpus.reserved() == self.reserved

    def _make(self, host: Host) -> None:
        _check_online("reserved_cpus", self.reserved)
        if self.reserved == cpus.online():
            raise Failure("`reserved_cpus` leaves no CPU for the host itself.", "Leave one core out.")
        if split := cpus.whole_cores(self.reserved) - self.reserved:
            fix = f"Give {cpus.as_list(self.reserved | split)}, or set `smt = false`."
            raise Failure(f"`reserved_cpus` shares a core with CPU {min(split)}.", fix)
        if self.reserved and "cpuset" not in (kernel.read(PARTITION.parent / "cgroup.controllers") or ""):
            raise Failure("reserving CPUs takes cgroup v2.", "Boot with systemd.unified_cgroup_hierarchy=1.")
        super()._make(host)


@dataclass(frozen=True)
class Interrupts(Setting):
    takers: set[int]

    def __str__(self) -> str:
        return f"move interrupts to CPUs {cpus.as_list(self.takers)}"

    def script(self) -> str:
        """The kernel keeps some on their CPU, such as an NVMe queue's. Only a try shows which."""
        mask = cpus.as_mask(self.takers)
        return (
            f"mkdir -p {TUNED}\n"
            f"echo {mask} >/proc/irq/default_smp_affinity\n"
            f'for irq in /proc/irq/*/smp_affinity; do echo {mask} 2>/dev/null >"$irq" || echo "$irq"; done'
            f" >{TUNED}/fixed_interrupts\n"
            f"echo {cpus.as_list(self.takers)} >{TUNED}/interrupt_cpus\n"
        )

    def is_made(self, host: Host) -> bool:
        fixed = (kernel.read(TUNED / "fixed_interrupts") or "").split()
        movable = [path for path in Path("/proc/irq").glob("*/smp_affinity") if str(path) not in fixed]
        masks = map(kernel.read, [Path("/proc/irq/default_smp_affinity"), *movable])
        is_noted = kernel.read(TUNED / "interrupt_cpus") == cpus.as_list(self.takers)
        return is_noted and all(cpus.parse_mask(mask or "") <= self.takers for mask in masks)

    def _make(self, host: Host) -> None:
        _check_online("interrupt_cpus", self.takers)
        super()._make(host)


@dataclass(frozen=True)
class GpuClock(Setting):
    mhz: int

    def __str__(self) -> str:
        return f"lock the GPUs' clocks at {self.mhz} MHz" if self.mhz else "unlock the GPUs' clocks"

    def script(self) -> str:
        """Without persistence, the driver forgets the lock when its last client leaves."""
        if not self.mhz:
            return f"if test -e {TUNED}/gpu_clock; then nvidia-smi --reset-gpu-clocks; rm {TUNED}/gpu_clock; fi\n"
        return (
            "command -v nvidia-smi >/dev/null || exit 0\n"
            "nvidia-smi --persistence-mode=1\n"
            f"nvidia-smi --lock-gpu-clocks={self.mhz},{self.mhz}\n"
            f"mkdir -p {TUNED}; echo {self.mhz} >{TUNED}/gpu_clock\n"
        )

    def obstacle(self, host: Host) -> str | None:
        return super().obstacle(host) if host.which("nvidia-smi") else "this host has no NVIDIA driver"

    def is_made(self, host: Host) -> bool:
        """The driver does not show a lock. A GPU that runs faster has lost its own; one that is slower may be hot."""
        if (kernel.read(TUNED / "gpu_clock") or "0") != str(self.mhz):
            return False
        if not self.mhz:
            return True
        clocks = host.run(["nvidia-smi", "--query-gpu=clocks.gr", "--format=csv,noheader,nounits"]).stdout.split()
        return all(int(clock) <= self.mhz + _MHZ_BETWEEN_CLOCKS for clock in clocks if clock.isdecimal())
