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
                    "results": [self._result(case, own[case] * share, chance) for case in _CASES],
                    "request": {"engine": "auto"},
                }
                (folder / self.name(number) / f"{run + 1:06}.json").write_text(json.dumps(document))
        return folder

    def _host(self, number: int, fault: Fault, chance: random.Random) -> dict[str, Any]:
        gpu = {"name": self.gpu, "uuid": f"GPU-{number}", "driver": "580.95", "pcie_generation": 5}
        disk = {"path": "/nvme", "file_system": "ext4", "capacity": 4 << 40, "model": "NV4000"}
        return {
            "hostname": self.name(number),
            "machine_id": f"{number:032x}",
            "arch": "x86_64",
            "kernel": fault.kernel,
            "cpus": 32,
            "cpu_model": "AMD EPYC 9354",
            "memory": (251 << 30) + chance.randrange(1 << 24),
            "os": {"id": "debian", "name": "Debian 12"},
            "load": chance.random(),
            "hostagent": "0.1.0",
            "gpus": [gpu | {"pcie_width": fault.pcie_width, "memory": 80 << 30}],
            "tuning": {"governor": "performance", "turbo": "on", "smt": "on", "huge_pages": "madvise"},
            "storage": [disk | {"firmware": fault.firmware}],
        }

    def _result(self, case: str, share: float, chance: random.Random) -> dict[str, Any]:
        block, usual = _CASES[case]
        speed = usual * share * math.exp(chance.gauss(0, self.run_noise))
        samples = sorted(round(speed * math.exp(chance.gauss(0, self.run_noise / 2)), 1) for _ in range(6))
        speed = round((samples[2] + samples[3]) / 2, 1)
        latency = 64 * block / speed / 1.048576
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
            "gpu": 0,
            "dir": "/nvme",
            "size": 1 << 30,
            "status": "ok",
            "reason": None,
            "mib_per_s": speed,
            "ci95": [samples[0], samples[-1]],
            "samples": samples,
            "iops": round(speed * 2**20 / block),
            "verified": True,
            "latency_us": {n: round(latency * k, 1) for n, k in (("p50", 1), ("p90", 1.3), ("p99", 2), ("p999", 3))},
            "source": "device",
            "data_path": "bounce",
        }
