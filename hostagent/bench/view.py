"""A benchmark's results on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.terminal import Terminal
from hostagent.base.values import figure, readable_bytes

from .disturbance import in_words
from .measurement import MODEL_LOAD, STORAGE, Measurement, measurements_in

_HEADINGS = ("case", "engine", "threads", "depth", "MiB/s", "95% interval", "IOPS", "p50 us", "p99 us", "cores", "path")
_OF_A_MODEL = ("loader", "cache", "seconds", "MiB/s", "95% interval", "of the limit", "cores", "bound", "path")
# Shown only where the results differ in them.
_SOMETIMES = ("processes", "submit", "overlap", "size", "buffer_size")


def _row(result: Mapping[str, Any]) -> list[str]:
    latency = result["latency_us"] or {}
    ends = [result["source"], result["data_path"]][:: -1 if result["op"] == "write" else 1]
    return [
        result["case"],
        result["engine"] + ("+sqpoll" if result.get("sqpoll") else ""),
        figure(result["threads"]),
        figure(result["queue_depth"]),
        figure(result["mib_per_s"]) or result["status"],
        " to ".join(map(figure, result["ci95"] or ())),
        *map(figure, (result["iops"], latency.get("p50"), latency.get("p99"), result.get("cpu_cores"))),
        " > ".join(ends) if result["status"] == "ok" else "",
    ]


def _setting(name: str, value: Any) -> str:
    return "" if value is None else readable_bytes(value) if name.endswith("size") else str(value)


def _storage_rows(document: Mapping[str, Any], *, of_model: bool = False) -> list[Mapping[str, Any]]:
    found = measurements_in(document)
    return [each.settings for each in found if each.probe == STORAGE and (each.name == MODEL_LOAD) == of_model]


def show_heading(terminal: Terminal, document: Mapping[str, Any]) -> None:
    for first in _storage_rows(document)[:1]:
        gpus = sorted({part["gpu"] for part in first.get("parts", ())} - {None}) or [first["gpu"]]
        target = "host memory" if first["target"] == "host" else f"GPU {', '.join(map(str, gpus))}"
        place = first.get("file") or first["dir"]
        terminal.say(
            f"Benchmark of {place} ({readable_bytes(first['size'])}) and {target}, {document['started']}", "bold"
        )


def show_remarks(terminal: Terminal, document: Mapping[str, Any]) -> None:
    reasons: dict[str, dict[str, None]] = {}
    for result in document["results"]:
        if result["reason"]:
            engines = reasons.setdefault(f"{result['status']}: {result['reason']}", {})
            engines[result.get("engine") or result["case"]] = None
    for reason, engines in reasons.items():
        terminal.say(f"{', '.join(engines)} {reason}", "red" if reason.startswith("failed") else "yellow")
    for each in measurements_in(document):
        if each.disturbances:
            name = " on ".join(filter(None, (each.name, each.of_what or each.settings.get("engine"))))
            terminal.say(f"{name} was disturbed: {in_words(each.disturbances)}.", "yellow")
    for note in document.get("notes", ()):
        terminal.say(note, "yellow")
    for verdict in document.get("verdicts", ()):
        terminal.say(verdict["text"])
        if best := verdict.get("best"):
            terminal.say(f"\n{best['python']}\n" + (f"\n{best['vllm']}\n" if best["vllm"] else ""), "cyan")


def show_benchmark(terminal: Terminal, document: Mapping[str, Any]) -> None:
    if results := _storage_rows(document):
        show_heading(terminal, document)
        _show_storage(terminal, results)
    if loads := _storage_rows(document, of_model=True):
        _show_model(terminal, loads, document["started"])
    if others := [each for each in measurements_in(document) if each.probe != STORAGE]:
        headings = "probe", "subject", "median", "95% interval", "unit", "better", "verified"
        terminal.table(headings, map(_probe_row, others), right=headings[2:4])
    show_remarks(terminal, document)


def _show_model(terminal: Terminal, loads: Sequence[Mapping[str, Any]], started: str) -> None:
    first, rows = loads[0], []
    target = "host memory" if first["target"] == "host" else f"GPU {first['gpu']}"
    contents = f"{first['tensors']:,} tensors, {readable_bytes(first['size'])}"
    terminal.say(f"Load of {first['file']} ({contents}) into {target}, {started}", "bold")
    for load in loads:
        loader = load["engine"] + (f" ({load['backend']})" if load["backend"] else "")
        if load["status"] != "ok":
            rows.append([loader, "", load["status"]])
            continue
        for cache, it in (("cold", load), ("warm", load["cached"])) if load["cached"] else (("tmpfs", load),):
            speed = figure(it["seconds"]), figure(it["mib_per_s"]), " to ".join(map(figure, it["ci95"] or ()))
            path = f"{it['source']} > {load['data_path']}"
            rows.append(
                [loader, cache, *speed, f"{it['share_of_limit']:.0%}", figure(it["cpu_cores"]), it["bound"], path]
            )
    terminal.table(_OF_A_MODEL, rows, right=_OF_A_MODEL[2:-2])
    if any(load["verified"] for load in loads):
        terminal.say("Verified after each sample: every byte of every tensor.", "dim")


def _probe_row(each: Measurement) -> list[str]:
    figures = figure(each.value) or each.status, " to ".join(map(figure, each.interval or ()))
    return [each.name, each.of_what, *figures, each.unit, each.better, "yes" if each.verified else "no"]


def _show_storage(terminal: Terminal, results: Sequence[Mapping[str, Any]]) -> None:
    varied = [name for name in _SOMETIMES if len({result.get(name) for result in results} - {None}) > 1]
    rows = []
    for result in results:
        rows.append([*_row(result), *(_setting(name, result.get(name)) for name in varied)])
        for part in result["parts"] if len(result.get("parts", ())) > 1 else ():
            where = part["dir"] + ("" if part["gpu"] is None else f", GPU {part['gpu']}")
            rows.append(["", "", "", "", figure(part["mib_per_s"]), *[""] * 5, where])
    terminal.table([*_HEADINGS, *varied], rows, right=_HEADINGS[2:-1])
    if any(result["verified"] for result in results):
        terminal.say("Verified after each sample: the last blocks read, and all that was written.", "dim")
