"""Warn of what spoils a run."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hostagent.base.sysfs import read_line
from hostagent.base.values import readable_bytes
from hostagent.system.gpus import Gpu

from .case import DEFAULT_SIZE, Case
from .layout import Layout

_PCI = Path("/sys/bus/pci/devices")
_BUSY_SHARE = 0.15


def of_machine(cases: Sequence[Case], host: Mapping[str, Any], gpus: Sequence[Gpu]) -> Iterator[str]:
    if not gpus:
        yield "No GPU was found, so this measures into host memory."
    used = _cpu_share()
    if used > _BUSY_SHARE and used * (os.cpu_count() or 1) > 0.5:
        yield f"The machine was busy: {used:.0%} of its CPU time was in use before the run."
    for number in sorted({number for case in cases for number in case.gpus}):
        yield from _of_gpu(number, gpus[number], host["storage"])


def bad_conditions(cases: Sequence[Case], host: Mapping[str, Any], gpus: Sequence[Gpu]) -> Iterator[str]:
    yield from of_machine(cases, host, gpus)
    if (smallest := min(case.size or 0 for case in cases)) < DEFAULT_SIZE:
        yield f"A file of {readable_bytes(smallest)} may fit in a disk's or a CPU's cache: use 1 GiB or more."
    if shallow := sum(Layout.of(case).depth < (case.queue_depth or 1) for case in cases):
        yield f"In {shallow} of the cases the file has too few blocks to fill the queue: use a larger --size."


def _of_gpu(number: int, gpu: Gpu, storages: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    widest, node = read_line(_PCI / gpu["pci"] / "max_link_width"), read_line(_PCI / gpu["pci"] / "numa_node")
    # Some virtual machines claim a width of 255.
    possible = int(widest) if widest.isdecimal() and int(widest) <= 16 else 16
    if gpu["pcie_width"] and gpu["pcie_width"] < possible:
        yield f"GPU {number} is on a narrow PCIe link: x{gpu['pcie_width']} of x{possible}. Check its slot."
    for storage in storages:
        if node.isdecimal() and storage["numa_node"] not in (None, int(node)):
            yield f"GPU {number} is on NUMA node {node}, and {storage['path']} on node {storage['numa_node']}."


def _cpu_share() -> float:
    def ticks() -> list[int]:
        return list(map(int, read_line("/proc/stat").split()[1:9]))

    before = ticks()
    time.sleep(0.2)
    spent = [late - early for early, late in zip(before, ticks(), strict=True)]
    return 1 - sum(spent[3:5]) / sum(spent) if sum(spent) else 0  # those two are idle, and waiting for a disk
