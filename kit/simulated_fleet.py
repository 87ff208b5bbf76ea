"""Result files of a fleet that does not exist, with known faults."""

import json
import math
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_CASES = {"seq_4m": (4 << 20, 6000), "rand_64k": (64 << 10, 4200), "rand_4k": (4 << 10, 900)}
_FIRST_DAY = 1_790_000_000


@dataclass(frozen=True)
class Fault:
    """For its last `runs` runs, the host has lost this share of its speed, and has these facts."""

    loss: float
    runs: int = 1_000_000
    kernel: str = "6.1.0-28-amd64"
    pcie_width: int = 16
    firmware: str = "2.1"
    driver: str = "580.95"
    disk: str = "NV4000"
    cpus: int = 32
    # How many times longer its slowest requests take, and what its last GPU alone has lost.
    tail: float = 1
    gpu_loss: float = 0


def write_verdict(folder: Path, *checks: dict[str, str], checked: str = "2026-10-31T00:00:00Z") -> None:
    """As `collect` leaves it in a host's folder. With no `checks`, the host is fit."""
    passed = {"name": "memory", "status": "ok", "detail": "251 GiB", "fix": "", "action": "none"}
    health = {
        "level": "quick",
        "checked": checked,
        "checks": [passed | each for each in checks or [{"name": "mounts"}]],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".health.json").write_text(
        json.dumps({"schema": 1, "health": health | {"workers": [], "found": {}, "figures": []}})
    )
    (folder / ".collected").write_text(json.dumps({"schema": 1, "asked": checked}))


@dataclass(frozen=True)
class Simulation:
    hosts: int
    runs: int
    # Standard deviations, as shares of the speed: from run to run, and from host to host.
    run_noise: float = 0.02
    host_noise: float = 0.02
    # The share of runs that a busy neighbour slows by 10 to 30%.
    dips: float = 0
    faults: Mapping[int, Fault] = field(default_factory=dict)
    seed: int = 0
    gpu: str = "NVIDIA H100"
    prefix: str = "bot"
    scale: float = 1
    gpus: int = 1

    def name(self, number: int) -> str:
        return f"{self.prefix}-{number:04}"

    def write(self, folder: Path) -> Path:
        chance = random.Random(self.seed)
        for number in range(self.hosts):
            (folder / self.name(number)).mkdir(parents=True, exist_ok=True)
            own = {case: self.scale * math.exp(chance.gauss(0, self.host_noise)) for case in _CASES}
            for run in range(self.runs):
                fault = self.faults.get(number, Fault(0))
                fault = fault if self.runs - run <= fault.runs else Fault(0)
                share = (1 - fault.loss) * (chance.uniform(0.7, 0.9) if chance.random() < self.dips else 1)
                document = {
                    "schema": 1,
                    "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_FIRST_DAY + run * 86400 + number)),
                    "host": self._host(number, fault, chance),
                    "results": [self._result(case, own[case] * share, fault, chance) for case in _CASES],
                    "request": {"engine": "auto"},
                }
                (folder / self.name(number) / f"{run + 1:06}.json").write_text(json.dumps(document))
        return folder

    def _host(self, number: int, fault: Fault, chance: random.Random) -> dict[str, Any]:
        gpu = {"name": self.gpu, "uuid": f"GPU-{number}", "driver": fault.driver, "pcie_generation": 5}
        disk = {"path": "/nvme", "file_system": "ext4", "capacity": 4 << 40, "model": fault.disk}
        return {
            "hostname": self.name(number),
            "machine_id": f"{number:032x}",
            "arch": "x86_64",
            "kernel": fault.kernel,
            "cpus": fault.cpus,
            "cpu_model": "AMD EPYC 9354",
            "memory": (251 << 30) + chance.randrange(1 << 24),
            "os": {"id": "debian", "name": "Debian 12"},
            "load": chance.random(),
            "hostagent": "0.1.0",
            "gpus": [gpu | {"pcie_width": fault.pcie_width, "memory": 80 << 30}] * self.gpus,
            "tuning": {"governor": "performance", "turbo": "on", "smt": "on", "huge_pages": "madvise"},
            "storage": [disk | {"firmware": fault.firmware}],
        }

    def _result(self, case: str, share: float, fault: Fault, chance: random.Random) -> dict[str, Any]:
        block, usual = _CASES[case]
        weights = [*[1.0] * (self.gpus - 1), 1 - fault.gpu_loss]
        speed = usual * share * sum(weights) / self.gpus * math.exp(chance.gauss(0, self.run_noise))
        samples = sorted(round(speed * math.exp(chance.gauss(0, self.run_noise / 2)), 1) for _ in range(6))
        speed = round((samples[2] + samples[3]) / 2, 1)
        latency = 64 * block / speed / 1.048576
        percentiles = {"p50": 1, "p90": 1.3, "p99": 2 * fault.tail, "p999": 3 * fault.tail}
        if self.gpus > 1:
            weights = [each * math.exp(chance.gauss(0, self.run_noise)) for each in weights]
        parts = [
            {"dir": "/nvme", "gpu": gpu, "mib_per_s": round(speed * weight / sum(weights), 1), "source": "device"}
            for gpu, weight in enumerate(weights)
        ]
        return {
            "case": case,
            "engine": chance.choice(["io_uring", "libaio"]),
            "op": "read",
            "block_size": block,
            "pattern": case.partition("_")[0],
            "queue_depth": chance.choice([32, 64]),
            "threads": 1,
            "processes": 1,
            "submit": "block",
            "overlap": "overlap",
            "target": "gpu",
            "gpu": 0 if self.gpus == 1 else None,
            "dir": "/nvme",
            "size": 1 << 30,
            "status": "ok",
            "reason": None,
            "mib_per_s": speed,
            "ci95": [samples[0], samples[-1]],
            "samples": samples,
            "iops": round(speed * 2**20 / block),
            "verified": True,
            "latency_us": {n: round(latency * k, 1) for n, k in percentiles.items()},
            "source": "device",
            "data_path": "bounce",
            "parts": parts,
        }
