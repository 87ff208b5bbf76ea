"""The engines, as a worker process runs them."""

import importlib
import os
from dataclasses import dataclass, field
from typing import Protocol

from ..case import CUFILE_ENGINES, TORCH_ENGINES, Case
from ..core.memory import Device


@dataclass(frozen=True)
class Assignment:
    """One process's part in a case whose settings are all chosen."""

    case: Case
    # The folder or the file as the user named it, and how to open the file.
    place: str
    path: str
    size: int
    direct: bool
    # What the scratch file was filled with. None for a user's file.
    file_seed: int | None
    # cuFile's compatibility mode is forbidden in this process.
    strict: bool = False
    # Move no bytes to or from the file: measure the copies alone.
    copies_only: bool = False

    @property
    def blocks(self) -> int:
        return self.size // self.case.block_size

    @property
    def read_flags(self) -> int:
        # Only a file's owner may ask for O_NOATIME.
        return os.O_RDONLY | (os.O_DIRECT if self.direct else 0) | (0 if self.case.file else os.O_NOATIME)

    @property
    def open_flags(self) -> int:
        return self.read_flags | (os.O_RDWR if self.case.op == "write" else 0)


@dataclass
class Sample:
    bytes: int
    began_ns: int
    ended_ns: int
    cpu_ns: int
    # Pairs of a latency bucket and its count.
    latencies: list[tuple[int, int]] = field(default_factory=list)


class Engine(Protocol):
    data_path: str

    def arm(self, seed: int) -> None:
        """Poison the target of a read, or fill the source of a write."""

    def run(self, start_ns: int, duration_ns: int) -> Sample:
        """The timed part. A duration of 0 means one whole pass."""

    def wrong_blocks(self) -> int: ...

    def close(self) -> None: ...


def open_engine(assignment: Assignment, device: Device | None) -> Engine:
    """Each is in the module of its name, which imports its library."""
    name = assignment.case.engine
    module = "torch" if name in TORCH_ENGINES else name if name in CUFILE_ENGINES else "native"
    engine: Engine = getattr(importlib.import_module(f"{__name__}.{module}"), module.capitalize())(assignment, device)
    return engine
