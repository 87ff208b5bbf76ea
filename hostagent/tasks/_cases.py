"""The flags that bench, sweep and tune share, and where their results go."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostagent.base.errors import Failure, failures_at
from hostagent.base.values import parse_bytes, show
from hostagent.bench import results
from hostagent.bench.exclusive import machine_to_itself
from hostagent.bench.measurement import Measurement
from hostagent.bench.model.case import ModelCase
from hostagent.bench.storage.case import CHOICES, DEFAULT_SIZE, Case, check_choice
from hostagent.bench.storage.grid import cases_of
from hostagent.bench.storage.places import nameless_file

from ._command import FINE, Call, comma_list, flag, whole_number

if TYPE_CHECKING:
    from hostagent.controller.report.terminal.activity import Activity

NO_RESULTS: dict[str, Any] = {"results": []}


@dataclass(frozen=True)
class CaseFlags:
    dir: str | None = flag("Folders for the scratch file; several run at once. Default: /var/tmp.")
    file: str | None = flag("An existing file, which is only read.")
    engine: str | None = flag("auto, all, posix, libaio, io_uring, kvikio, cufile, torch or torch_fast.")
    op: str | None = flag("read or write.")
    pattern: str | None = flag("seq or rand.")
    target: str | None = flag("Where the bytes go: auto, gpu or host.")
    gpu: str | None = flag("A GPU's number, or all. Several run at once.")
    size: str | None = flag("The size of each file. Default: 1G.")
    block_size: str | None = flag("The size of each request, such as 4K or 4M.")
    queue_depth: str | None = flag("Requests in flight for each thread.")
    threads: str | None = flag("Threads, each with a slice of the file.")
    processes: str | None = flag("Processes, each with its own file.")
    repeats: str | None = flag("Samples of each case.")
    seconds: str | None = flag("The length of a sample of reads. Default: 1.")
    submit: str | None = flag("single or block: one system call for each request, or for each batch.")
    overlap: str | None = flag("overlap or sequential: top up as requests finish, or wait for the whole batch.")
    sqpoll: bool = flag("io_uring's kernel polling.", False)
    torch_format: str | None = flag("legacy or zip.")
    buffer_size: str | None = flag("The pinned buffer of torch_fast. Default: 64M.")
    out: str | None = flag("A result file, or a folder for one.")
    log_dir: str | None = flag("Also write DeepSpeed's sweep logs, under aio_perf_sweep/ in this folder.")

    @property
    def every_engine(self) -> bool:
        return "all" in self.axes().get("engine", ())

    @property
    def every_gpu(self) -> bool:
        return str(self.gpu).strip().lower() == "all"

    def cases(self, **default_axes: list[Any]) -> list[Case]:
        given = self.axes()
        cases = cases_of(self.fixed(), default_axes | given)
        if not {"block_size", "threads"} & (default_axes.keys() - given.keys()):
            return cases
        # A default that is too large for the user's file is not the user's mistake.
        size = os.path.getsize(cases[0].file) if cases[0].file else DEFAULT_SIZE
        return [case for case in cases if case.block_size * (case.threads or 1) <= (case.size or size)] or cases

    def model_case(self, path: str, loaders: tuple[str, ...], window: str | None) -> ModelCase:
        if not path:
            raise Failure("--model is empty.", "Give it a value.")
        given = {name: values for name, values in self.axes().items() if name in ("target", "repeats", "seconds")}
        if lists := [name for name, values in given.items() if len(values) > 1]:
            raise Failure(f"--{lists[0]} is a list, and a model is measured one way.", "Give one value.")
        return ModelCase(
            path=os.path.expanduser(path),
            loaders=loaders,
            gpus=self.fixed().get("gpus", ()),
            window=None if window is None else _size("window", window),
            **{name: values[0] for name, values in given.items()},
        )

    def fixed(self) -> dict[str, Any]:
        if self.dir is not None and self.file is not None:
            raise Failure("--dir and --file do not go together.", "Give one.")
        fixed: dict[str, Any] = {"sqpoll": self.sqpoll}
        if self.file is not None:
            fixed["file"] = os.path.expanduser(self.file)
        if self.dir is not None:
            folders = [self.dir] if os.path.isdir(self.dir) else comma_list("dir", self.dir)
            fixed["dirs"] = tuple(map(os.path.expanduser, folders))
        if self.every_gpu:
            from hostagent.bench.storage.admission import every_gpu

            fixed["gpus"] = every_gpu()
        elif self.gpu is not None:
            fixed["gpus"] = tuple(whole_number("gpu", number, least=0) for number in comma_list("gpu", self.gpu))
        return fixed

    def axes(self) -> dict[str, list[Any]]:
        readers: dict[str, Callable[[str, str], Any]] = {
            **dict.fromkeys(CHOICES, _choice),
            **dict.fromkeys(["size", "block_size", "buffer_size"], _size),
            **dict.fromkeys(["queue_depth", "threads", "processes", "repeats"], whole_number),
            "seconds": seconds,
        }
        return {
            name: list(map(partial(read, name.replace("_", "-")), comma_list(name.replace("_", "-"), text)))
            for name, read in readers.items()
            if (text := getattr(self, name)) is not None
        }

    def output(self, default: str | None = None, *, resuming: bool = False) -> Path | None:
        """Where the result goes. A bad place is refused now, and not after the run."""
        if not (written := self.out or default):
            return None
        path = Path(written).expanduser().resolve()
        folder = path if written.endswith("/") or path.is_dir() else path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            nameless_file(str(folder)).close()
        except (Failure, OSError):
            raise Failure(f"--out: {folder} is not a folder that this user may write.", "Give another path.") from None
        try:
            earlier = results.load(path) if path.exists() and not path.is_dir() else {}
        except Failure:
            raise Failure(f"--out: {path} exists and is not a result file.", "Give another path.") from None
        if earlier.get("finished") is False and not resuming:
            raise Failure(f"--out: {path} holds an unfinished sweep.", "Give another path.")
        return path

    def logs(self, call: Call) -> Callable[[Measurement], None]:
        from hostagent.bench.storage.search.deepspeed import Logs

        return Logs(Path(self.log_dir).expanduser(), call.terminal.say).write if self.log_dir else lambda _: None


def _choice(name: str, text: str) -> str:
    check_choice(name.replace("-", "_"), text.lower(), ("all",) if name == "engine" else ())
    return text.lower()


def _size(name: str, text: str) -> int:
    with failures_at(f"--{name}"):
        return parse_bytes(text)


def seconds(name: str, text: str, most: float = 86400) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)) and 0.001 <= value <= most:
            return value
    raise Failure(f"--{name} is {show(text)}.", f"Give a number from 0.001 to {most:.0f}.")


@contextlib.contextmanager
def running(call: Call, total: int = 0) -> Iterator["Activity"]:
    """With the machine to itself, and a view of its `total` cases."""
    from hostagent.controller.report.terminal.activity import activity

    with machine_to_itself(call.terminal.say), activity(call.terminal, total) as shown:
        yield shown


def list_cases(call: Call, cases: list[Case], model: ModelCase | None = None) -> int:
    """For --dry."""
    from hostagent.bench.model.loaders import loaders_named

    call.answer(results=[], cases=[case.as_json() for case in cases])
    rows = [(case.name, case.engine, case.threads or "auto", case.queue_depth or "auto") for case in cases]
    rows += [("model_load", loader.label, "auto", "auto") for loader in loaders_named(model.loaders if model else ())]
    call.terminal.table(["case", "engine", "threads", "depth"], rows)
    return FINE
