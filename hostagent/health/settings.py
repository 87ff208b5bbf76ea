"""What a `health` step asks for, as the host keeps it."""

import json
from dataclasses import asdict, field
from pathlib import Path
from typing import Any

from ..base.paths import FULL_TIER
from ..base.registry import IN_BUNDLE, also_use_extensions
from ..base.structs import Frozen
from ..system import stored
from .workers import Worker

SCHEMA = 1
FILE = Path("/etc/hostagent/health.json")
CODE, PROGRAM = FULL_TIER / "health/code", FULL_TIER / "health/run"
FULL_UNIT = "hostagent-health-full.service"
GPU_PROBES = ("gemm", "gpu_memory", "host_to_gpu")


class Settings(Frozen):
    expect: dict[str, Any] = field(default_factory=dict)
    floor: dict[str, float] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    ignore: list[str] = field(default_factory=list)
    # None: every worker that hostagent set up.
    gate: list[str] | None = None
    interval: int = 60
    schedule: str = ""
    timeout: float = 15
    dir: str = "/var/tmp"
    size: int = 1 << 30
    max_returns: int = 3
    max_drained: float = 0.5

    @classmethod
    def installed(cls) -> "Settings | None":
        """The host's own. Its own checks and workers are then known too."""
        if not (written := stored.load(FILE, SCHEMA)):
            return None
        also_use_extensions(CODE.resolve() / IN_BUNDLE)
        try:
            return cls(**written["settings"])
        except (KeyError, TypeError):
            raise stored.Damaged(f"{FILE} is not what hostagent wrote.", "Run `hostagent provision`.") from None

    def text(self) -> str:
        return json.dumps({"schema": SCHEMA, "settings": asdict(self)}, indent=1) + "\n"

    @property
    def measures(self) -> bool:
        return bool(self.schedule or self.floor)

    def parameters(self) -> dict[str, Any]:
        """What decides the figures, as a result file's `request`. A new floor needs no new run."""
        return {"health": "full", "dir": self.dir, "size": self.size}

    @property
    def awaited(self) -> list[Worker]:
        """Slurm is gated from its first start, although no step of ours sets it up."""
        from .workers.slurm import UNIT, Slurm

        return list(filter(self.gates, [Slurm("slurm", UNIT)]))

    def gates(self, worker: Worker) -> bool:
        return not worker.is_called("slurm") if self.gate is None else any(map(worker.is_called, self.gate))
