"""The node_exporter textfile: the newest benchmark, and the last provisioning run.

The benchmark service writes it after each run, and so does `provision`.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ..agent import stored
from ..agent.errors import Failure, explain
from ..agent.files import Files
from ..agent.journal import last_run
from ..agent.paths import FULL_TIER, RESULTS, STATE
from ..agent.version import __version__

_REQUEST = FULL_TIER / "bench.json"
# Where Debian's and Ubuntu's prometheus-node-exporter looks.
_EXPORTERS_FOLDER = "/var/lib/prometheus/node-exporter"
_MIB = 1 << 20
_HELP = {
    "build_info": "The version of hostagent that wrote this file.",
    "provision_last_run_timestamp_seconds": "When the last provisioning run started. time() minus this is its age.",
    "provision_last_run_duration_seconds": "How long the last provisioning run took.",
    "provision_last_run_success": "1 if the last provisioning run succeeded.",
    "provision_last_run_steps": "The steps of the last provisioning run, by status.",
    "bench_last_run_timestamp_seconds": "When the newest benchmark result was started. time() minus this is its age.",
    "bench_last_run_success": "1 if the service's last run gave a result, and that met every floor.",
    "bench_case_success": "1 if the case gave a figure.",
    "bench_case_info": "How the case ran.",
    "bench_bytes_per_second": "The median throughput.",
    "bench_low_bytes_per_second": "The low end of the throughput's 95% interval.",
    "bench_high_bytes_per_second": "The high end of the throughput's 95% interval.",
    "bench_floor_bytes_per_second": "The configured floor.",
    "bench_operations_per_second": "Reads or writes in a second.",
    "bench_latency_seconds": "The latency of one read or write, by percentile.",
}
_PERCENTILES = {"p50": "50", "p90": "90", "p99": "99", "p999": "99.9"}

Document = Mapping[str, Any]
Sample = tuple[str, Mapping[str, object], float]


def _seconds(started: str) -> float:
    return datetime.fromisoformat(started.replace("Z", "+00:00")).timestamp()


def _of_run(run: Document) -> Iterator[Sample]:
    yield "provision_last_run_timestamp_seconds", {}, _seconds(run["started"])
    if run["status"] not in ("running", "rebooting"):
        yield "provision_last_run_duration_seconds", {}, run["seconds"]
        yield "provision_last_run_success", {}, run["status"] != "failed"
        for status in "ok", "changed", "skipped", "warned", "failed":
            yield "provision_last_run_steps", {"status": status}, run["counts"].get(status, 0)


def _of_benchmark(document: Document) -> Iterator[Sample]:
    yield "bench_last_run_timestamp_seconds", {}, _seconds(document["started"])
    request = document.get("request", {})
    for result in document["results"]:
        # `auto` may choose another engine next time, which must not start a new series.
        engine = "auto" if request.get("engine") == "auto" else result["engine"]
        labels = {"case": result["case"], "engine": engine, "dir": result["dir"], "target": result["target"]}
        how = {"chosen_engine": result["engine"], "source": result["source"], "data_path": result["data_path"]}
        yield "bench_case_success", labels, result["status"] == "ok"
        yield "bench_case_info", labels | how, 1
        if result["status"] == "ok":
            yield "bench_bytes_per_second", labels, round(result["mib_per_s"] * _MIB)
            for end, speed in zip(("low", "high"), result["ci95"] or (), strict=False):
                yield f"bench_{end}_bytes_per_second", labels, round(speed * _MIB)
            if result["iops"] is not None:
                yield "bench_operations_per_second", labels, result["iops"]
            for name, percentile in _PERCENTILES.items():
                if name in (result["latency_us"] or ()):
                    yield "bench_latency_seconds", labels | {"percentile": percentile}, result["latency_us"][name] / 1e6


def _quoted(value: object) -> str:
    text = str(value).encode(errors="replace").decode()
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def metrics_text(run: Document | None, benchmark: Document | None, floor: Mapping[str, float], passed: bool) -> str:
    samples: list[Sample] = [
        ("build_info", {"version": __version__}, 1),
        ("bench_last_run_success", {}, passed),
        *(("bench_floor_bytes_per_second", {"case": case}, round(least * _MIB)) for case, least in floor.items()),
        *(_of_run(run) if run else ()),
        *(_of_benchmark(benchmark) if benchmark else ()),
    ]
    # By their labels, because one repeated series makes node_exporter complain at every scrape.
    families: dict[str, dict[str, float]] = {name: {} for name in _HELP}
    for name, labels, value in samples:
        written = ",".join(f"{label}={_quoted(text)}" for label, text in labels.items())
        families[name][f"{{{written}}}" if written else ""] = value
    return "".join(
        f"# HELP hostagent_{name} {_HELP[name]}\n# TYPE hostagent_{name} gauge\n"
        + "".join(f"hostagent_{name}{labels} {float(value):.15g}\n" for labels, value in series.items())
        for name, series in families.items()
        if series
    )


def write_metrics(complain: Callable[[str], None], *, service_passed: bool | None = None) -> None:
    """Does nothing on a host without the benchmark service. Trouble here never fails a run."""
    if not _REQUEST.exists():
        return
    from ..bench import results
    from ..bench.request import SCHEMA, Request

    try:
        written = stored.load(_REQUEST, SCHEMA) or {}
        folder = written.get("metrics_dir") or (_EXPORTERS_FOLDER if os.path.isdir(_EXPORTERS_FOLDER) else STATE)
        request = Request(**written["request"])
        documents = results.newest_first(RESULTS, lambda _: None)
        newest = next((each for each in documents if each.get("request") == request.parameters()), None)
        passed = _service_passed(service_passed) and newest is not None and not request.complaints(newest)
        text = metrics_text(last_run(STATE), newest, request.floor, passed)
        Files().write(str(Path(folder, "hostagent.prom")), text, mode=0o644)
    except (Failure, OSError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        complain(f"the metrics were not written: {explain(error)}")


def _service_passed(told: bool | None) -> bool:
    """A run that crashed or timed out leaves no result, so a mark keeps that until the next one."""
    mark = STATE / "bench-failed"
    if told is False:
        mark.touch()
    elif told:
        mark.unlink(missing_ok=True)
    return not mark.exists()
