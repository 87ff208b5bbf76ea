"""What a `health` step asks for, as the host keeps it."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hostagent.base.paths import FULL_TIER
from hostagent.base.registry import IN_BUNDLE, also_use_extensions
from hostagent.system import stored

from .workers import Worker, runner
from .workers.slurm import UNIT, Slurm

SCHEMA = 1
FILE = Path("/etc/hostagent/health.json")
CODE, PROGRAM = FULL_TIER / "health/code", FULL_TIER / "health/run"
# Read while FILE is damaged.
COPY = FULL_TIER / "health/settings.json"
FULL_UNIT = "hostagent-health-full.service"
ENDING_UNIT = "hostagent-ending.service"
DEFAULT_REPAIR = ("clean", "restart")
GPU_PROBES = ("gemm", "gpu_memory", "host_to_gpu")


@dataclass(frozen=True)
class Settings:
    expect: dict[str, Any] = field(default_factory=dict)
    floor: dict[str, float] = field(default_factory=dict)
    ceiling: dict[str, float] = field(default_factory=dict)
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
    kubeconfig: str | None = None
    repair: list[str] = field(default_factory=lambda: list(DEFAULT_REPAIR))
    remedies: dict[str, str] = field(default_factory=dict)
    replace: str | None = None

    @classmethod
    def installed(cls) -> "Settings | None":
        """The host's own. Its own checks and workers are then known too."""
        try:
            settings = _read(FILE)
        except stored.Damaged:  # an unfit host must not work on
            settings = cls()
            with suppress(stored.Damaged):
                settings = _read(COPY) or settings
        if settings:
            also_use_extensions(CODE.resolve() / IN_BUNDLE)
        return settings

    def text(self) -> str:
        return json.dumps({"schema": SCHEMA, "settings": asdict(self)}, indent=1) + "\n"

    @property
    def measures(self) -> bool:
        return bool(self.schedule or self.limits)

    @property
    def limits(self) -> dict[str, float]:
        """Each figure knows whether its limit is the least or the most."""
        return self.floor | self.ceiling

    def parameters(self) -> dict[str, Any]:
        """What decides the figures, as a result file's `request`. A new floor needs no new run."""
        probes = {"probes": sorted(self.ceiling)} if self.ceiling else {}
        return {"health": "full", "dir": self.dir, "size": self.size, **probes}

    @property
    def awaited(self) -> list[Worker]:
        """Slurm is gated from its first start, although no step of ours sets it up."""

        return list(filter(self.gates, [Slurm("slurm", UNIT)]))

    def gates(self, worker: Worker) -> bool:
        if self.gate is None:
            return not (worker.is_called("slurm") or worker.is_called("kubernetes"))
        return any(map(worker.is_called, self.gate))


def damaged_files() -> list[Path]:
    """Of the `health` and `worker` steps."""
    try:
        _read(FILE)
    except stored.Damaged:
        return [FILE, *runner.damaged_files()]
    return runner.damaged_files()


def _read(path: Path) -> Settings | None:
    try:
        written = stored.load(path, SCHEMA)
        return Settings(**written["settings"]) if written else None
    except (KeyError, TypeError, OSError):
        raise stored.Damaged(f"{path} is not what hostagent wrote.") from None
