"""A whole fleet, as its store has it."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.bench import standing
from hostagent.health.gate import status
from hostagent.store import Store, budget, documents, records, results, rollout
from hostagent.store.settings import FleetSettings
from hostagent.system import stored

from .analysis.causes import counted, some_names
from .analysis.history import COLLECTED
from .analysis.out_of_service import Standing, line, standing_in
from .analysis.records import DAMAGE, why_skipped

_AT_ONCE = 64


@dataclass(frozen=True)
class BudgetView:
    max_out: int
    out: list[str]
    # Not known before the first drain.
    max_drained: int | None
    drained: list[str]
    # How many are not silent.
    hosts: int


class StoreView:
    def __init__(self, store: Store, settings: FleetSettings | None = None, copy_to: Path | None = None) -> None:
        """The hosts' own `max_out` counts before that of `settings`. `copy_to` is filled as `collect` would fill it."""
        self._store, self._copy = store, copy_to
        self.skipped: list[dict[str, str]] = []
        # Why the budget or the rollout is not known.
        self.errors: list[str] = []
        self._seen, self._now = records.HOSTS.written(store), store.now()
        self._settings: dict[str, FleetSettings] = {}
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            self.hosts = list(filter(None, pool.map(self._read_host, sorted(self._seen))))
            if copy_to:
                list(pool.map(self._copy_results, records.RESULTS.written(store)))
        finally:
            pool.shutdown(cancel_futures=True)
        self.skipped.sort(key=lambda each: each["file"])
        self.budget: BudgetView | None = None
        self.rollout: dict[str, Any] | None = None
        with self._noting_errors():
            self._read_budget(settings or FleetSettings())
        with self._noting_errors():
            self.rollout = rollout.summary(store)

    @property
    def is_in_trouble(self) -> bool:
        """A host that vanished while it was drained stops counting, as it does in the budget."""
        out = self.budget.out if self.budget else []
        for host in self.hosts:
            if (host.is_out or host.is_waiting) and (host.host in out or self._silence(host.host) < records.GONE):
                return True
        return bool(self.rollout and self.rollout["state"] == "halted")

    def sentences(self) -> Iterator[str]:
        """Of the budget and the rollout."""
        if found := self.budget:
            who = f": {some_names(found.out)}" if found.out else ""
            used = f"{len(found.out):,} of {counted(found.max_out, 'slot')}"
            yield f"Reboots, replacements and new bundles have {used}{who}."
            limit = f", of at most {found.max_drained:,}" if found.max_drained else ""
            who = f": {some_names(found.drained)}" if found.drained else ""
            yield f"Faults have drained {counted(len(found.drained), 'host')}{limit}{who}."
            yield f"{counted(found.hosts, 'host')} reported in the last {records.SILENT // 60} minutes."
        if ongoing := self.rollout:
            failed = f" Failed: {some_names(line(name) or '' for name in ongoing['failed'])}." * bool(ongoing["failed"])
            passed = counted(len(ongoing["passed"]), "host")
            yield f"The rollout of {line(ongoing['bundle'][:12])} is {ongoing['state']}: {passed} passed.{failed}"
            if ongoing["state"] == "halted":
                yield "Publish a newer bundle, or run `hostagent fleet --resume-rollout`."
        yield from self.errors

    def sourced(self, text: str) -> str:
        """With each file of the copy named as the object that it came from."""

        def place(match: re.Match[str]) -> str:
            shelf = records.HOSTS if match[2] == status.FILE else records.RESULTS
            return self._store.place(f"{shelf.prefix}{match[1]}{shelf.suffix}")

        return re.sub(rf"{re.escape(str(self._copy))}/([^/]+)/([\w.]+\.json)", place, text)

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.errors.append(str(failure))

    def _silence(self, host: str) -> float:
        return self._now - self._seen[host]

    def _load(self, key: str) -> documents.Document | None:
        """One host's damage hides no other host. A store that does not answer is an error."""
        found = None
        try:
            found = self._store.read(key)
            return stored.parse(found.data, self._store.place(key), records.SCHEMA) if found else None
        except Failure as failure:
            if not (found or isinstance(failure, stored.Damaged)):
                raise
            self.skipped.append(why_skipped(self._store.place(key), failure))
            return {}

    def _read_host(self, name: str) -> Standing | None:
        key = records.HOSTS.key(name)
        if (record := self._load(key)) is None:  # it has just left
            return None
        found = Standing(name, "unchecked", "its record cannot be read")
        try:
            if record:
                found = standing_in(name, record)
                self._keep(name, status.FILE, {"schema": status.SCHEMA, "health": record.get("health")})
        except DAMAGE as error:
            self.skipped.append(why_skipped(self._store.place(key), error))
        with suppress(*DAMAGE):
            self._settings[name] = FleetSettings(max_out=record["max_out"])
        return replace(found, seen=stored.when(self._seen[name]), silent=self._silence(name) >= records.SILENT)

    def _copy_results(self, name: str) -> None:
        for number, result in enumerate(results.results_in(self._load(records.RESULTS.key(name)) or {})):
            self._keep(name, f"{number}.json", result)
        if name not in self._seen:  # it was ended on purpose, so its silence is no fault
            ended = {"schema": standing.SCHEMA, "judged": stored.when(self._now), "state": "passing", "reasons": []}
            self._keep(name, standing.FILE, ended)

    def _keep(self, host: str, name: str, document: documents.Document) -> None:
        if self._copy:
            folder = self._copy / records.file_name(host)
            folder.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(document))
            (folder / COLLECTED).write_text(json.dumps({"schema": 1, "asked": stored.when(self._now)}))

    def _read_budget(self, settings: FleetSettings) -> None:
        found = budget.load(self._store)
        found.count(self._seen, self._now)
        if self._settings:
            settings = self._settings[max(self._settings, key=lambda name: self._seen[name])]
        out, drained = (sorted(line(owner.host) or "" for owner in owners) for owners in (found.out, found.drained))
        most_drained = found.most_drained(found.share) if found.share else None
        self.budget = BudgetView(settings.most_out(found.hosts), out, most_drained, drained, found.hosts)
        # A machine that asked to be replaced has left only its slot.
        slots = {line(slot.owner.host) or "": slot for slot in found.slots if slot.owner in found.out}
        for name in sorted(slots.keys() - self._seen.keys()):
            self.hosts.append(Standing(name, "repairing", line(slots[name].reason), stored.when(slots[name].since)))
