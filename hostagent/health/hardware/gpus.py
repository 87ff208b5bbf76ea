"""GPUs, through NVML. Nothing here makes a CUDA context, so no job is disturbed."""

import contextlib
import ctypes
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.system import gpus, processes, units

from ..finding import Action, Code, Finding
from . import Hardware

_SWITCHES = Path("/proc/driver/nvidia-nvswitch/devices")
# Not 0x4, the power cap, nor 0x20, the driver's own care for heat. Any real load reaches those.
_SLOWDOWNS = {0x8: "its hardware", 0x40: "heat", 0x80: "the power brake"}
_IDLE = 0x1
# A slowdown fails if it lasts this many seconds, or if this many checks see one within the window.
_LASTING, _RECURRING, _WINDOW = 2, 6, 600
# NVML's errors for a GPU that cannot work: too little power, a time-out, interrupts, its InfoROM, and "unknown".
_BROKEN = 8, 10, 11, 14, 999
_REPLAYS_A_MINUTE = {5: 31, 6: 62}
_RECOVERY: dict[int, Action] = {1: "reset", 2: "reboot", 3: "reset", 4: "reset", 6: "reset", 7: "reboot"}
_RESET = "When its jobs have ended, run `nvidia-smi --gpu-reset`."
_FORBIDDEN = "Run as root, and outside any job."
_SEE_DOCTOR = "`hostagent doctor` gives the fix."
_COOLING = "Check its cooling and power."
_WIDEST = 16
# For each key of `found`, a value for each GPU.
Parts = dict[str, dict[str, Any]]
_FABRIC_FIX = "Start nvidia-fabricmanager, at exactly the driver's version."


class Gpus(Hardware):
    """gpu_driver: A GPU is lost, unknown to the driver, or needs a reset. Or the driver's parts differ in version.
    gpu_ecc: A GPU has had an uncorrected memory error since the driver started.
    gpu_remap: A bad row of a GPU's memory waits to be remapped, or could not be.
    gpu_slowdown: A GPU's hardware slows it for 2 s, or in 6 checks within 10 minutes. The power cap is normal.
    gpu_nvlinks: A GPU has fewer active NVLinks than its twins in the same host.
    pcie_replays: A GPU's link resends more than 16 packets a minute. PCIe 5 is allowed 31, and PCIe 6 is allowed 62.
    fabric_manager: A GPU has not joined its NVSwitch fabric.
    """

    gives = ("gpu_driver", "gpu_ecc", "gpu_remap", "gpu_slowdown", "gpu_nvlinks", "pcie_replays", "fabric_manager")

    def findings(self) -> Iterator[Finding]:
        if (nvml := gpus.load_nvml()) is None:
            yield from self._without_library()
            return
        try:
            nvml.nvmlInit()
            devices = [_Gpu(nvml, number, self) for number in range(nvml.nvmlDeviceGetCount())]
        except nvml.NVMLError as error:
            yield from self._without_driver(nvml, error)
            return
        parts: Parts = defaultdict(dict)
        found = [finding for gpu in devices for finding in gpu.examine(parts)]
        found += self._slowdowns([gpu for gpu in devices if gpu.name in parts["gpu_model"]])
        found += self._missing_nvlinks(parts, has_fabric=any(each.name == "fabric_manager" for each in found))
        if (cards := len(gpus.for_the_driver())) > len(devices):
            found.append(_lost(f"{cards} GPUs are on the PCI bus, and the driver has {len(devices)}"))
        if "fabric_manager" not in {each.name for each in found} and any(_SWITCHES.glob("*")):
            found += _fabric_manager_process()
        self.found.update(parts, driver=nvml.nvmlSystemGetDriverVersion())
        if not any(each.code == Code.FORBIDDEN for each in found):  # one that is not ours to open may be well
            self.found["gpus"] = len(parts["gpu_model"])
        for name in self.gives:
            own = [each for each in found if each.name == name]
            yield from [each for each in own if each.status != "ok"] or own[:1]

    def _without_library(self) -> Iterator[Finding]:
        """It fails only where GPUs are expected, since a build host may have a card that it never uses."""
        self.found.update(gpus=0)
        if cards := gpus.on_pci_bus():
            self.found["driver"] = "none"
            detail = f"{len(cards)} GPUs are on the PCI bus, but NVML is not installed"
            yield Finding("gpu_driver", "warn", detail, _SEE_DOCTOR)

    def _without_driver(self, nvml: Any, error: Any) -> Iterator[Finding]:
        if isinstance(error, nvml.NVMLError_DriverNotLoaded):
            self.found.update(gpus=0)
            if cards := gpus.for_the_driver():
                self.found["driver"] = "none"
                detail = f"{len(cards)} GPUs are on the PCI bus, but the driver is not loaded"
                yield Finding("gpu_driver", "fail", detail, _SEE_DOCTOR, "reboot", Code.NO_DRIVER)
        elif isinstance(error, nvml.NVMLError_LibRmVersionMismatch):
            detail = "the loaded driver and its libraries differ in version"
            yield Finding("gpu_driver", "fail", detail, "", "reboot", Code.DRIVER_UPGRADED)
        elif isinstance(error, nvml.NVMLError_GpuIsLost):
            yield _lost("a GPU has fallen off the bus")
        elif error.value in _BROKEN:
            yield _lost(f"NVML does not start: {error}")
        else:
            raise Failure(f"NVML does not start: {error}", "See what `nvidia-smi` says.")

    def _slowdowns(self, devices: list["_Gpu"]) -> Iterator[Finding]:
        """A change of clocks shows as a slowdown for a moment."""
        causes = {gpu: cause for gpu in devices if (cause := gpu.slowdown()) is not None}
        lasting, deadline = [gpu for gpu in causes if causes[gpu]], time.monotonic() + _LASTING
        while lasting and time.monotonic() < deadline:
            time.sleep(0.2)
            lasting = [gpu for gpu in lasting if gpu.slowdown()]
        for gpu, cause in causes.items():
            key, now = f"{gpu.name} slowdowns", time.monotonic()
            seen = self.memory[key] = [when for when in self.memory.get(key, ()) if now - when < _WINDOW]
            seen += [now] * bool(cause)
            if gpu in lasting:
                yield Finding("gpu_slowdown", "fail", f"{gpu.name} is slowed by {cause}", _COOLING)
            elif len(seen) >= _RECURRING:
                yield Finding("gpu_slowdown", "fail", f"{gpu.name} was slowed in {len(seen)} recent checks", _COOLING)
            elif cause:
                yield Finding("gpu_slowdown", "warn", f"{gpu.name} was slowed for a moment by {cause}", _COOLING)
            else:
                yield Finding("gpu_slowdown", "ok", "none")

    def _missing_nvlinks(self, parts: Parts, *, has_fabric: bool) -> Iterator[Finding]:
        """Bridged cards come in pairs, so without a fabric two that have no link may be meant."""
        for model in set(parts["gpu_model"].values()) if "nvlinks" not in self.expect else ():
            links = {gpu: count for gpu, count in parts["nvlinks"].items() if parts["gpu_model"].get(gpu) == model}
            most = max(links.values(), default=0)
            short = [gpu for gpu, count in links.items() if count < most]
            is_lone = len(short) == 1 and len(links) % 2 == 0
            for gpu in short:
                if has_fabric or links[gpu] or is_lone:
                    detail = f"{gpu} has {links[gpu]} active NVLinks, and its twins have {most}"
                    yield Finding("gpu_nvlinks", "fail", detail, "`nvidia-smi nvlink --status` shows each.", "reset")
            if most:
                yield Finding("gpu_nvlinks", "ok", f"{most} on each GPU")


def _lost(detail: str) -> Finding:
    return Finding("gpu_driver", "fail", detail, "See why in `dmesg`.", "reboot", Code.GPU_LOST)


def _fabric_manager_process() -> Iterator[Finding]:
    """Before Hopper, NVML does not know the fabric's state."""
    if any(process.name.startswith("nv-fabricman") for process in processes.everyone()):
        yield Finding("fabric_manager", "ok", "it is running")
    elif units.systemd_is_running():  # a container cannot see it
        yield Finding("fabric_manager", "fail", "the host has NVSwitches, and it is not running", _FABRIC_FIX)


class _Gpu:
    def __init__(self, nvml: Any, number: int, check: Hardware) -> None:
        self._nvml, self._number, self._check, self.name = nvml, number, check, f"GPU {number}"

    def examine(self, parts: Parts) -> list[Finding]:
        """A reading that fails costs only its own finding."""
        nvml, found = self._nvml, list[Finding]()
        readings: list[tuple[str, Callable[[], Iterator[Finding]]]] = [
            ("gpu_driver", lambda: self._describe(parts)),
            ("gpu_driver", self._recovery),
            ("gpu_ecc", self._ecc),
            ("gpu_remap", lambda: self._remap(parts)),
            ("pcie_replays", self._replays),
            ("fabric_manager", self._fabric),
        ]
        for name, read in readings:
            try:
                found += read()
            except nvml.NVMLError_GpuIsLost:
                for part in parts.values():
                    part.pop(self.name, None)
                return [_lost(f"{self.name} has fallen off the bus")]
            except nvml.NVMLError_ResetRequired:
                return [Finding("gpu_driver", "fail", f"{self.name} needs a reset", _RESET, "reset")]
            except nvml.NVMLError as error:
                if error.value in _BROKEN and self.name not in parts["gpu_model"]:
                    return [_lost(f"{self.name} does not answer: {error}")]
                unread = Finding(name, "unknown", f"{self.name} cannot be read: {error}", "See `nvidia-smi -q`.")
                is_forbidden = isinstance(error, nvml.NVMLError_NoPermission)
                found.append(replace(unread, fix=_FORBIDDEN, code=Code.FORBIDDEN) if is_forbidden else unread)
            if self.name not in parts["gpu_model"]:
                break
        return found

    def slowdown(self) -> str | None:
        """Its cause, which is empty if there is none. None if that cannot be read."""
        with contextlib.suppress(self._nvml.NVMLError):  # the other readings name the error
            if (reasons := self._ask("CurrentClocksThrottleReasons")) is not None:
                return ["", *(cause for bit, cause in _SLOWDOWNS.items() if reasons & bit)][-1]
        return None

    def _ask(self, what: str, *arguments: Any) -> Any:
        """None for what this GPU or this driver does not have."""
        nvml = self._nvml
        try:
            return getattr(nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments)
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, nvml.NVMLError_InvalidArgument):
            return None

    def _field(self, name: str) -> int | None:
        for field in self._ask("FieldValues", [getattr(self._nvml, f"NVML_FI_DEV_{name}")]) or ():
            if not field.nvmlReturn:
                return int(field.value.uiVal)
        return None

    def _describe(self, parts: Parts) -> Iterator[Finding]:
        self._handle = self._nvml.nvmlDeviceGetHandleByIndex(self._number)
        parts["gpu_model"][self.name] = self._ask("Name")
        self._describe_link(parts)
        states = [self._ask("NvLinkState", link) for link in range(self._nvml.NVML_NVLINK_MAX_LINKS)]
        if (self._ask("MigMode") or [0])[0] == 0:  # MIG switches the links off
            parts["nvlinks"][self.name] = states.count(1)
        users = self._ask("ComputeRunningProcesses") or ()
        parts["gpu_processes"][self.name] = len(users)
        parts["gpu_users"][self.name] = [(each.pid, each.usedGpuMemory or 0) for each in users]
        yield Finding("gpu_driver", "ok", "every GPU answers")

    def _describe_link(self, parts: Parts) -> None:
        """An idle GPU may narrow and slow its link. So what counts is what it last had under load, or more."""
        is_idle = (self._ask("CurrentClocksThrottleReasons") or 0) & _IDLE
        for key, reading in ("pcie_width", "Width"), ("pcie_generation", "Generation"):
            now, kept = self._ask(f"CurrPcieLink{reading}"), f"{self.name} {key}"
            if not now:
                continue
            is_full = now >= (self._ask(f"MaxPcieLink{reading}") or _WIDEST)
            if not is_idle or is_full or now > self._check.memory.get(kept, _WIDEST):
                self._check.memory[kept] = now
            if kept in self._check.memory:
                parts[key][self.name] = self._check.memory[kept]
            else:
                parts[f"idle_{key}"][self.name] = now

    def _recovery(self) -> Iterator[Finding]:
        if action := _RECOVERY.get(self._field("GET_GPU_RECOVERY_ACTION") or 0):
            fix = _RESET if action == "reset" else ""
            yield Finding("gpu_driver", "fail", f"the driver asks for a {action}, for {self.name}", fix, action)

    def _ecc(self) -> Iterator[Finding]:
        # Since the driver's start: the lifetime total never goes back to zero.
        count = self._ask("TotalEccErrors", self._nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, self._nvml.NVML_VOLATILE_ECC)
        if count:
            yield Finding("gpu_ecc", "fail", f"{self.name} has had {count} uncorrected errors", _RESET, "reset")
        elif count == 0:
            yield Finding("gpu_ecc", "ok", "no uncorrected error")

    def _remap(self, parts: Parts) -> Iterator[Finding]:
        # Under MIG, only the fields answer.
        fields = ("REMAPPED_COR", "REMAPPED_UNC", "REMAPPED_PENDING", "REMAPPED_FAILURE")
        corrected, uncorrected, pending, failed = self._ask("RemappedRows") or map(self._field, fields)
        if pending is None:
            pending = self._ask("RetiredPagesPendingStatus")
        else:
            parts["remapped_rows"][self.name] = (corrected or 0) + (uncorrected or 0)
        if failed:
            yield Finding("gpu_remap", "fail", f"{self.name} could not remap a row of its memory", "", "replace")
        elif pending:
            yield Finding("gpu_remap", "fail", f"{self.name} has bad memory that is not remapped yet", _RESET, "reset")
        elif pending == 0:
            yield Finding("gpu_remap", "ok", "nothing is pending")

    def _replays(self) -> Iterator[Finding]:
        if (count := self._ask("PcieReplayCounter")) is not None:
            rate = self._check.rise(f"{self.name} replays", count, 60)
            if rate > (most := _REPLAYS_A_MINUTE.get(self._ask("MaxPcieLinkGeneration"), 16)):
                detail = f"{self.name} had {rate:.0f} in a minute, more than {most}"
                yield Finding("pcie_replays", "fail", detail, "Reseat the card or its riser.")
            else:
                yield Finding("pcie_replays", "ok", "no quick rise was seen")

    def _fabric(self) -> Iterator[Finding]:
        fabric = self._nvml.c_nvmlGpuFabricInfo_t()
        if self._ask("GpuFabricInfo", ctypes.byref(fabric)) is not None and fabric.state:
            is_complete = fabric.state == self._nvml.NVML_GPU_FABRIC_STATE_COMPLETED
            if is_complete and fabric.status == self._nvml.NVML_ERROR_NOT_SUPPORTED:
                return  # the host has no fabric
            if is_complete and not fabric.status:
                yield Finding("fabric_manager", "ok", "every GPU has joined the fabric")
            else:
                yield Finding("fabric_manager", "fail", f"{self.name} has not joined the fabric", _FABRIC_FIX)
