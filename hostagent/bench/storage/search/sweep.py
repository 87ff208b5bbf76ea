"""A grid of cases that is saved after each one, and goes on from there."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.bench import results
from hostagent.bench.measurement import Measurement, measurements_in
from hostagent.bench.probes.storage import Storage
from hostagent.bench.suite import new_document
from hostagent.system.facts import Facts, as_json

from ..bottleneck import verdicts
from ..case import Case
from .tune import as_it_ran

DEFAULT_AXES: dict[str, list[Any]] = {
    "op": ["write"],
    "engine": ["libaio"],
    "block_size": [128 << 10 << power for power in range(8)],
    "queue_depth": [8, 16, 32, 64, 128],
    "threads": [1],
    "repeats": [3],
}


class Sweep:
    """`output` is a result file, or a folder of them. An unfinished sweep of the same cases there is resumed."""

    def __init__(self, cases: Sequence[Case], output: Path) -> None:
        self._cases = cases
        identity = [[case.as_json() for case in cases], results.machine_identity(as_json(Facts()))]
        self._grid = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        self.path, self.document = self._find_unfinished(output)

    @property
    def left(self) -> int:
        return len(self._cases) - len(self.document.get("results", ()))

    def run(self, tell: Callable[[str], None], on_result: Callable[[], None]) -> None:
        probe = Storage(tell, self._cases)
        self.document = self.document or new_document([probe], "sweep") | {"grid": self._grid, "finished": False}
        with probe.runner as runner:
            for case in probe.cases[len(self.document["results"]) :]:
                self.document["results"].append(runner.run(case).as_json())
                self.path = results.save(self.document, self.path)
                on_result()
            self.document |= {"verdicts": list(verdicts(runner, [self._best(probe.cases)])), "finished": True}
        results.save(self.document, self.path)

    def best(self) -> tuple[Case, Measurement]:
        case, measurement = self._best(self._cases)
        return as_it_ran(case, measurement), measurement

    def _best(self, cases: Sequence[Case]) -> tuple[Case, Measurement]:
        return max(zip(cases, measurements_in(self.document), strict=False), key=lambda pair: pair[1].merit)

    def _find_unfinished(self, output: Path) -> tuple[Path, results.Document]:
        for path in results.own_files(output)[::-1] if output.is_dir() else filter(Path.exists, [output]):
            try:
                document = results.load(path)
            except Failure:
                continue
            if document.get("finished") is False and document["grid"] == self._grid:
                return path, document
            if document.get("finished") is False and path == output:
                cause = f"{path} holds an unfinished sweep of other cases, or of another machine."
                raise Failure(cause, "Give the same flags to resume it, or another --out.")
        return output, {}
