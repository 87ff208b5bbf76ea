"""What the hosts said of themselves, and which hosts have gone quiet."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from hostagent.base.errors import Failure
from hostagent.bench import standing
from hostagent.system import stored

from .findings import Finding
from .history import COLLECTED, Fleet, HostHistory
from .records import BenchmarkRun

DAY = 86400
# Two missed runs, and most of the wait for a third.
_SILENT_GAPS = 3
_FEWEST_RUNS = 3


def standing_findings(fleet: Fleet) -> Iterator[Finding]:
    """A host's own word counts. Only one that did not answer the last `collect` is judged by its earlier rhythm."""
    histories = {host.name: host for host in fleet.hosts if len(_service_runs(host)) >= _FEWEST_RUNS}
    # Not today's date, or every archive would be silent. Nor later, because one host's clock may be wrong.
    newest = min(max((host.runs[-1].time for host in histories.values()), default=0), time.time())
    asked: dict[str, float] = {}
    for folder, name in fleet.folders:
        when = when_asked(folder)
        if name:
            asked[name] = when
        with fleet.skipping(folder / standing.FILE):
            if said := stored.load(folder / standing.FILE, standing.SCHEMA):
                name = name or str(said["hostname"])
                for reason in said["reasons"] if said["state"] != "disturbed" else ():
                    yield _finding("silence" if said["state"] == "silent" else "failure", name, said["judged"], reason)
                # The two clocks may differ, by less than a day.
                if said["reasons"] or stored.seconds(said["judged"]) > max(when, newest) - DAY:
                    histories.pop(name, None)
    for name, history in histories.items():
        yield from _silence(history, max(newest, asked.get(name, 0)))


def when_asked(folder: Path) -> float:
    with suppress(Failure, OSError, LookupError, TypeError, ValueError):  # early releases left the file empty
        return stored.seconds((stored.load(folder / COLLECTED, 1) or {})["asked"])
    return 0


def _service_runs(history: HostHistory) -> list[BenchmarkRun]:
    return [run for run in history.runs if run.by_service][-30:]


def _silence(history: HostHistory, now: float) -> Iterator[Finding]:
    gap, quiet = median(b.time - a.time for a, b in pairwise(_service_runs(history))), now - history.runs[-1].time
    if quiet > _SILENT_GAPS * max(gap, DAY):
        what = f"no result for {quiet / DAY:.0f} days, where it gave one every {gap / 3600:.0f} hours."
        yield _finding("silence", history.name, history.runs[-1].started, what)


def _finding(kind: str, host: str, since: object, what: object) -> Finding:
    return Finding(kind, host, (), "benchmark", None, None, str(since), str(what)[:2000], [])
