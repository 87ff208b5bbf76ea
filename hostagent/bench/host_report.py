"""The host, as a result file records it."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hostagent.base.sysfs import cpu_model, read_line
from hostagent.base.version import __version__
from hostagent.system import cpus
from hostagent.system.facts import Facts, as_json
from hostagent.system.mounts import mount_holding

from .storage.admission import available_memory

_CPUS = cpus.FOLDER


def host_report(places: Iterable[str]) -> dict[str, Any]:
    return as_json(Facts()) | {
        "hostagent": __version__,
        "cpu_model": cpu_model(),
        "cpu_cores": len(set(map(read_line, _CPUS.glob("cpu*/topology/thread_siblings_list")))) or None,
        "numa_nodes": len(list(Path("/sys/devices/system/node").glob("node[0-9]*"))) or 1,
        "load": round(os.getloadavg()[0], 2),
        "memory_available": available_memory(),
        "tuning": _tuning(),
        "storage": [_storage(place) for place in dict.fromkeys(places)],
    }


def _tuning() -> dict[str, str | None]:
    no_turbo, boost = read_line(_CPUS / "intel_pstate/no_turbo"), read_line(_CPUS / "cpufreq/boost")
    huge_pages = read_line("/sys/kernel/mm/transparent_hugepage/enabled").partition("[")[2].partition("]")[0]
    masked = (path.stem for path in Path("/etc/systemd/system").glob("*.timer") if os.path.realpath(path) == os.devnull)
    paused = (path.parent.name.partition(".")[0] for path in Path("/etc/systemd/system").glob("*/hostagent-quiet.conf"))
    return {
        "governor": read_line(_CPUS / "cpu0/cpufreq/scaling_governor") or None,
        "turbo": {"0": "on", "1": "off"}.get(no_turbo) or {"0": "off", "1": "on"}.get(boost),
        "smt": read_line(_CPUS / "smt/control") or None,
        "huge_pages": huge_pages or None,
        "reserved_huge_pages": read_line("/proc/sys/vm/nr_hugepages") or None,
        "reserved_cpus": cpus.as_list(cpus.reserved()) or None,
        "interrupt_cpus": read_line(cpus.TUNED / "interrupt_cpus") or None,
        "gpu_clock": read_line(cpus.TUNED / "gpu_clock") or None,
        "masked_timers": " ".join(sorted(masked)) or None,
        "paused_timers": " ".join(sorted(paused)) or None,
    }


def _storage(place: str) -> dict[str, Any]:
    mount, number = mount_holding(place), os.stat(place).st_dev
    disk = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    disk = disk.parent if (disk / "partition").exists() else disk
    nodes = (read_line(folder / "numa_node") for folder in disk.parents)
    return {
        "path": place,
        "file_system": mount.type,
        "device": mount.source,
        "capacity": shutil.disk_usage(place).total,
        "model": read_line(disk / "device/model") or None,
        "firmware": read_line(disk / "device/firmware_rev") or read_line(disk / "device/rev") or None,
        "numa_node": next((int(node) for node in nodes if node.isdecimal()), None),
    }
