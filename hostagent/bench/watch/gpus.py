"""Who else is on the run's GPUs, and whether those are slowed. Nothing here makes a CUDA context."""

import functools
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from hostagent.base.sysfs import read_line, sees_every_process
from hostagent.system.gpus import load_nvml

from ..disturbance import Disturbance, Kind

# Not the power cap, nor the driver's own care for heat. Any real load reaches those.
_SLOWDOWNS = 0x8 | 0x40 | 0x80
# A change of clocks shows as a slowdown for a moment.
_LOOKS_TO_A_SLOWDOWN = 2
# It holds the contexts of its clients.
_MPS_SERVER = "nvidia-cuda-mps"


@functools.cache
def _devices() -> tuple[Any, list[Any]]:
    if nvml := load_nvml():
        with suppress(nvml.NVMLError):  # a GPU that does not answer is for `health` to find
            nvml.nvmlInit()
            return nvml, list(map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())))
    return nvml, []


class Gpus:
    def __init__(self) -> None:
        self._nvml, self._devices = _devices()
        self._slowed = [0] * len(self._devices)
        self.found: dict[tuple[Kind, int], Disturbance] = {}
        # At the last look, others had a GPU that the run was not on.
        self.may_be_joined = False

    def look(self, own_pids: Callable[[], Collection[int]]) -> None:
        self.may_be_joined = False
        for number, device in enumerate(self._devices):
            with suppress(self._nvml.NVMLError):
                if pids := [each.pid for each in self._nvml.nvmlDeviceGetComputeRunningProcesses(device)]:
                    self._look_at(number, pids, own_pids())  # asked second, so that it has a child born just now

    def _look_at(self, number: int, pids: list[int], own: Collection[int]) -> None:
        if any(pid in own for pid in pids):
            names = {pid: read_line(f"/proc/{pid}/comm") for pid in pids if pid not in own}
            others = [f"{name} (pid {pid})" for pid, name in names.items() if name not in ("", _MPS_SERVER)]
            if not sees_every_process() and "" in names.values():
                others.append("a process outside this container")
        elif not sees_every_process() and (contexts := sum(map(_has_a_context, own))):
            # The driver may number processes as the machine does, and not as this container does.
            others = ["another process"] * (len(pids) - contexts)
        else:
            self.may_be_joined = True
            return
        if others:
            self.found[Kind.GPU, number] = Disturbance(Kind.GPU, f"{others[0]} was on GPU {number} too")
        reasons = self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._devices[number])
        self._slowed[number] += bool(reasons & _SLOWDOWNS)
        if self._slowed[number] >= _LOOKS_TO_A_SLOWDOWN:
            self.found[Kind.THROTTLE, number] = Disturbance(
                Kind.THROTTLE, f"heat or a lack of power slowed GPU {number}"
            )


def _has_a_context(pid: int) -> bool:
    return "/dev/nvidia-uvm" in read_line(f"/proc/{pid}/maps")
