"""Run cases, and keep their files and processes from one to the next."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hostagent.base.errors import Failure

from ..measurement import Measurement
from . import kernel
from .admission import Admission
from .case import CORE_ENGINES, CUFILE_ENGINES, TORCH_ENGINES, Case, Unavailable
from .core.bindings import library
from .gds import gds_counters, without_compatibility_mode
from .outcome import measured, unmeasured
from .processes import WorkerProcess
from .sampling import Round, Sampler, watched_rounds
from .scratch import ScratchFiles
from .search.candidates import candidates
from .search.race import race

_WARM_UP_SECONDS = 0.25


class Runner:
    def __init__(self, tell: Callable[[str], None] = lambda _: None) -> None:
        self.admission = Admission()
        self.tell = tell
        self.works = functools.cache(kernel.works)
        self.files = ScratchFiles()
        # They stay for later cases, because loading CUDA takes a second.
        self._workers: dict[tuple[object, ...], WorkerProcess] = {}
        self._has_gds: dict[tuple[object, ...], bool] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Runner":
        library()
        return self

    def __exit__(self, *_: object) -> None:
        self._end(list(self._workers))
        self.files.close()
        self._cleanup.close()

    @functools.cached_property
    def _strict_environment(self) -> dict[str, str]:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hostagent-"))
        return without_compatibility_mode(Path(folder))

    def run(self, case: Case, starts: Sequence[float] = ()) -> Measurement:
        """Measure an admitted case, each sample from its Unix time in `starts`. A failure is a result too."""
        left_open = case.left_open
        try:
            case = self.settle(case)
            with self.sampler(case) as sampler:
                self.tell(f"{case.name}, {case.engine}: warming up")
                sampler.sample(min(case.seconds, _WARM_UP_SECONDS))
                take = functools.partial(self._verified_round, sampler, starts)
                rounds = watched_rounds(take, case.repeats, may_retake=not starts)  # other hosts keep to `starts`
            storages = {place: self.admission.storage(case, place) for place in case.places}
            return measured(case, rounds, storages, sampler.data_path, left_open)
        except Failure as failure:
            return unmeasured(case, failure, left_open)

    def settle(self, case: Case) -> Case:
        """Choose what the case leaves open."""
        self._check_engine(case)
        # A disk must see the block size that the result names. In memory, a read is only a copy by the CPU.
        in_memory = all(self.admission.storage(case, place).in_memory for place in case.places)
        return race(candidates(case, self.works), self._try, in_pieces=in_memory)

    def glance(self, case: Case, seconds: float | None, count: int = 1, *, copies_only: bool = False) -> list[Round]:
        """Samples of a settled case that are not verified: for choosing and comparing, never a result."""
        with self.sampler(case, copies_only=copies_only) as sampler:
            return [sampler.sample(seconds) for _ in range(count)]

    @contextlib.contextmanager
    def sampler(self, case: Case, *, copies_only: bool = False, strict: bool | None = None) -> Iterator[Sampler]:
        self._check_engine(case)
        strict = self._gds_works(case) if strict is None else strict
        members = case.members()
        storages = [self.admission.storage(case, place) for place, _ in members]
        files: Sequence[tuple[str, int | None]] = [(str(case.file), None)] * len(members)
        if not case.file:
            assert case.size
            to_read = case.op == "read" and case.engine not in TORCH_ENGINES
            provided = self.files.provide(storages, case.size, to_read=to_read, named=case.engine in CUFILE_ENGINES)
            files = [(scratch.path, scratch.seed) for scratch in provided]
        family = "core" if case.engine in CORE_ENGINES else case.engine
        keys = [(family, n, gpu, strict) for n, (_, gpu) in enumerate(members)]
        environment = self._strict_environment if strict else {}
        for key in keys:
            self._workers[key] = self._workers.get(key) or WorkerProcess(environment, "hostagent.bench.storage.child")
        sampler = Sampler(case, [self._workers[key] for key in keys])
        common = {"case": case.as_json(), "size": case.size, "strict": strict, "copies_only": copies_only}
        assignments = [
            common | {"gpu": gpu, "place": storage.path, "path": path, "file_seed": seed, "direct": storage.direct}
            for (_, gpu), (path, seed), storage in zip(members, files, storages, strict=True)
        ]
        try:
            sampler.open(assignments)
            counted = gds_counters()
            yield sampler
            if sampler.data_path == "gds" and counted is not None and counted == gds_counters():
                sampler.data_path = "unknown"  # cuFile did not fall back, and yet nvidia-fs saw nothing
            sampler.close()
        except BaseException:
            self._end(keys)
            raise

    def _end(self, keys: Sequence[tuple[object, ...]]) -> None:
        for key in keys:
            self._workers.pop(key).end()

    def _try(self, candidate: Case, seconds: float) -> float:
        self.tell(f"{candidate.name}: choosing the settings")
        try:
            return self.glance(candidate, seconds)[0].mib_per_s
        except Failure:
            return 0  # if they all fail, the first runs and says why

    def _verified_round(self, sampler: Sampler, starts: Sequence[float], number: int) -> Round:
        case = sampler.case
        self.tell(f"{case.name}, {case.engine}: sample {number + 1} of {case.repeats}")
        sample = sampler.sample(None if case.op == "write" else case.seconds, starts[number] if starts else None)
        sampler.verify()
        return sample

    def _check_engine(self, case: Case) -> None:
        if case.engine in kernel.PROBES and not self.works(case.engine):
            kernel.PROBES[case.engine]()
        if case.engine in CUFILE_ENGINES and case.target == "host":
            raise Unavailable(f"{case.engine} is for GPU memory, and the target is host memory.", "Run it with a GPU.")
        if case.engine == "torch_fast" and case.op == "read":
            raise Unavailable("torch_fast only writes.", "Give --op write, or --engine torch.")

    def _gds_works(self, case: Case) -> bool:
        """cuFile falls back in silence. The proof is a verified read in a process where it may not."""
        if case.engine not in CUFILE_ENGINES:
            return False
        key = case.engine, case.places, case.gpus
        if key not in self._has_gds:
            _ = self._strict_environment  # settings that cannot be read prove nothing either way
            try:
                with self.sampler(replace(case, op="read"), strict=True) as sampler:
                    sampler.sample(0.01)
                    sampler.verify()
                self._has_gds[key] = True
            except Failure:
                self._has_gds[key] = False
        return self._has_gds[key]
