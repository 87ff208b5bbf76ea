"""Logs with DeepSpeed's names and lines, so that its parsers work."""

from collections.abc import Callable
from pathlib import Path

from hostagent.base.values import Size
from hostagent.bench.measurement import MODEL_LOAD, STORAGE, Measurement
from hostagent.system.files import Files

from ..places import nameless_file

_FIRST_LINE = b"Written by hostagent.\n"


class Logs:
    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        self._folder = folder / "aio_perf_sweep"
        self._tell = tell
        self._written: set[Path] = set()
        self._folder.mkdir(parents=True, exist_ok=True)
        nameless_file(str(self._folder)).close()

    def write(self, measurement: Measurement) -> None:
        """A failed case gets no log, because the parsers would take it for a figure."""
        if not measurement.value or measurement.probe != STORAGE or measurement.name == MODEL_LOAD:
            return
        result = measurement.settings
        name = "{op}_{submit}_{overlap}_t{threads}_p{}_d{queue_depth}_bs{}.txt"
        path = self._folder / name.format(len(result["parts"]), Size(result["block_size"]), **result)
        if path in self._written:
            self._tell(f"{path} is another case's: DeepSpeed's names do not hold the engine, the pattern or the size.")
        elif path.exists() and not _is_ours(path):
            self._tell(f"{path} was not made by hostagent, and stays as it is.")
        else:
            self._written.add(path)
            verb, gib_per_s = result["op"].capitalize(), measurement.value / 1024
            seconds = result["size"] * len(result["parts"]) / 2**30 / gib_per_s
            lines = f"E2E {verb} Latency = {seconds:.6f} sec\nE2E {verb} Speed = {gib_per_s:.6f} GB/sec\n"
            Files().write(str(path), _FIRST_LINE.decode() + lines)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) == _FIRST_LINE
