"""Every result of every run, one a row."""

from collections.abc import Iterator
from functools import lru_cache

from .analysis.history import HostHistory
from .analysis.host_facts import HostFacts
from .analysis.records import PERCENTILES, SETTINGS, Conditions, Scale
from .fleet import FleetReport
from .spreadsheet import csv_cells, csv_word

_FACTS = ("kernel", "GPU", "GPU driver", "PCIe width", "disk", "disk firmware")
_HEADINGS = (
    *("host", "started", "kind", *SETTINGS, "status", "reason", "mib_per_s", "ci95_low", "ci95_high", "iops"),
    *(f"latency_{name}_us" for name in PERCENTILES),
    *("flags", "kernel", "gpu_name", "gpu_driver", "pcie_width", "disk", "disk_firmware", "result_file"),
    *("value", *Scale._fields, "disturbed_by"),
)


def fleet_csv(report: FleetReport) -> Iterator[str]:
    """A host at a time: the whole is larger than all else that a report holds."""
    yield csv_cells(_HEADINGS) + "\n"
    for host in report.hosts:
        yield "".join(_rows(report, host))


def _rows(report: FleetReport, host: HostHistory) -> Iterator[str]:
    """Most cells repeat those of other rows, and are quoted once."""
    flags = {id(series[-1]): " ".join(report.flags(host.name, setup)) for setup, series in host.series.items()}
    everything = [*(each for series in host.series.values() for each in series), *host.explored]
    last, name, start, about = None, csv_word(host.name), "", ""
    for point in sorted(everything, key=lambda each: each.run.time):
        run, conditions, value, cells, _ = point
        if run is not last:
            last, start = run, f"{name},{csv_word(run.started)},{csv_word(run.kind)}"
            about = f"{_facts(run.facts)},{csv_word(report.sourced(run.file))}"
        (how, scale), figure = _conditions(conditions), str(value or "")
        speed = figure if conditions.scale.unit == "MiB/s" else ""
        yield f"{start},{how},{speed},{cells},{flags.get(id(point), '')},{about},{figure},{scale}\n"


@lru_cache(maxsize=256)
def _facts(facts: HostFacts) -> str:
    return csv_cells(map(dict(facts).get, _FACTS))


@lru_cache(maxsize=4096)
def _conditions(each: Conditions) -> tuple[str, str]:
    return csv_cells([*each.settings, each.status, each.reason]), csv_cells([*each.scale, " ".join(each.disturbed_by)])
