"""The node_exporter textfile: the newest benchmark, and the last provisioning run.

The benchmark service writes it before and after each run, and so do `provision` and the gate.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import FULL_TIER, RESULTS, STATE
from hostagent.base.version import __version__
from hostagent.bench import standing
from hostagent.bench.measurement import STORAGE, measurements_in
from hostagent.bench.request import Installed, Request
from hostagent.bench.standing import Standing
from hostagent.system import stored
from hostagent.system.files import Files

from .engine.journal import last_run

FILE = "hostagent.prom"
# Where Debian's and Ubuntu's prometheus-node-exporter looks.
_EXPORTERS_FOLDER = Path("/var/lib/prometheus/node-exporter")
_MIB = 1 << 20
_HELP = {
    "build_info": "The version of hostagent that wrote this file.",
    "provision_last_run_timestamp_seconds": "When the last provisioning run started. time() minus this is its age.",
    "provision_last_run_duration_seconds": "How long the last provisioning run took.",
    "provision_last_run_success": "1 if the last provisioning run succeeded.",
    "provision_last_run_steps": "The steps of the last provisioning run, by status.",
    "health_timestamp_seconds": "When the gate last checked the host. time() minus this is its age.",
    "health_verdict": "1 for the host's verdict, and 0 for the others.",
    "health_check": "1 for each check's worst status.",
    "health_worker_drained": "1 if the worker is drained.",
    "health_phase": "1 for the host's phase, and 0 for the others.",
    "health_repairs": "How often each remedy has run on this machine.",
    "bench_last_run_timestamp_seconds": "When the newest benchmark result was started. time() minus this is its age.",
    "bench_last_run_success": "1 if the service's last run gave a result, and that met every floor.",
    "bench_case_success": "1 if the case gave a figure.",
    "bench_case_info": "How the case ran.",
    "bench_bytes_per_second": "The median throughput.",
    "bench_low_bytes_per_second": "The low end of the throughput's 95% interval.",
    "bench_high_bytes_per_second": "The high end of the throughput's 95% interval.",
    "bench_floor_bytes_per_second": "The configured floor.",
    "bench_value": "The median of a probe other than storage, in its `unit`.",
    "bench_low_value": "The low end of its 95% interval.",
    "bench_high_value": "The high end of its 95% interval.",
    "bench_floor_value": "Its configured floor, or where lower is better its limit.",
    "bench_operations_per_second": "Reads or writes in a second.",
    "bench_latency_seconds": "The latency of one read or write, by percentile.",
}
_PERCENTILES = {"p50": "50", "p90": "90", "p99": "99", "p999": "99.9"}

Document = Mapping[str, Any]
Sample = tuple[str, Mapping[str, object], float]


def _of_run(run: Document) -> Iterator[Sample]:
    yield "provision_last_run_timestamp_seconds", {}, stored.seconds(run["started"])
    if run["status"] not in ("running", "rebooting"):
        yield "provision_last_run_duration_seconds", {}, run["seconds"]
        yield "provision_last_run_success", {}, run["status"] != "failed"
        for status in "ok", "changed", "skipped", "warned", "failed":
            yield "provision_last_run_steps", {"status": status}, run["counts"].get(status, 0)


def _of_the_gate() -> Iterator[Sample]:
    if (FULL_TIER / "health").exists():  # or the run need not import it
        from hostagent.health.gate import record

        state = record.load()
        if state.last_check:
            yield from _of_health(state.last_check.as_json())
            for phase in type(state.phase):
                yield "health_phase", {"phase": phase}, phase is state.phase
            for remedy, count in state.tally.items():
                yield "health_repairs", {"remedy": remedy}, count


def _of_health(health: Document) -> Iterator[Sample]:
    yield "health_timestamp_seconds", {}, stored.seconds(health["checked"])
    for verdict in "fit", "unfit", "unknown":
        yield "health_verdict", {"verdict": verdict}, verdict == health["verdict"]
    worst_last = sorted(health["checks"], key=lambda each: ("ok", "warn", "unknown", "fail").index(each["status"]))
    for check in {each["name"]: each for each in worst_last}.values():
        yield "health_check", {"check": check["name"], "status": check["status"], "action": check["action"]}, 1
    for worker in health["workers"]:
        yield "health_worker_drained", {"worker": worker["name"]}, worker["state"] == "drained"


def _of_standing(standing: Standing, request: Request) -> Iterator[Sample]:
    if standing.is_at_fault or not standing.running:  # after a power cut, nobody would take a 1 back
        yield "bench_last_run_success", {}, not standing.is_at_fault
    for case, least in request.floor.items():
        yield _figure("floor_", {"case": case}, least, as_bytes=case not in request.probes)
    if standing.result:
        yield "bench_last_run_timestamp_seconds", {}, stored.seconds(standing.result["started"])
    for each in measurements_in(standing.result) if standing.result else ():
        labels = {"case": each.name, "subject": each.subject, "settings": each.setup, "unit": each.unit}
        labels["better"] = each.better
        if is_storage := each.probe == STORAGE:
            # `auto` may choose another engine next time, which must not start a new series.
            engine = "auto" if request.engine == "auto" else each.settings["engine"]
            labels = {"case": each.name, "engine": engine, "dir": each.subject, "target": each.settings["target"]}
            yield from _of_storage(each.settings, labels)
        yield "bench_case_success", labels, each.status == "ok"
        for kind, value in zip(("", "low_", "high_"), (each.value, *(each.interval or ())), strict=False):
            if value is not None:
                yield _figure(kind, labels, value, as_bytes=is_storage)


def _figure(kind: str, labels: Mapping[str, object], value: float, *, as_bytes: bool) -> Sample:
    if as_bytes:
        return f"bench_{kind}bytes_per_second", labels, round(value * _MIB)
    return f"bench_{kind}value", labels, value


def _of_storage(settings: Document, labels: dict[str, str]) -> Iterator[Sample]:
    how = {"chosen_engine": settings["engine"], "source": settings["source"], "data_path": settings["data_path"]}
    yield "bench_case_info", labels | how, 1
    if settings["iops"] is not None:
        yield "bench_operations_per_second", labels, settings["iops"]
    for name, percentile in _PERCENTILES.items():
        if name in (settings["latency_us"] or ()):
            yield "bench_latency_seconds", labels | {"percentile": percentile}, settings["latency_us"][name] / 1e6


def _quoted(value: object) -> str:
    text = str(value).encode(errors="replace").decode()
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def metrics_text(samples: Iterable[Sample]) -> str:
    # By their labels, because one repeated series makes node_exporter complain at every scrape.
    families: dict[str, dict[str, float]] = {name: {} for name in _HELP}
    for name, labels, value in ("build_info", {"version": __version__}, 1), *samples:
        written = ",".join(f"{label}={_quoted(text)}" for label, text in labels.items())
        families[name][f"{{{written}}}" if written else ""] = value
    return "".join(
        f"# HELP hostagent_{name} {_HELP[name]}\n# TYPE hostagent_{name} gauge\n"
        + "".join(f"hostagent_{name}{labels} {float(value):.15g}\n" for labels, value in series.items())
        for name, series in families.items()
        if series
    )


def write_metrics(complain: Callable[[str], None]) -> None:
    """Write the textfile, and the host's standing beside its results. An error here never fails a run.

    A source that is damaged is left out, so that it keeps no other's old value alive.
    """
    samples: list[Sample] = []
    folder = _EXPORTERS_FOLDER if _EXPORTERS_FOLDER.is_dir() else STATE
    with _complaining(complain):
        if run := last_run(STATE):
            samples += _of_run(run)
    with _complaining(complain):
        samples += _of_the_gate()
    with _complaining(complain):
        if installed := Installed.load():
            folder = Path(installed.metrics_dir or folder)
            found = standing.standing(installed, lambda _: None)
            samples += _of_standing(found, installed.request)
            stored.save(RESULTS / standing.FILE, found.document(), 0o644)
    with _complaining(complain):
        try:
            Files().write(str(folder / FILE), metrics_text(samples), mode=0o644)
        except (Failure, OSError):  # on a full disk, no metric is better than an old one
            (folder / FILE).unlink(missing_ok=True)
            raise
        for other in {_EXPORTERS_FOLDER.resolve(), STATE.resolve()} - {folder.resolve()}:
            (other / FILE).unlink(missing_ok=True)


@contextmanager
def _complaining(complain: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        complain(f"the metrics were not written in full: {explain(error)}")
