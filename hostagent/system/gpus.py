"""Find NVIDIA GPUs, with or without a working driver."""

import ctypes
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, TypedDict, cast

from hostagent.base.errors import Failure
from hostagent.base.paths import FULL_TIER_PYTHON
from hostagent.base.sysfs import read_line

from . import commands

_PCI = Path("/sys/bus/pci/devices")
_DRIVEN = Path("/proc/driver/nvidia/gpus")
_QUERY = "uuid,pci.bus_id,memory.total,driver_version,compute_cap,pcie.link.gen.max,pcie.link.width.current,name"
# Container runtimes and WSL keep the driver's tools outside the usual PATH.
_TOOL_PATH = f"{commands.PATH}:/usr/local/nvidia/bin:/usr/lib/wsl/lib"
_PASSED_ON = ("CUDA_", "CUFILE_", "CUPY_", "LD_LIBRARY_PATH", "PYTHONPATH", "XDG_CACHE_HOME", "CPATH", "LIBRARY_PATH")
_LIBCUDA = "libcuda.so.1"
_LIBRARY_FOLDERS = "usr/local/nvidia/lib64", "usr/lib/wsl/lib", "usr/lib/*/nvidia/current", "usr/lib/*-gnu", "usr/lib64"


class Gpu(TypedDict):
    """All but `name` and `pci` are None where no driver answers."""

    name: str
    pci: str
    uuid: str | None
    memory: int | None
    driver: str | None
    compute_capability: str | None
    pcie_generation: int | None
    pcie_width: int | None


def find_gpus() -> list[Gpu]:
    try:
        return ask_driver() or on_pci_bus()
    except Failure:
        return on_pci_bus()


def ask_driver() -> list[Gpu]:
    tool = shutil.which("nvidia-smi", path=_TOOL_PATH)
    if not tool:
        raise Failure("nvidia-smi is not installed.")
    query = [tool, f"--query-gpu={_QUERY}", "--format=csv,noheader,nounits"]
    return parse_query(commands.run(query, timeout=60).stdout)


def parse_query(text: str) -> list[Gpu]:
    rows = [[cell.strip() for cell in line.split(",", 7)] for line in text.splitlines() if line.count(",") >= 7]
    return [
        Gpu(
            name=name,
            pci=pci.lower()[-12:],
            uuid=uuid,
            memory=int(memory) << 20 if memory.isdecimal() else None,
            driver=driver,
            compute_capability=capability if capability[:1].isdecimal() else None,
            pcie_generation=int(generation) if generation.isdecimal() else None,
            pcie_width=int(width) if width.isdecimal() else None,
        )
        for uuid, pci, memory, driver, capability, generation, width, name in rows
    ]


def on_pci_bus() -> list[Gpu]:
    unknown = dict.fromkeys(Gpu.__annotations__)
    return [
        cast(Gpu, unknown | {"name": f"NVIDIA device {read_line(device / 'device')}", "pci": device.name})
        for device in sorted(_PCI.glob("*"))
        if read_line(device / "vendor") == "0x10de" and read_line(device / "class").startswith("0x03")
    ]


def for_the_driver() -> list[Gpu]:
    """The cards that NVML should have. Not one for a guest, one that a container hides, or a lone display card."""
    cards, wanted = on_pci_bus(), []
    drivers = {card["pci"]: os.path.basename(os.path.realpath(_PCI / card["pci"] / "driver")) for card in cards}
    driven = {card["name"] for card in cards if drivers[card["pci"]] == "nvidia"}
    for card in cards:
        driver = drivers[card["pci"]]
        is_display = read_line(_PCI / card["pci"] / "class").startswith("0x0300")
        if driver.startswith(("vfio", "pci-stub")) or (driver == "nvidia" and _is_hidden(card["pci"])):
            continue
        if not (is_display and driven and card["name"] not in driven):
            wanted.append(card)
    return wanted


def _is_hidden(address: str) -> bool:
    """By a container, which has no entry or no device file for it; or by a job's control group."""
    if not _DRIVEN.is_dir():
        return False
    minor = re.search(r"Device Minor:\s*(\d+)", read_line(_DRIVEN / address / "information"))
    return not minor or not os.access(f"/dev/nvidia{minor[1]}", os.R_OK | os.W_OK)


def cuda_major(gpus: list[Gpu]) -> int:
    """The newest CUDA that both the driver and every GPU can run."""
    driver = gpus[0]["driver"]
    if driver is None:
        raise Failure(f"{gpus[0]['name']} is present, but no driver answers.", "`hostagent doctor` gives the fix.")
    branch = int(driver.partition(".")[0])
    if branch < 525:
        raise Failure(f"driver {driver} is too old for CUDA 12.", "Install NVIDIA's driver 525 or newer.")
    # CUDA 13 dropped everything before Turing, although its first driver still runs those cards.
    modern = all(float(gpu["compute_capability"] or 0) >= 7.5 for gpu in gpus)
    return 13 if branch >= 580 and modern else 12


def python_packages(gpus: list[Gpu]) -> tuple[str, str, str]:
    """The CuPy, the KvikIO and the cuFile that match the driver. Python 3.10's KvikIO does not bring cuFile."""
    major = cuda_major(gpus)
    return f"cupy-cuda{major}x[ctk]", f"kvikio-cu{major}", f"cuda-toolkit[cufile]=={major}.*"


def load_libcuda() -> ctypes.CDLL:
    """The driver's own library, which nvidia-smi does not need and everything else does."""
    try:
        return ctypes.CDLL(_LIBCUDA)
    except OSError as error:
        copies = (path for place in _LIBRARY_FOLDERS for path in Path("/").glob(f"{place}/{_LIBCUDA}"))
        if "No such file" not in str(error):
            raise Failure(f"{_LIBCUDA} does not load: {error}.", "Install the driver's libraries again.") from None
        if copy := next(copies, None):
            cause = f"{_LIBCUDA} is in {copy.parent}, which is not on the loader's path."
            fix = f"Run as root: echo {copy.parent} > /etc/ld.so.conf.d/nvidia-driver.conf && ldconfig"
            raise Failure(cause, fix) from None
        fix = (
            "Install it at the driver's version (libcuda1, libnvidia-compute or nvidia-driver-cuda-libs), "
            "or list its folder in /etc/ld.so.conf.d and run ldconfig."
        )
        raise Failure(f"the driver answers, but its {_LIBCUDA} is not on the loader's path.", fix) from None


def load_nvml() -> Any:
    """NVML's binding, or None if the driver's library is not installed."""
    for folder in "", "/usr/local/nvidia/lib64/", "/usr/lib/wsl/lib/":
        try:
            ctypes.CDLL(f"{folder}libnvidia-ml.so.1")  # the binding then finds it loaded
        except OSError:
            continue
        import pynvml

        return pynvml
    return None


def python_with_cupy() -> str:
    own = importlib.util.find_spec("cupy") or not FULL_TIER_PYTHON.exists()
    return sys.executable if own else str(FULL_TIER_PYTHON)


def gpu_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(_PASSED_ON)}
