"""Take verified samples of one model's load, from any loader, and measure their limit."""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line
from hostagent.base.values import readable_bytes
from hostagent.system.mounts import mount_holding

from ..storage import kernel
from ..storage.admission import Admission, available_memory
from ..storage.bottleneck import Pace, copy_alone
from ..storage.case import Case, Unavailable
from ..storage.places import Storage, examine_file
from ..storage.processes import WorkerProcess
from ..storage.sampling import Round, WrongData
from ..storage.search.candidates import candidates
from ..storage.search.race import race
from .case import BLOCK_BYTES, ModelCase
from .checksums import Piece, pieces_of
from .files import read_model
from .loaders import OWN, Loader
from .parts import Part, bring_into_cache, drop_from_cache, parts_of

# Libraries need buffers beside the tensors, and in host memory the page cache holds the model a second time.
_SHARE_OF_GPU, _SHARE_OF_HOST = 0.75, 0.4
# From memory, small reads keep the staging in the CPU's cache.
_CACHED_BLOCKS, _COLD_BLOCKS = (256 << 10,), (BLOCK_BYTES, 1 << 20)
_PATIENCE_SECONDS, _FEWEST_BYTES_A_SECOND = 300, 2 << 20
# For a while after device memory is freed, every copy to the GPU stalls now and then: 2.5 ms in all for each GiB.
# No call says when that is over, so the wait is four times as long.
_FREED_BYTES_A_SECOND = 100 << 30


class ModelRunner:
    def __init__(self, case: ModelCase, tell: Callable[[str], None] = lambda _: None) -> None:
        self.case, self.tell, self.model, self.admission = case, tell, read_model(case.path), Admission()
        self.size = self.model.size
        first, *others = (_examined(shard.path) for shard in self.model.shards)
        alike = all(replace(other, path=first.path) == first for other in others)
        self.storage = first if alike else replace(first, file_system="unknown", direct=False)
        # The core's settings that no race changes.
        settings = Case(file=first.path, size=max(self.size, BLOCK_BYTES), target=case.target, gpus=case.gpus[:1])
        self.settings = self.admission.with_target(replace(settings, seconds=case.seconds))
        self.gpu = self.settings.gpus[0] if self.settings.gpus else None
        self.about: dict[str, Mapping[str, str]] = {}
        self._workers: dict[str, WorkerProcess] = {}
        self._free_on_gpu = 0
        self.settled = functools.cache(self._settle)

    def __enter__(self) -> "ModelRunner":
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.popitem()[1].end()

    @property
    def cache_states(self) -> tuple[bool, ...]:
        """The values of `cached` that can be measured. A tmpfs is never cold."""
        return (True,) if self.storage.in_memory else (False, True)

    @functools.cached_property
    def window(self) -> int:
        if self.gpu is None:
            container = read_line("/sys/fs/cgroup/memory.max")
            free = min([available_memory(), *([int(container)] if container.isdecimal() else [])])
        else:
            self._worker(OWN)
            free = self._free_on_gpu
        if (needed := min(self.case.window or 0, self.size)) > free:
            cause = f"the window needs {readable_bytes(needed)}, and {readable_bytes(free)} of memory is free."
            raise Failure(cause, "Give a smaller --window, or none.")
        return self.case.window or int(free * (_SHARE_OF_HOST if self.gpu is None else _SHARE_OF_GPU))

    @functools.cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.model.shards, self.window)

    @functools.cached_property
    def _pieces(self) -> list[list[Piece]]:
        self.tell("model_load: taking each tensor's checksums")
        return [pieces_of(part, self.model.shards) for part in self.parts]

    def variables(self, loader: Loader, cached: bool) -> dict[str, str]:
        """On a tmpfs the libraries choose well by themselves. What the user has set stays."""
        wanted = loader.through_cache if cached and not self.storage.in_memory else {}
        return {name: os.environ.get(name, value) for name, value in wanted.items()}

    def sample(self, loader: Loader, cached: bool) -> Round:
        self._worker(loader)
        if loader is OWN:
            return self._load(loader, cached, self._pieces, **self._by_core(self.settled(cached, True), cached))
        if (largest := max(shard.size for shard in self.model.shards)) > self.window:
            cause = f"it loads whole files, and one of {readable_bytes(largest)} is larger than the window."
            raise Unavailable(cause, f"Give a --window above {readable_bytes(self.window)}, if there is the memory.")
        return self._load(
            loader, cached, self._pieces, method="load_by_library", variables=self.variables(loader, cached)
        )

    def storage_alone(self, cached: bool) -> Pace:
        """The same bytes, read into a few buffers and thrown away."""
        settings = self.settled(cached, False)
        how = self._by_core(settings, cached) | {"keep": False}
        loads = [self._load(OWN, cached, None, **how) for _ in range(min(self.case.repeats, 3))]
        return Pace.median_of(loads, settings.threads or 1)

    def copy_alone(self) -> Pace | None:
        if self.gpu is None:
            return None
        case, rounds = copy_alone(replace(self.settings, size=1 << 30)), []
        file = {"place": case.file, "path": case.file, "size": case.size, "direct": False, "file_seed": None}
        for _ in range(3):
            self._ask(OWN, "open", case=case.as_json(), gpu=self.gpu, copies_only=True, **file)
            rounds.append(Round.of([self._ask(OWN, "run", start_ns=0, duration_ns=int(case.seconds / 4 * 1e9))]))
            self._ask(OWN, "close")
        return Pace.median_of(rounds, 1)

    def end(self, loader: Loader) -> None:
        """Its memory is free again."""
        if worker := self._workers.pop(loader.label, None):
            worker.end()

    def _load(self, loader: Loader, cached: bool, expected: Sequence[Sequence[Piece]] | None, **how: Any) -> Round:
        spent, began = Counter[str](), time.time()
        for number, part in enumerate(self.parts):
            self._prepare(part, cached)
            spent.update(self._ask(loader, part=part, **how))
            wrong = self._ask(loader, "wrong_tensors", pieces=expected[number]) if expected else []
            self._release(loader, part)
            if wrong:
                names = ", ".join(f"`{name}`" for name in wrong[:3]) + (", ..." if len(wrong) > 3 else "")
                cause = f"{len(wrong)} of the {self.model.tensors} tensors did not match the files: {names}."
                raise WrongData(cause, "Unless the files changed during the run, do not trust this loader here.")
        ns, from_device = spent["ended_ns"] - spent["began_ns"], spent["device_bytes"] / self.size
        return Round(self.size, ns / 1e9, spent["cpu_ns"] / ns, from_device, began, time.time())

    def _prepare(self, part: Part, cached: bool) -> None:
        if not self.storage.in_memory:
            (bring_into_cache if cached else drop_from_cache)(part)

    def _release(self, loader: Loader, part: Part) -> None:
        """Free the tensors, and let no later load pay for that."""
        self._ask(loader, "release")
        if self.gpu is not None:
            time.sleep(sum(extent.end - extent.start for extent in part) / _FREED_BYTES_A_SECOND)

    def _by_core(self, settings: Case, cached: bool) -> dict[str, Any]:
        return {"method": "load_by_core", "settings": settings.as_json(), "direct": self.storage.direct and not cached}

    def _settle(self, cached: bool, keep: bool) -> Case:
        """The core's fastest settings, for a load that keeps its bytes or for the storage alone."""

        def speed(settings: Case, seconds: float) -> float:
            self.tell("model_load: choosing the settings")
            if not cached:
                self._prepare(self.parts[0], cached)
                seconds *= 2  # a disk's speed wanders
            try:
                spent = self._ask(
                    OWN, part=self.parts[0], keep=keep, seconds=seconds, **self._by_core(settings, cached)
                )
                self._release(OWN, self.parts[0])
            except Failure:
                return 0  # if they all fail, the first runs and says why
            return Round.of([spent]).mib_per_s

        self._prepare(self.parts[0], cached)
        base = self.settings if keep else replace(self.settings, target="host", gpus=())
        shapes = (replace(base, block_size=block) for block in (_CACHED_BLOCKS if cached else _COLD_BLOCKS))
        field = (each for shape in shapes for each in candidates(shape, kernel.works))
        return race(sorted(field, key=lambda each: (each.engine == "posix", each.threads)), speed)

    def _worker(self, loader: Loader) -> WorkerProcess:
        if loader.label not in self._workers:
            self._workers[loader.label] = WorkerProcess({}, "hostagent.bench.model.child")
            if loader is OWN:
                self._free_on_gpu = self._ask(loader, "open_core", gpu=self.gpu)
            else:
                dtypes = sorted({tensor.dtype for shard in self.model.shards for tensor in shard.tensors})
                self.about[loader.label] = self._ask(
                    loader, "open_library", label=loader.label, gpu=self.gpu, dtypes=dtypes
                )
        return self._workers[loader.label]

    def _ask(self, loader: Loader, method: str, **arguments: Any) -> Any:
        worker = self._worker(loader)
        try:
            worker.send(method, **arguments)
            return worker.answer(_PATIENCE_SECONDS + self.size / _FEWEST_BYTES_A_SECOND)
        except BaseException:
            self.end(loader)
            raise


def _examined(path: str) -> Storage:
    try:
        return examine_file(path)
    except Failure:  # with no O_DIRECT, dropping its pages still makes a file cold
        return Storage(path, mount_holding(path).type, False, 0)
