"""One host's view of its fleet."""

import hashlib
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.paths import RESULTS, RUN, STATE
from hostagent.base.sysfs import host_name, machine_id
from hostagent.system import stored

from . import budget, documents, records, results, rollout
from .budget import Budget, Owner, Purpose, Slot
from .guard import open_store
from .settings import FleetSettings
from .stores import Store

__all__ = ["Fleet", "Purpose"]

# The phases in which a host takes no new work, and is not merely being checked or measured.
OUT_OF_SERVICE = "draining", "drained", "repairing", "verifying", "quarantined"
# For a new machine to come up, and for one that said that it would end to do so.
_SECONDS_TO_REPLACE, _SECONDS_TO_END = 1800, 600
_SECONDS_BETWEEN_TIDYING = 900
_SECONDS_OF_ONE_CAUSE, _MOST_TOLD = 3600, 100
_LONGEST_REASON, _MOST_EPISODES = 120, 20


@dataclass(frozen=True)
class Folders:
    """This host's own."""

    run: Path = RUN
    state: Path = STATE
    results: Path = RESULTS


@dataclass
class _Sent:
    """What the store has been told in this boot. To lose it costs only requests."""

    record: str = ""
    results: str = ""
    # By the monotonic clock: when the next heartbeat is due, and until when a host that has left keeps quiet.
    due: float = 0
    quiet_until: float = 0
    has_served: bool = False


class Fleet:
    def __init__(self, settings: FleetSettings, store: Store, owner: Owner, folders: Folders) -> None:
        self.settings, self.store, self.host = settings, store, owner.host
        self.owner, self._folders = owner, folders
        self._sent_file = folders.run / "fleet-sent.json"

    @classmethod
    def joined(cls, settings: FleetSettings | None = None) -> "Fleet | None":
        """None without a store. It makes no request. The settings are the host's own, unless they are given."""
        settings = settings or FleetSettings.installed()
        if not settings.store:
            return None
        store = open_store(settings.store, STATE / "store-mount.json")
        return cls(settings, store, Owner(host_name(), machine_id()), Folders())

    def take_slot(self, purpose: Purpose, reason: str, *, share: float | None = None, force: bool = False) -> bool:
        """A drain counts against `share` of the hosts, and the rest against `max_out`. `force` goes over the limit."""

        def take(found: Budget, now: float) -> None:
            if found.holds(self.owner, purpose):
                return
            if force or self._has_room(found, purpose, share, now):
                found.add(Slot(self.owner, purpose, reason[:_LONGEST_REASON], now))
                found.share = share or found.share

        return budget.update(self.store, take).holds(self.owner, purpose)

    def _has_room(self, found: Budget, purpose: Purpose, share: float | None, now: float) -> bool:
        is_drain = purpose is Purpose.DRAIN
        if share in (None, 1) if is_drain else self.settings.has_no_limit or self.owner in found.out:
            return True
        if (is_drain or self.settings.is_share) and found.needs_a_count(now):
            found.count(records.HOSTS.written(self.store) | {self.host: now}, now)
        if is_drain:
            return len(found.drained) < found.most_drained(share or 1)
        return len(found.out) < self.settings.most_out(found.hosts)

    def free_slot(self, purpose: Purpose) -> None:
        def free(found: Budget, _: float) -> None:
            found.drop(lambda slot: (slot.owner, slot.purpose) == (self.owner, purpose))

        budget.update(self.store, free)

    def leave(self, *, replaced: bool = False, is_explained: bool = True) -> None:
        """This machine is ended on purpose. One that is `replaced` keeps its place in `max_out` for half an hour."""

        def go(found: Budget, now: float) -> None:
            own = [slot for slot in found.slots if slot.owner == self.owner]
            found.drop(lambda slot: slot in own)
            for slot in own:
                if replaced and slot.purpose is not Purpose.DRAIN:
                    found.add(replace(slot, until=slot.until or now + _SECONDS_TO_REPLACE))

        self._save(replace(self._sent(), due=0, quiet_until=time.monotonic() + _SECONDS_TO_END))
        budget.update(self.store, go)
        self.store.delete(records.HOSTS.key(self.host))
        self._send_results(self._sent())
        if not replaced:  # or a new bundle may be why it is unfit
            rollout.withdraw(self.store, self.owner, is_explained=is_explained)

    def publish(self, standing: Mapping[str, Any]) -> None:
        """Keep this host's record, results and slots true. It makes requests only for a change or a heartbeat."""
        sent = self._sent()
        if time.monotonic() < sent.quiet_until:
            return
        record = {**standing, "bundle": self._bundle(), "max_out": self.settings.max_out}
        record["episodes"] = list(record.get("episodes") or ())[:_MOST_EPISODES]
        gist = _gist(record)
        if gist != sent.record or time.monotonic() >= sent.due:
            documents.save(self.store, records.HOSTS.key(self.host), records.SCHEMA, record)
            found = budget.update(self.store, partial(self._settle_slots, record, sent.has_served))
            sent.record, sent.due = gist, time.monotonic() + records.HEARTBEAT
            sent.has_served |= record["phase"] == "in_service"
            self._save(sent)
            self._tidy(found)
        self._send_results(sent)

    def _settle_slots(self, record: Mapping[str, Any], has_served: bool, found: Budget, now: float) -> None:
        """Make up for whatever an outage, a kill or a lost reply left wrong."""

        def is_spent(slot: Slot) -> bool:
            if slot.owner != self.owner:  # a new machine works under the old name, so the old one is not coming back
                return slot.owner.host == self.host and not has_served
            # The gate may have asked for a young slot after this record was made.
            is_young = slot.was_asked_for and now - slot.since < records.HEARTBEAT
            return slot.purpose is not Purpose.ROLLOUT and not is_young

        if record["phase"] == "in_service":
            found.drop(is_spent)
        is_held_by_a_fault = any(hold["kind"] == "fault" for hold in (record.get("health") or {}).get("holds", ()))
        if is_held_by_a_fault and record["phase"] in OUT_OF_SERVICE and not found.holds(self.owner, Purpose.DRAIN):
            reason = str(record.get("reason"))[:_LONGEST_REASON]
            found.add(Slot(self.owner, Purpose.DRAIN, reason, now, was_asked_for=False))

    def _tidy(self, found: Budget) -> None:
        """Now and then, one host does it for all."""
        began = self.store.now()
        if abs(began - found.tidied) < _SECONDS_BETWEEN_TIDYING:
            return

        def claim(latest: Budget, now: float) -> None:
            if latest.tidied == found.tidied:
                latest.tidied = began
                latest.count(records.HOSTS.written(self.store), now)

        claimed = budget.update(self.store, claim)
        if claimed.tidied == began:
            records.forget_the_old(self.store, spared={owner.host for owner in claimed.out})

    def _send_results(self, sent: _Sent) -> None:
        paths = results.newest_files(self._folders.results)
        if paths and paths[-1].name != sent.results:
            results.send(self.store, self.host, paths)
            self._save(replace(sent, results=paths[-1].name))

    def is_first_to_tell(self, event: str, cause: str) -> int:
        """1, 10 or 100 for the host that is that one to meet this within an hour, and 0 for all others."""

        def join(told: documents.Document) -> documents.Document | None:
            now, since, hosts = self.store.now(), told.get("since"), told.get("hosts")
            is_recent = isinstance(since, int | float) and abs(now - since) < _SECONDS_OF_ONE_CAUSE
            if not (is_recent and isinstance(hosts, list)):
                return {"event": event, "since": now, "hosts": [self.host]}
            if self.host in hosts or len(hosts) >= _MOST_TOLD:
                return None
            return told | {"hosts": [*hosts, self.host]}

        key = records.TOLD.key(_digest([event, cause]))
        hosts = documents.update(self.store, key, records.SCHEMA, join)["hosts"]
        place = hosts.index(self.host) + 1 if self.host in hosts else 0
        return place if place in (1, 10, _MOST_TOLD) else 0

    def _bundle(self) -> str | None:
        with suppress(Failure, OSError):
            return (stored.load(self._folders.state / "pulled.json", 1) or {}).get("bundle")
        return None

    def _sent(self) -> _Sent:
        with suppress(Failure, OSError, KeyError, TypeError):
            written = stored.load(self._sent_file, records.SCHEMA)
            if written and written["store"] == self.store.place(self.host):
                return _Sent(**written["sent"])
        return _Sent()

    def _save(self, sent: _Sent) -> None:
        document = {"schema": records.SCHEMA, "store": self.store.place(self.host), "sent": asdict(sent)}
        with suppress(OSError):
            stored.save(self._sent_file, document, 0o644)


def _gist(record: Mapping[str, Any]) -> str:
    """Of a record, less the times and figures that differ at every check."""
    health = record.get("health") or {}
    checks = [(check["name"], check["status"]) for check in health.get("checks", ())]
    workers = [(worker["name"], worker["state"]) for worker in health.get("workers", ())]
    return _digest([{**record, "health": None}, checks, workers])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
