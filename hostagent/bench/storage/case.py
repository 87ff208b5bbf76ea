"""What one measurement is."""

import os
from dataclasses import dataclass
from typing import Any

from hostagent.base.errors import Failure, nearest
from hostagent.base.values import Size

CORE_ENGINES = ("posix", "libaio", "io_uring")
QUEUED_ENGINES = ("libaio", "io_uring", "kvikio")
TORCH_ENGINES = ("torch", "torch_fast")
CUFILE_ENGINES = ("kvikio", "cufile")
ENGINES = (*CORE_ENGINES, *CUFILE_ENGINES, *TORCH_ENGINES)
CHOICES = {
    "engine": ("auto", *ENGINES),
    "op": ("read", "write"),
    "pattern": ("seq", "rand"),
    "target": ("auto", "gpu", "host"),
    "submit": ("single", "block"),
    "overlap": ("overlap", "sequential"),
    "torch_format": ("legacy", "zip"),
}
DEFAULT_SHAPES = (("seq", 4 << 20), ("rand", 64 << 10), ("rand", 4 << 10))
DEFAULT_SIZE = 1 << 30
_NOT_NUMBERS = (*CHOICES, "dirs", "file", "sqpoll", "gpus")


class Unavailable(Failure):
    """The engine cannot run here."""


def shape_name(pattern: str, block_size: int) -> str:
    return f"{pattern}_{str(Size(block_size)).lower()}"


def check_choice(name: str, value: object, more: tuple[str, ...] = ()) -> None:
    if value not in (*CHOICES[name], *more):
        raise Failure(f"there is no {name.replace('_', ' ')} `{value}`.", nearest(str(value), (*CHOICES[name], *more)))


@dataclass(frozen=True, kw_only=True)
class Case:
    """One measurement. Sizes are in bytes. Whatever is `auto` or None is chosen by a short race."""

    dirs: tuple[str, ...] = ("/var/tmp",)
    # An existing file to read, in place of scratch files in `dirs`.
    file: str | None = None
    # Of each process's file. Default: 1 GiB, or all of `file`.
    size: int | None = None
    engine: str = "auto"
    op: str = "read"
    pattern: str = "seq"
    block_size: int = 4 << 20
    # For each thread.
    queue_depth: int | None = None
    threads: int | None = None
    # The pinned memory of each thread on the way to a GPU, besides that of a queue. `posix` cuts a larger block up.
    staging_size: int | None = None
    # Or, for the reads of `posix`, that of all the threads together.
    ring_size: int | None = None
    # For each folder or GPU.
    processes: int = 1
    submit: str = "block"
    overlap: str = "overlap"
    sqpoll: bool = False
    target: str = "auto"
    gpus: tuple[int, ...] = ()
    repeats: int = 6
    seconds: float = 1.0
    torch_format: str = "zip"
    buffer_size: int = 64 << 20

    def __post_init__(self) -> None:
        for name in CHOICES:
            check_choice(name, getattr(self, name))
        for name, value in vars(self).items():
            kinds = (int, float) if name == "seconds" else (int,)
            if name not in _NOT_NUMBERS and value is not None and not (type(value) in kinds and value > 0):
                raise Failure(f"`{name}` is {value!r}.", f"Give a {'whole ' * (float not in kinds)}number above zero.")
        if not isinstance(self.gpus, list | tuple) or not all(type(gpu) is int and gpu >= 0 for gpu in self.gpus):
            raise Failure(f"{self.gpus!r} is not a list of GPUs.", "Give their numbers, from 0.")
        if isinstance(self.dirs, str | os.PathLike) or not self.dirs:
            raise Failure("`dirs` is not a list of folders.", 'Write dirs=("/nvme",).')
        object.__setattr__(self, "dirs", tuple(map(os.path.abspath, self.dirs)))
        object.__setattr__(self, "file", self.file and os.path.abspath(self.file))
        object.__setattr__(self, "gpus", tuple(self.gpus))
        if self.file and (self.op == "write" or self.engine in TORCH_ENGINES):
            raise Failure("an existing file is only ever read, block by block.", "Give --dir, for a scratch file.")
        if self.gpus and self.target == "host":
            raise Failure("a GPU is named, but the target is host memory.", "Leave out --gpu or --target.")
        if self.sqpoll and self.engine not in ("auto", "io_uring"):
            raise Failure(f"sqpoll is a mode of io_uring, not of {self.engine}.", "Give --engine io_uring.")

    @property
    def name(self) -> str:
        if self.engine in TORCH_ENGINES:
            return f"{'save' if self.op == 'write' else 'load'}_{self.torch_format}"
        return ("write_" if self.op == "write" else "") + shape_name(self.pattern, self.block_size)

    @property
    def left_open(self) -> list[str]:
        return [name for name in ("engine", "threads", "queue_depth") if getattr(self, name) in (None, "auto")]

    @property
    def places(self) -> tuple[str, ...]:
        return (self.file,) if self.file else self.dirs

    def members(self) -> list[tuple[str, int | None]]:
        """Each process's folder or file, and its GPU. The shorter of the two lists goes round."""
        gpus = self.gpus or (None,)
        pairs = range(max(len(self.places), len(gpus)))
        return [(self.places[n % len(self.places)], gpus[n % len(gpus)]) for n in pairs] * self.processes

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"dirs": list(self.dirs), "gpus": list(self.gpus)}
