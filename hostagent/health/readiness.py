"""Before a long benchmark, with doctor's own checks and fixes."""

import importlib.util
import os
from collections.abc import Sequence

from hostagent.base.errors import Failure
from hostagent.bench.storage.case import TORCH_ENGINES, Case
from hostagent.system.facts import Facts

from .running import examine


def require_ready(cases: Sequence[Case], *, every_engine: bool) -> None:
    """With `every_engine`, one that cannot run is no reason to stop."""
    facts, engines = Facts(), set() if every_engine else {case.engine for case in cases}
    names = ["compiler", *sorted(engines & {"libaio", "io_uring", "kvikio", "cufile"})]
    if facts.gpus and os.environ.get("CUDA_VISIBLE_DEVICES") != "" and any(case.target != "host" for case in cases):
        names.append("cupy")
    if engines & set(TORCH_ENGINES) and not importlib.util.find_spec("torch"):
        raise Failure("PyTorch is not installed.", "Install torch beside hostagent.")
    findings = examine(facts, names, cases[0].dirs[0])
    if failed := [f"{each.name}: {each.detail} {each.fix}" for each in findings if not each.passes]:
        raise Failure("\n".join(failed))
