"""The child process of one loader, so that a crash costs one result and no library meets another."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..storage import child
from ..storage.case import Case
from ..storage.child import device_bytes, serve
from ..storage.core.gpu import Gpu
from .checksums import Piece
from .core_load import CoreLoad
from .library_load import LibraryLoad
from .loaders import LOADERS
from .parts import Extent
from .shard import Tensor

__all__ = ["Worker", "serve"]


class Worker(child.Worker):
    _load: CoreLoad | LibraryLoad | None = None

    def open_core(self, gpu: int | None) -> int | None:
        """Gives the GPU's free memory."""
        self._device = None if gpu is None else Gpu(gpu)
        return self._device.free_bytes() if self._device else None

    def open_library(self, label: str, gpu: int | None, dtypes: list[str]) -> dict[str, str]:
        self._load = load = LibraryLoad(next(loader for loader in LOADERS if loader.label == label), gpu, dtypes)
        return {"version": load.version, "framework": load.framework, "device": load.device}

    def load_by_core(self, settings: dict[str, Any], part: list[Any], **how: Any) -> dict[str, int]:
        case, load = Case(**settings), self._load
        if not (isinstance(load, CoreLoad) and load.settings == case):
            if isinstance(load, CoreLoad):
                load.close()
            self._load = None
            self._load = load = CoreLoad(case, self._device if case.target == "gpu" else None)
        load.prepare()
        return _timed(partial(load.load, [Extent(*extent) for extent in part], **how))

    def load_by_library(self, part: list[Any], variables: dict[str, str]) -> dict[str, int]:
        assert isinstance(self._load, LibraryLoad)
        self._load.prepare()
        return _timed(partial(self._load.load, [Extent(*extent).path for extent in part], variables))

    def wrong_tensors(self, pieces: list[Any]) -> list[str]:
        assert self._load
        return sorted(self._load.wrong_tensors([Piece(Tensor(*tensor), *rest) for tensor, *rest in pieces]))

    def release(self) -> None:
        assert self._load
        self._load.release()


def _timed(load: Callable[[], int | None]) -> dict[str, int]:
    from_device, cpu, began = device_bytes("read"), time.process_time_ns(), time.monotonic_ns()
    moved = load()
    spent = {"began_ns": began, "ended_ns": time.monotonic_ns(), "cpu_ns": time.process_time_ns() - cpu}
    return spent | {"bytes": moved or 0, "device_bytes": device_bytes("read") - from_device}
