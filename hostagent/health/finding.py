"""What a check says."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from hostagent.base.word import Word

Status = Literal["ok", "warn", "fail", "unknown"]
Action = Literal["none", "reset", "reboot", "replace"]


class Code(Word):
    """What went wrong, where the finding's name does not say it."""

    NO_ANSWER = "no_answer"
    HANGS = "hangs"
    LACKING = "lacking"
    FORBIDDEN = "forbidden"
    GPU_LOST = "gpu_lost"
    NO_DRIVER = "no_driver"
    DRIVER_UPGRADED = "driver_upgraded"
    UNEXPECTED = "unexpected"
    PART_LOST = "part_lost"
    UNCONFIRMED = "unconfirmed"
    SLOW = "slow"
    WRONG_DATA = "wrong_data"
    OVER_BUDGET = "over_budget"
    DAMAGED_FILE = "damaged_file"
    # It died, loops or hangs.
    WORKER_FAILED = "worker_failed"
    LOW_SPACE = "low_space"
    FULL = "full"
    STRAYS = "strays"


# One mistake in a configuration, a package or a shared disk gives these on many hosts at once.
_MAY_BE_SHARED = Code.UNEXPECTED, Code.SLOW, Code.NO_DRIVER, Code.DRIVER_UPGRADED
_CHORES = Code.WORKER_FAILED, Code.LOW_SPACE
_OF_GPUS = ("gpu", "xid", "nvlinks", "pcie_", "fabric_manager", "gemm", "host_to_gpu")


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str
    fix: str = ""
    action: Action = "none"
    # A stable word, for code to read. Default: the name.
    code: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", str(self.code or self.name))

    @property
    def passes(self) -> bool:
        return self.status in ("ok", "warn")

    @property
    def is_of_own_hardware(self) -> bool:
        return self.action != "none" and self.code not in _MAY_BE_SHARED

    @property
    def is_a_chore(self) -> bool:
        return self.status == "warn" and self.code in _CHORES

    @property
    def is_of_a_gpu(self) -> bool:
        return self.name.startswith(_OF_GPUS)

    @property
    def is_sound(self) -> bool:
        are_known = self.status in get_args(Status) and self.action in get_args(Action)
        return are_known and all(isinstance(text, str) for text in vars(self).values())

    @classmethod
    def from_json(cls, written: Mapping[str, Any]) -> "Finding":
        """Raises ValueError or TypeError for a damaged one. A key that a later release added is no damage."""
        finding = cls(**{field.name: written[field.name] for field in fields(cls) if field.name in written})
        if not finding.is_sound:
            raise ValueError("a finding is damaged")
        return finding


def reason_of(findings: Iterable[Finding]) -> str:
    return one_line("; ".join(f"{finding.name}: {finding.detail}" for finding in findings))


def one_line(text: str) -> str:
    """For where a worker's keeper looks."""
    line = " ".join(text.split())[:300]
    return "".join(letter if letter.isprintable() else "?" for letter in line)
