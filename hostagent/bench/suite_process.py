"""Run a suite in a process of its own, under the Python that has CuPy. The agent's Python may not."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import PACKAGE
from hostagent.system import commands
from hostagent.system.gpus import gpu_environment, python_with_cupy

from .exclusive import machine_to_itself
from .model.case import ModelCase
from .results import Document
from .storage.admission import every_gpu
from .storage.case import Case
from .suite import run_suite

_START = "import sys; sys.path[0] = sys.argv[1]; from hostagent.bench.suite_process import main; main()"
_PROGRESS = "@@progress "


@dataclass(frozen=True)
class Suite:
    probes: list[str]
    # The fields of each `Case`, and of a `ModelCase`.
    cases: list[dict[str, Any]]
    model: dict[str, Any] | None = None
    every_gpu: bool = False
    # Also measure what bounds each storage case.
    bounds: bool = True


def run_apart(asked: Suite, tell: Callable[[str], None], timeout: float) -> Document:
    """If `tell` raises, the suite is stopped."""

    def hear(lines: str) -> None:
        for line in lines.splitlines():
            if line.startswith(_PROGRESS):
                tell(line.removeprefix(_PROGRESS))

    argv = [python_with_cupy(), "-c", _START, str(PACKAGE.parent), json.dumps(vars(asked))]
    answer = json.loads(
        commands.run(argv, env=gpu_environment(), timeout=timeout, on_lines=hear).stdout.splitlines()[-1]
    )
    if "error" in answer:
        raise Failure(answer["error"])
    return dict(answer)


def main() -> None:
    def tell(text: str) -> None:
        print(_PROGRESS + " ".join(text.split()), file=sys.stderr, flush=True)

    asked = Suite(**json.loads(sys.argv[2]))
    try:
        gpus: dict[str, Any] = {"gpus": every_gpu()} if asked.every_gpu else {}
        cases = [Case(**case | gpus) for case in asked.cases]
        model = ModelCase(**asked.model | gpus) if asked.model else None
        with machine_to_itself(tell):
            answer = run_suite(asked.probes, cases, tell, model=model, bounds=asked.bounds)
    except Exception as error:
        answer = {"error": explain(error)}
    print(f"\n{json.dumps(answer)}")
