"""bench, sweep and tune."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostagent.agent.jobs import Bench
from hostagent.base.errors import Failure, explain
from hostagent.base.values import figure
from hostagent.bench import results
from hostagent.bench.measurement import measurements_in
from hostagent.bench.model.case import ModelCase
from hostagent.bench.storage.case import Case
from hostagent.bench.view import show_benchmark, show_heading, show_remarks
from hostagent.controller.report.terminal.hosts import show_measurements

from ._cases import NO_RESULTS, CaseFlags, list_cases, running, seconds
from ._command import FAILED, FINE, Call, comma_list, command, flag
from ._hosts import ConfigFlags, HostFlags, answer, run_on_hosts, show_what_is_left

if TYPE_CHECKING:
    from hostagent.bench.probes.storage import Timetable


@dataclass(frozen=True)
class TimetableFlags:
    start_at: str | None = flag("Take the first sample at this Unix time, so that several hosts measure together.")
    slot: str | None = flag(
        "With --start-at, the seconds from one sample's start to the next. Default: --seconds plus 1."
    )

    def timetable(self, cases: Sequence[Case]) -> "Timetable | None":
        from hostagent.bench.probes.storage import Timetable

        if self.start_at is None:
            return None
        slot = seconds("slot", self.slot) if self.slot else max(case.seconds for case in cases) + 1
        return Timetable(seconds("start-at", self.start_at, most=time.time() + 86400), slot)


@dataclass(frozen=True)
class ProbeFlags:
    probe: str | None = flag(
        "What to measure, comma-separated: storage (the default), noise, gemm, gpu_memory, host_to_gpu, or your own."
    )
    model: str | None = flag("Measure how fast this model loads: a .safetensors file, its index, or their folder.")
    loader: str | None = flag("auto, all, or some of hostagent, safetensors, fastsafetensors, runai, instanttensor.")
    window: str | None = flag("The most of the model to hold at once. Default: what the memory has room for.")

    @property
    def loaders(self) -> tuple[str, ...]:
        return ("auto",) if self.loader is None else tuple(comma_list("loader", self.loader.lower()))

    def model_case(self, flags: CaseFlags) -> ModelCase | None:
        if self.model is None and (self.loader, self.window) != (None, None):
            raise Failure("--loader and --window are for a model, and none was given.", "Add --model PATH.")
        return None if self.model is None else flags.model_case(self.model, self.loaders, self.window)

    def names(self, flags: CaseFlags) -> list[str]:
        from hostagent.bench.probes import PROBES

        implied = ["storage"] * (self.model is None and self.probe is None) + ["model_load"] * (self.model is not None)
        named = [] if self.probe is None else comma_list("probe", self.probe)
        names = list(dict.fromkeys(map(PROBES.known, named + implied)))
        shared = ("out", *(("target", "gpu", "repeats", "seconds") if self.model is not None else ()))
        if "storage" not in names and flags != CaseFlags(**{name: getattr(flags, name) for name in shared}):
            raise Failure(
                "the flags of storage cases were given, and storage is not measured.", "Add storage to --probe."
            )
        return names


@command(NO_RESULTS)
def bench(
    call: Call, flags: CaseFlags, together: TimetableFlags, which: ProbeFlags, source: ConfigFlags, where: HostFlags
) -> int:
    """Measure storage to GPU, or a model's load. A comma list in a flag gives several cases."""
    from hostagent.bench.suite import run_suite

    source.extensions()
    if where.hosts is not None:
        if flags.log_dir or flags.out or together != TimetableFlags():
            raise Failure("--hosts does not go with --out, --log-dir or --start-at.", "Use --json, or `pod.bench`.")
        return _bench_hosts(call, flags, which, source, where)
    probes, cases, model = which.names(flags), flags.cases(), which.model_case(flags)
    if call.dry:
        return list_cases(call, cases if "storage" in probes else [], model)
    output, log, timetable = flags.output(), flags.logs(call), together.timetable(cases)
    with running(call) as shown:
        document = run_suite(probes, cases, shown.tell, timetable, model)
    with _keeping(call, document, output, log):
        show_benchmark(call.terminal, document)
    return _finish(call, flags, document, every_loader="all" in which.loaders)


def _bench_hosts(call: Call, flags: CaseFlags, which: ProbeFlags, source: ConfigFlags, where: HostFlags) -> int:
    from hostagent.bench.suite import passed
    from hostagent.bench.suite_process import Suite

    for path in *(flags.dir or "/").split(","), flags.file or "/", which.model or "/":
        if not path.strip().startswith("/"):
            raise Failure(f"`{path}` is relative, and with --hosts it names a place on each host.", "Start it with /.")
    shared = replace(flags, gpu=None) if flags.every_gpu else flags
    cases, model = shared.cases(), which.model_case(shared)
    suite = Suite(
        which.names(shared), [case.as_json() for case in cases], vars(model) if model else None, flags.every_gpu
    )
    targets = where.targets(inventory := source.inventory())
    if call.dry:
        return list_cases(call, cases if "storage" in suite.probes else [])
    outcomes = run_on_hosts(call, where, targets, lambda _: Bench(vars(suite)), source.extensions())
    for outcome in (each for each in outcomes if each.succeeded):
        if not passed(outcome.answers["benchmark"], every_engine=not (flags.every_engine or "all" in which.loaders)):
            reasons = (row["reason"] for row in outcome.answers["benchmark"]["results"])
            outcome.status, outcome.error = "failed", next(filter(None, reasons), "nothing was measured.")
    code = answer(call, outcomes)
    show_measurements(call.terminal, outcomes)
    show_what_is_left(call, "bench", inventory, outcomes, flags, which, source, where)
    return code


@command(NO_RESULTS)
def sweep(call: Call, flags: CaseFlags) -> int:
    """Measure a grid of settings. By default: libaio writes, at 5 depths and 8 block sizes. It resumes."""
    from hostagent.bench.storage.search.sweep import DEFAULT_AXES, Sweep
    from hostagent.bench.storage.search.tune import flags as flags_of
    from hostagent.controller.report.terminal.heat_map import show_heat_maps
    from hostagent.health.readiness import require_ready

    cases = flags.cases(**DEFAULT_AXES | ({"op": ["read"]} if flags.file else {}))
    if call.dry:
        return list_cases(call, cases)
    require_ready(cases, every_engine=flags.every_engine)
    output, log = flags.output("hostagent-results/", resuming=True), flags.logs(call)
    assert output
    grid = Sweep(cases, output)
    if grid.document:
        call.terminal.say(f"Resuming {grid.path}: {grid.left} of {len(cases)} cases are left.")
    try:
        with running(call, grid.left) as shown:
            grid.run(shown.tell, shown.advance)
    except KeyboardInterrupt:
        call.terminal.say(
            f"Interrupted with {grid.left} of {len(cases)} cases left. The same command goes on from there."
        )
    if not grid.document.get("results"):
        raise Failure("interrupted before the first result.")
    results = grid.document["results"]
    with _keeping(call, grid.document, None, log):
        show_heading(call.terminal, grid.document)
        show_heat_maps(call.terminal, results)
    case, best = grid.best()
    if best.value:
        call.terminal.say(f"Best: {figure(best.value)} MiB/s, with {' '.join(flags_of(case))}")
    show_remarks(call.terminal, grid.document)
    call.terminal.say(f"Saved as {grid.path}")
    return _finish(call, flags, grid.document) or (FINE if grid.document["finished"] else FAILED)


@command(NO_RESULTS)
def tune(call: Call, flags: CaseFlags) -> int:
    """Find the best settings, for hostagent, DeepSpeed and KvikIO. Comma lists set what is searched."""
    from hostagent.bench.storage.search.sweep import DEFAULT_AXES
    from hostagent.bench.storage.search.tune import tune as search
    from hostagent.health.readiness import require_ready

    threads = sorted({1, min(len(os.sched_getaffinity(0)), 8)})
    operations = ["read"] if flags.file else ["read", "write"]
    defaults: dict[str, list[Any]] = {**DEFAULT_AXES, "op": operations, "threads": threads}
    cases = flags.cases(**defaults)
    if call.dry:
        return list_cases(call, cases)
    require_ready(cases, every_engine=flags.every_engine)
    output, log = flags.output(), flags.logs(call)
    with running(call) as shown:
        document = search(cases, shown.tell)
    with _keeping(call, document, output, log):
        show_benchmark(call.terminal, document)
        _show_best(call, document)
    return _finish(call, flags, document)


def _show_best(call: Call, document: dict[str, Any]) -> None:
    if best := document["best"]:
        call.terminal.say(f"\nThe best of {document['candidates']} settings, measured again above:", "bold")
        call.terminal.say(f"hostagent  {' '.join(best['flags'])}")
        call.terminal.say(f"DeepSpeed  {json.dumps(best['deepspeed'])}")
        call.terminal.say(f"KvikIO     {' '.join(f'{name}={value}' for name, value in best['kvikio'].items())}")


@contextlib.contextmanager
def _keeping(call: Call, document: dict[str, Any], output: Path | None, log: Callable[[Any], None]) -> Iterator[None]:
    """Save before anything is shown, as a reader may close the pipe. If that fails, show the figures all the same."""
    try:
        saved = output and results.save(document, output)
        for measurement in measurements_in(document):
            log(measurement)
    except (Failure, OSError) as trouble:
        yield
        call.answer(**document, error=explain(trouble))
        raise
    if saved:
        call.terminal.say(f"Saved as {saved}")
    yield


def _finish(call: Call, flags: CaseFlags, document: dict[str, Any], *, every_loader: bool = False) -> int:
    from hostagent.bench.suite import passed

    call.answer(**document)
    return FINE if passed(document, every_engine=not (flags.every_engine or every_loader)) else FAILED
