"""Results for the tests of `report`."""

import io
import json

from hostagent.base.terminal import Terminal
from hostagent.bench.measurement import Measurement
from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.terminal.fleet import show_fleet
from kit.cli import ROOT
from kit.simulated_fleet import Fault

SAMPLE = json.loads((ROOT / "tests/samples/result-1.json").read_text())


FAULTS = {3: Fault(0.45, pcie_width=8), 7: Fault(0.25, runs=4, kernel="6.12.9", firmware="2.2")}


MARKUP = '=1+1 </script></svg><img src=x onerror="window.ran=1"> $\\frac$ \x1b[2J\u65e5\u672c'


def shown(path, *chosen):
    show_fleet(Terminal(stream := io.StringIO()), FleetReport(path), chosen)
    return stream.getvalue()


def sweep():
    grid = [(depth, 128 << 10 << power) for depth in (8, 16, 32) for power in range(4)]
    results = [SAMPLE["results"][0] | {"queue_depth": d, "block_size": b, "mib_per_s": d * b / 4096} for d, b in grid]
    results[0] |= {"status": "failed", "reason": MARKUP, "mib_per_s": None}
    return SAMPLE | {"kind": "sweep", "results": results, "verdicts": [{"text": "The disk is the limit."}]}


def flagged(folder):
    return {(finding.host, finding.kind) for finding in FleetReport(folder).findings}


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def probed(folder, host, day, value, **row):
    """A result file with one row of a probe's."""
    figures = {"value": value, "interval": (value * 0.999, value * 1.001)}
    measurement = Measurement(**{"probe": "launch", "name": "launch", "unit": "ms", "better": "lower"} | figures | row)
    started, facts = f"2026-10-{day:02}T00:00:00Z", SAMPLE["host"] | {"hostname": host}
    document = {"schema": 1, "started": started, "host": facts, "results": [measurement.as_json()]}
    (folder / f"{host}-{day}.json").write_text(json.dumps(document))
