"""Each host's history, from a folder of result files."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hostagent.base.errors import Failure
from hostagent.base.values import readable_bytes
from hostagent.bench.measurement import STORAGE

from .. import grouped
from ..processes import in_parallel
from .host_facts import Difference, HostFacts, differences, hardware
from .records import ASKED, DAMAGE, SHAPE, BenchmarkRun, Point, Record, Scale, Setup, read_records, why_skipped

# `collect` leaves this in a folder whose name is the host's. Several hosts may call themselves `debian`.
COLLECTED = ".collected"
# A setup that a host has not run for this long, while it ran others, is no longer configured.
CURRENT_SECONDS = 7 * 86400
_FILES_AT_ONCE = 500


@dataclass
class HostHistory:
    name: str
    runs: list[BenchmarkRun] = field(default_factory=list)
    # Oldest first.
    series: dict[Setup, list[Point]] = field(default_factory=dict)
    # Sweeps and searches, whose many short cases are shown but not judged.
    explored: list[Point] = field(default_factory=list)
    # The notes and verdicts of the newest run of each kind.
    remarks: dict[str, tuple[float, tuple[str, ...]]] = field(default_factory=dict)
    # The same for all hosts of one hardware.
    labels: Mapping[Setup, str] = field(default_factory=dict)
    oddities: list[Difference] = field(default_factory=list)

    @property
    def facts(self) -> HostFacts:
        return next((run for run in reversed(self.runs) if run.kind == "bench"), self.runs[-1]).facts

    @property
    def group(self) -> str:
        return self.group_with(self.facts)

    def group_with(self, facts: HostFacts) -> str:
        """The hardware that it is compared with. An odd host stays among those that it should be like."""
        known = dict(facts)
        return hardware(known | {each.fact: each.usual for each in self.oddities if known.get(each.fact) == each.value})

    def changes(self) -> Iterator[tuple[BenchmarkRun, list[Difference]]]:
        """Each run that came with other facts, oldest first."""
        for before, after in pairwise(run for run in self.runs if run.kind == "bench"):
            if before.facts != after.facts and (changed := differences(dict(before.facts), dict(after.facts))):
                yield after, changed

    def all_remarks(self) -> list[str]:
        return list(dict.fromkeys(remark for _, remarks in self.remarks.values() for remark in remarks))

    def share_out_failures(self) -> None:
        """A probe that raised could name no subject or setting, so it failed for each that the run lacks."""
        probed = {setup: series for setup, series in self.series.items() if series[0].scale.probe != STORAGE}
        for setup, series in probed.items():
            scale = series[0].scale
            if scale.subject or scale.settings or any(point.value for point in series):
                continue
            others = [
                each for each in probed.values() if each and each is not series and each[0].scale.probe == scale.probe
            ]
            for point in series.copy():
                if lacking := [each for each in others if all(other.run is not point.run for other in each)]:
                    series.remove(point)
                    for each in lacking:
                        each.append(point._replace(conditions=point.conditions._replace(scale=each[0].scale)))
            if not series:
                del self.series[setup]

    @cached_property
    def current(self) -> dict[Setup, list[Point]]:
        newest = max((series[-1].run.time for series in self.series.values()), default=0)
        return {setup: each for setup, each in self.series.items() if newest - each[-1].run.time <= CURRENT_SECONDS}

    def newest_sweep(self) -> list[Point]:
        run = next((run for run in reversed(self.runs) if run.kind == "sweep"), None)
        return [point for point in self.explored if point.run is run]


class Fleet:
    def __init__(self, path: Path) -> None:
        self.skipped: list[dict[str, str]] = []
        # Each with the name that `collect` knew its host by.
        self.folders: list[tuple[Path, str | None]] = []
        self._hosts: dict[str, HostHistory] = {}
        self._seen: set[int] = set()
        files = list(self._files(path))
        batches = [files[first : first + _FILES_AT_ONCE] for first in range(0, len(files), _FILES_AT_ONCE)]
        for records, skipped in in_parallel(read_records, batches):
            self.skipped += skipped
            for record in records:
                self._add(record)
        self.hosts = [self._hosts[name] for name in sorted(self._hosts)]
        for history in self.hosts:
            history.runs.sort(key=lambda run: run.time)
            history.share_out_failures()
            for series in history.series.values():
                series.sort(key=lambda point: point.run.time)

    def label_setups(self) -> None:
        for alike in grouped((history.group, history) for history in self.hosts).values():
            labels = _labels(current_setups(alike))
            for history in alike:
                history.labels = labels

    @contextmanager
    def skipping(self, file: Path) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            self.skipped.append(why_skipped(file, error))

    def _files(self, path: Path) -> Iterator[tuple[str, str | None]]:
        if not path.exists():
            raise Failure(f"there is no {path}.", "Give a result file, or the folder that `collect --out` filled.")
        if not path.is_dir():
            yield str(path), None
            return
        for folder, inner, names in os.walk(path, onerror=lambda it: self.skipped.append(why_skipped(it.filename, it))):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            host = unquote(os.path.basename(os.path.abspath(folder))) if COLLECTED in names else None
            self.folders.append((Path(folder), host))
            prefix = os.path.join(folder, "").removeprefix("./")
            yield from ((prefix + name, host) for name in sorted(names) if name.endswith(".json") and name[0] != ".")

    def _add(self, record: Record) -> None:
        name, run, measured, remarks = record
        identity = hash((name, run.time, *[(conditions.setup, value) for conditions, value, _, _ in measured]))
        if identity in self._seen:  # a copy of another file
            return
        self._seen.add(identity)
        history = self._hosts.get(name) or self._hosts.setdefault(name, HostHistory(name))
        history.runs.append(run)
        points = [Point(run, *each) for each in measured]
        history.remarks[run.kind] = max(history.remarks.get(run.kind, (-math.inf, ())), (run.time, remarks))
        if run.kind in ("sweep", "tune"):
            history.explored += points
        else:
            for point in points:
                history.series.setdefault(point.conditions.setup, []).append(point)


def current_setups(hosts: Iterable[HostHistory]) -> list[Setup]:
    return list(dict.fromkeys(setup for host in hosts for setup in host.current))


def _labels(setups: list[Setup]) -> dict[Setup, str]:
    """The case's name, and whatever tells this setup from others of that name."""
    labels, names = {}, (*ASKED, *Scale._fields)
    for case, alike in grouped((setup[0], setup) for setup in setups).items():
        varied = [place for place in range(len(alike[0])) if len({setup[place] for setup in alike}) > 1]
        if any(setup[len(SHAPE)] == "auto" for setup in alike):
            plain = [setup for setup in alike if setup[len(SHAPE)] != "auto"]
            varied = [p for p in varied if p <= len(SHAPE) or len({setup[p] for setup in plain}) > 1]
        for setup in alike:
            words = [_setting(names[place], setup[place]) for place in varied if setup[place] not in (None, "")]
            labels[setup] = f"{case} ({', '.join(dict.fromkeys(words))})" if words else case
    return labels


def _setting(name: str, value: Any) -> str:
    if name in ("op", "dir", "file", "engine", *Scale._fields) or value == "auto":
        return str(value)
    return f"{name.replace('_', ' ')} {readable_bytes(value) if name.endswith('size') else value}"
