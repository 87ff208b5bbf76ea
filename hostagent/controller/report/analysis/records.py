"""What is kept of a result file. It is little, and shared where files agree, so that a large fleet's years fit."""

import json
import os
import stat
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple, TypeVar

from hostagent.base.errors import Failure, explain
from hostagent.bench import results
from hostagent.bench.measurement import STORAGE, Measurement, as_number, as_text
from hostagent.system import stored

from .host_facts import HostFacts, flattened, steady

T = TypeVar("T")
Document = Mapping[str, Any]
PERCENTILES = ("p50", "p90", "p99", "p999")
SHAPE = ("case", "op", "pattern", "block_size", "target", "gpu", "dir", "file", "size", "torch_format", "buffer_size")
_TUNABLE = ("engine", "threads", "queue_depth", "processes", "submit", "overlap", "sqpoll")
ASKED = (*SHAPE, *_TUNABLE)
SETTINGS = (*ASKED, "source", "data_path")
# Rows that agree in these differ only in their figures.
_DESCRIBING = (*SETTINGS, "status", "reason", "probe", "subject", "unit", "better", "backend")
DAMAGE = (Failure, OSError, LookupError, TypeError, ValueError, AttributeError, OverflowError)

# What was asked for, by the names in ASKED, and then a Scale. Only results of one setup are compared.
Setup = tuple[Any, ...]


class BenchmarkRun(NamedTuple):
    time: float
    started: str
    facts: HostFacts
    file: str
    kind: str
    # Whether the service was free to measure into host memory if no GPU worked.
    any_target: bool
    by_service: bool


class Scale(NamedTuple):
    """What a figure is of, beyond its settings."""

    probe: str
    unit: str
    better: str
    # A storage case has these among its named settings.
    subject: str
    settings: str


class Conditions(NamedTuple):
    """All of a measurement but its figures."""

    setup: Setup
    settings: tuple[Any, ...]
    scale: Scale
    status: str
    reason: str | None
    # The folders and GPUs that worked side by side, if there were several.
    parts: tuple[str, ...]
    # The kinds of disturbance that spoilt it.
    disturbed_by: tuple[str, ...]


class Figures(NamedTuple):
    # The 95% interval.
    low: float | None
    high: float | None
    iops: float | None
    latency: Sequence[float | None]


class Point(NamedTuple):
    """One measurement."""

    run: BenchmarkRun
    conditions: Conditions
    # 0 unless the status is ok.
    value: float
    # The Figures, as the CSV has them. Only the newest are needed as numbers, which take three times the room.
    cells: str
    packed_parts: bytes

    @property
    def scale(self) -> Scale:
        return self.conditions.scale

    @property
    def figures(self) -> Figures:
        low, high, iops, *latency = json.loads(f"[{','.join(cell or 'null' for cell in self.cells.split(','))}]")
        return Figures(low, high, iops, latency)

    @property
    def parts(self) -> dict[str, float]:
        """A GPU or folder that several processes used has the speed of the fastest."""
        return dict(sorted(zip(self.conditions.parts, array("d", self.packed_parts), strict=True)))

    def named_settings(self) -> dict[str, Any]:
        return dict(zip(SETTINGS, self.conditions.settings, strict=True))


class Record(NamedTuple):
    host: str
    run: BenchmarkRun
    # Each Point without its run. Plain tuples pass between processes several times faster.
    measured: list[tuple[Conditions, float, str, bytes]]
    remarks: tuple[str, ...]


def scale_of(setup: Setup) -> Scale:
    return Scale(*setup[len(ASKED) :])


def why_skipped(file: object, error: Exception) -> dict[str, str]:
    if isinstance(error, Failure | OSError):
        return {"file": str(file), "error": explain(error)}
    why = f"it lacks {error}" if isinstance(error, KeyError) else error
    return {"file": str(file), "error": f"{file} is damaged: {why}. {stored.MEND}"}


def read_records(files: Sequence[tuple[str, str | None]]) -> tuple[list[Record], list[dict[str, str]]]:
    """Each file comes with its host's name, if `collect` gave it one. Gives the skipped files too."""
    reader, records, skipped = _Reader(), [], []
    for file, _ in files:
        _read_ahead(file)
    for file, host in files:
        try:
            records.append(
                reader.record(results.checked(stored.parse(_content(file), file, results.SCHEMA), file), file, host)
            )
        except DAMAGE as error:
            skipped.append(why_skipped(file, error))
    return records, skipped


def _read_ahead(file: str) -> None:
    """The disk then fetches many files at once, which halves the time where none is cached."""
    with suppress(OSError):
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, 0, 1 << 20, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def _content(file: str) -> bytes:
    """`Files.open` vets each folder on the way, as root must on a host. That would be most of the work here."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
            raise Failure(f"{file} is not a regular file.", "Move it elsewhere.")
        return os.read(descriptor, min(found.st_size, stored.LARGEST))
    finally:
        os.close(descriptor)


class _Reader:
    def __init__(self) -> None:
        self._shared: dict[Any, Any] = {}
        self._conditions: dict[tuple[Any, ...], Conditions] = {}
        self._last_facts: dict[str, tuple[Document, HostFacts]] = {}

    def _once(self, value: T) -> T:
        shared: T = self._shared.setdefault(value, value)
        return shared

    def record(self, document: Document, file: str, host: str | None) -> Record:
        name, kind = host or as_text(document["host"]["hostname"]), as_text(document.get("kind", "bench"))
        started = datetime.fromisoformat(as_text(document["started"]).replace("Z", "+00:00"))
        time = (started if started.tzinfo else started.replace(tzinfo=timezone.utc)).timestamp()
        if not 1970 <= started.year < 3000:
            raise ValueError(f"{document['started']} is not when a run started")
        request, facts = document.get("request", {}), self._facts(name, steady(document["host"]))
        any_target = request.get("target") == "auto"
        run = BenchmarkRun(time, document["started"], facts, file, self._once(kind), any_target, "request" in document)
        points = [self._measured(row, request) for row in document["results"]]
        if kind == "sweep" and not all(each["block_size"] for each in document["results"]):
            raise ValueError("a case of the sweep has no block size")
        remarks = [*document.get("notes", ()), *(verdict["text"] for verdict in document.get("verdicts", ()))]
        return Record(name, run, points, self._once(tuple(map(as_text, remarks))))

    def _facts(self, name: str, host: Document) -> HostFacts:
        if (last := self._last_facts.get(name)) is None or last[0] != host:
            last = self._last_facts[name] = host, self._once(flattened(host))
        return last[1]

    def _measured(self, row: Document, request: Document) -> tuple[Conditions, float, str, bytes]:
        get = row.get
        storage = row if get("probe", STORAGE) == STORAGE else {}
        parts, places, packed = storage.get("parts") or (), list[tuple[str, Any]](), b""
        if len(parts) > 1:
            places = [(part["dir"], part["gpu"]) for part in parts]
            packed = array("d", [as_number(part["mib_per_s"]) or 0 for part in parts]).tobytes()
        kinds = tuple(each["kind"] for each in get("disturbances") or ())
        key = (*map(get, _DESCRIBING), str(get("chosen")), str(get("settings")), request.get("engine"), kinds, *places)
        value = as_number(get("mib_per_s" if storage else "value")) if row["status"] == "ok" else 0
        if not (conditions := self._conditions.get(key)) or (not value and row["status"] == "ok"):
            conditions = self._conditions[key] = self._conditions_of(Measurement.from_json(row), request, places)
        (low, high), latency = get("ci95") or (None, None), storage.get("latency_us") or {}
        ends = (None, None) if low is None or high is None else (low, high)
        cells = "{},{},{},{},{},{},{}".format(
            *map(as_number, (*ends, storage.get("iops"), *map(latency.get, PERCENTILES)))
        )
        return conditions, value or 0, cells.replace("None", ""), packed

    def _conditions_of(self, each: Measurement, request: Document, places: Sequence[tuple[str, Any]]) -> Conditions:
        storage: Document = {"case": each.name}
        chosen: Sequence[str] | None = ()
        subject = each.subject
        if each.probe == STORAGE:
            storage, subject, chosen = each.settings, "", each.settings.get("chosen")
            for name in "block_size", "size", "buffer_size", "queue_depth", "threads":
                as_number(storage.get(name))
        open_: Sequence[str] = chosen or ()
        if chosen is None and request:  # the service leaves all but the engine to the race
            open_ = _TUNABLE if request["engine"] == "auto" else _TUNABLE[1:]
        # The race may pick other settings next time, and with another engine all of them change.
        open_ = _TUNABLE if "engine" in open_ else open_
        scale = self._once(Scale(each.probe, each.unit, each.better, subject, each.setup))
        setup = self._once((*("auto" if name in open_ else storage.get(name) for name in ASKED), *scale))
        settings = tuple(map(storage.get, SETTINGS))
        kinds = tuple(found.kind for found in each.disturbances or () if each.is_disturbed)
        return Conditions(setup, settings, scale, each.status, each.reason, self._once(_part_names(places)), kinds)


def _part_names(places: Sequence[tuple[str, Any]]) -> tuple[str, ...]:
    """By what tells them apart."""
    folders, gpus = (len({place[side] for place in places}) > 1 for side in (0, 1))
    return tuple(" with ".join([f"GPU {gpu}"] * gpus + [as_text(folder)] * folders) for folder, gpu in places)
