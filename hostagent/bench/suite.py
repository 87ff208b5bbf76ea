"""Run probes into one result document."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hostagent.base.errors import Failure, explain
from hostagent.system import stored

from .host_report import host_report
from .measurement import MODEL_LOAD, STORAGE, Measurement
from .model.case import ModelCase
from .probes import PROBES, Probe
from .probes.model_load import ModelLoad
from .probes.storage import Storage, Timetable
from .results import SCHEMA, Document
from .storage.case import Case
from .watch import Watch


def new_document(probes: Sequence[Probe], kind: str) -> Document:
    host = host_report(place for probe in probes for place in probe.places)
    notes = [note for probe in probes for note in probe.notes(host)]
    began = {"schema": SCHEMA, "kind": kind, "started": stored.now()}
    return began | {"host": host, "notes": list(dict.fromkeys(notes)), "results": [], "verdicts": []}


def run_suite(
    names: Sequence[str],
    cases: Sequence[Case],
    tell: Callable[[str], None],
    timetable: Timetable | None = None,
    model: ModelCase | None = None,
    bounds: bool = True,
) -> Document:
    """`cases`, `timetable` and `bounds` are the storage probe's. Ctrl-C costs only what is being measured."""
    if STORAGE in names and PROBES.named(STORAGE) is not Storage:
        raise Failure("probes/storage.py cannot replace the built-in probe.", "Rename it.")

    def probe_named(name: str) -> Probe:
        if name == MODEL_LOAD and model:
            return ModelLoad(tell, model)
        return Storage(tell, cases, timetable, bounds) if name == STORAGE else PROBES.named(name)(tell)

    probes = list(map(probe_named, names))
    document = new_document(probes, "bench")
    for name, probe in zip(names, probes, strict=True):
        is_sampled = name in (STORAGE, MODEL_LOAD)  # those tell of each sample, and watch each
        if not is_sampled:
            tell(name)
        before = len(document["results"])
        try:
            for measurement in probe.measure() if is_sampled else _watched(probe):
                row = json.loads(json.dumps(measurement.as_json(), allow_nan=False))
                Measurement.from_json(row)  # one row that cannot be read would cost the whole file
                document["results"].append(row)
            if len(document["results"]) == before:
                raise Failure("it gave no measurement.")
            document["verdicts"] += probe.verdicts
        except KeyboardInterrupt:
            document["results"].append(probe.failed("interrupted.").as_json())
            break
        except (Exception, SystemExit) as error:
            document["results"].append(probe.failed(explain(error)).as_json())
    return document


def _watched(probe: Probe) -> Iterator[Measurement]:
    with Watch() as watch:
        for measurement in probe.measure():
            yield replace(measurement, disturbances=watch.disturbances() if measurement.value else ())


def passed(document: Document, *, every_engine: bool = True) -> bool:
    """Without `every_engine`, one that cannot run here is no failure."""
    statuses = {result["status"] for result in document["results"]}
    return "ok" in statuses and "failed" not in statuses and not (every_engine and "unavailable" in statuses)
