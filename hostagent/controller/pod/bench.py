"""The storage benchmark on every host at once."""

import json
import re
import shlex
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.errors import Failure
from hostagent.base.paths import PACKAGE
from hostagent.bench.measurement import Measurement, measurements_in
from hostagent.bench.results import save
from hostagent.bench.storage.case import DEFAULT_SIZE, Case
from hostagent.controller.fleet.shell import Shell

from .check import clock_offset
from .settings import Pod

# Below this share of a sample's time together, the hosts did not compete, and a sum would flatter the storage.
LEAST_OVERLAP = 0.5
# What a slow shared file system takes from all hosts together.
_SLOW_BYTES_PER_SECOND = 200 << 20
# A host is sent no signal when its connection ends: only a write finds out. JSON holds no NUL.
_WHILE_CONNECTED = """& job=$!
(trap '' PIPE; while printf '\\0'; do sleep 1 >/dev/null; done; kill $job) 2>/dev/null & watcher=$!
wait $job; code=$?; kill $watcher; exit $code"""


def default_timing(cases: Sequence[Case], hosts: int) -> tuple[float, float]:
    """The seconds for the hosts to prepare, and those from one sample's start to the next."""
    largest = max(0 if case.file else (case.size or DEFAULT_SIZE) * len(case.members()) for case in cases)
    filling = largest * hosts / _SLOW_BYTES_PER_SECOND
    return 15 + filling, 1 + max(2 * filling if case.op == "write" else case.seconds for case in cases)


def headings(cases: Sequence[Case]) -> list[str]:
    """Each case's name, and whatever tells it from its namesakes."""

    def heading(case: Case) -> str:
        namesakes = [other.as_json() for other in cases if other.name == case.name]
        own = [f"{key}={it}" for key, it in case.as_json().items() if it and any(o[key] != it for o in namesakes)]
        return " ".join([case.name, *own])

    return list(map(heading, cases))


def _program(shell: Shell) -> str:
    if not shell.is_local:
        return 'env PATH="$PATH:/usr/local/bin" hostagent'
    # Not -m, with which a statistics.py in the working directory would replace Python's own.
    start = "import sys; sys.path[0] = sys.argv.pop(1); from hostagent.tasks._program import main; main()"
    return shlex.join([sys.executable, "-c", start, str(PACKAGE.parent)])


def _get_ready(shell: Shell, places: Sequence[str]) -> tuple[float, float]:
    if not shell.is_local:
        shell.connect()
        if "--start-at" not in shell.run(f"{_program(shell)} --help bench").text:
            fix = "Provision it with the `benchmark` role, as `--preset bench-host` does."
            raise Failure("it has no `hostagent` command, or an older one.", fix)
    if missing := shell.run(f'for it in {shlex.join(places)}; do [ -e "$it" ] || echo "$it"; done').text:
        raise Failure(f"there is no {', '.join(missing.splitlines())}.", "Mount or make it.")
    return clock_offset(shell)


def run_everywhere(pod: Pod, given: Mapping[str, Any], lead: float, tell: Callable[[str], None]) -> list[HostOutcome]:
    """`given` are the flags of `bench`, with `dir` as a list. Each outcome has an ordinary result document."""
    # A relative path starts at the pod's home, because the hosts share no working directory.
    places = list(map(pod.path, [given["file"]] if given["file"] else given["dir"] or []))
    given = {**given, "file" if given["file"] else "dir": ",".join(places)}
    flags = [f"--{key.replace('_', '-')}{'' if it is True else f'={it}'}" for key, it in given.items() if it]
    ready = pod.shells.every(lambda shell: _get_ready(shell, places), pod.everyone, "Nothing was measured.")
    # An offset within its own doubt is noise: clocks kept by NTP agree better than SSH can show.
    offsets = {it: offset * (abs(offset) > doubt) for it, (offset, doubt) in zip(pod.everyone, ready, strict=True)}
    began = time.time()
    tell(f"{len(pod.everyone)} hosts prepare, and start together in {lead:.0f} s.")

    def measure(shell: Shell) -> HostOutcome:
        arguments = ["bench", "--json", f"--start-at={began + lead + offsets[shell]:.3f}", *flags]
        document, error = None, None
        try:
            done = shell.run(f"{_program(shell)} {shlex.join(arguments)} {_WHILE_CONNECTED}", timeout=None)
            done = replace(done, data=done.data.replace(b"\0", b""))
            answer: dict[str, Any]
            answer = json.loads(done.data) if done.data.rstrip().endswith(b"}") else {"error": done.complaint()}
            document = answer if answer.get("results") else None
            reasons = [result["reason"] for result in answer.get("results", ()) if result["reason"]]
            error = (answer.get("error") or next(iter(reasons), done.complaint())) if done.code else None
        except Failure as failure:
            error = str(failure)
        answers = {"clock_offset": round(offsets[shell], 3), "benchmark": document}
        return HostOutcome(shell.name, "failed" if error or not document else "ok", time.time() - began, error, answers)

    return [it for it in pod.shells.each(measure, pod.everyone, all_at_once=True) if not isinstance(it, Failure)]


def save_each(outcomes: Sequence[HostOutcome], folder: Path) -> list[Path]:
    saved = []
    for outcome in (outcome for outcome in outcomes if outcome.answers["benchmark"]):
        (own := folder / re.sub(r"[^\w.-]", "_", outcome.host)).mkdir(exist_ok=True)
        saved.append(save(outcome.answers["benchmark"], own))
    return saved


def totals(outcomes: Sequence[HostOutcome]) -> list[dict[str, Any]]:
    """For each case, the hosts' figures and their sum. There is no sum unless all of them measured, and together."""
    measured = [outcome for outcome in outcomes if outcome.answers["benchmark"]]
    found = []
    for results in zip(*(measurements_in(outcome.answers["benchmark"]) for outcome in measured), strict=False):
        total = {
            "case": results[0].name,
            "hosts": {outcome.host: it.value for outcome, it in zip(measured, results, strict=True)},
            **dict.fromkeys(["mib_per_s", "sustained_mib_per_s", "overlap"]),
            "reason": "a host has no figure.",
        }
        if len(measured) == len(outcomes) and all(result.value for result in results):
            total |= _together(results, [outcome.answers["clock_offset"] for outcome in measured])
        found.append(total)
    return found


def _together(results: Sequence[Measurement], offsets: Sequence[float]) -> dict[str, Any]:
    spans = [
        [
            (a - offset, b - offset, speed)
            for a, b, speed in zip(it.settings["began"], it.settings["ended"], it.samples, strict=True)
        ]
        for it, offset in zip(results, offsets, strict=True)
    ]
    overlaps, speeds = [], []
    for sample in zip(*spans, strict=False):
        starts, ends, _ = zip(*sample, strict=True)
        shortest = max(min(end - start for start, end, _ in sample), 1e-6)
        overlaps.append(max(0, min(ends) - max(starts)) / shortest)
        speeds.append(sum(speed * (end - start) for start, end, speed in sample) / max(max(ends) - min(starts), 1e-6))
    overlap = round(statistics.median(overlaps), 2)
    if overlap < LEAST_OVERLAP:
        return {"overlap": overlap, "reason": "the hosts did not measure at the same time. Raise --lead or --slot."}
    return {
        "mib_per_s": round(sum(result.merit for result in results), 1),
        "sustained_mib_per_s": round(statistics.median(speeds), 1),
        "overlap": overlap,
        "reason": None,
    }
