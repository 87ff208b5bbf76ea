"""The fleet's budget: one document with a slot for each host that is out. Times are by the store's clock."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace

from hostagent.base.errors import Failure
from hostagent.base.values import convert
from hostagent.base.word import Word
from hostagent.system import stored

from . import documents, records
from .stores import Store

SCHEMA = 1
KEY = "budget/slots.json"
MEND = "No host gets a slot until you delete it. Do that when none is in a reboot: drained hosts take theirs again."
# A count of N hosts is good for N times this many seconds, so that the listing costs each host the same in any fleet.
_SECONDS_FOR_EACH_HOST = 0.1
_MOST_HOSTS, _YEAR_3000 = 10**9, 32_503_680_000


class Purpose(Word):
    DRAIN = "drain"
    REPAIR = "repair"
    ROLLOUT = "rollout"


@dataclass(frozen=True)
class Owner:
    """Machines may share a name, and clones an id."""

    host: str
    machine: str


@dataclass(frozen=True)
class Slot:
    owner: Owner
    purpose: Purpose
    reason: str
    since: float
    # When it is free by itself. Only the slot of a machine that was replaced ever is.
    until: float | None = None
    # Whether its host was gone at the last count.
    is_gone: bool = False
    # False for one that a host's record showed to be missing.
    was_asked_for: bool = True


@dataclass
class Budget:
    slots: list[Slot] = field(default_factory=list)
    # How many hosts were not silent, and when that was.
    hosts: int = 0
    counted: float = 0.0
    # When old records were last deleted.
    tidied: float = 0.0
    # The `max_drained` of the host that last drained. It is only for showing.
    share: float | None = None

    @property
    def out(self) -> set[Owner]:
        """Those that count against `max_out`. A host that died in its reboot still does."""
        return {slot.owner for slot in self.slots if slot.purpose is not Purpose.DRAIN}

    @property
    def drained(self) -> set[Owner]:
        """Those that count against `max_drained`."""
        return {slot.owner for slot in self.slots if slot.purpose is Purpose.DRAIN and not slot.is_gone}

    def most_drained(self, share: float) -> int:
        return max(1, int(round(self.hosts * share, 6)))  # 100 * 0.29 is just under 29

    def holds(self, owner: Owner, purpose: Purpose) -> bool:
        return any((slot.owner, slot.purpose, slot.until) == (owner, purpose, None) for slot in self.slots)

    def add(self, slot: Slot) -> None:
        self.drop(lambda each: (each.owner, each.purpose) == (slot.owner, slot.purpose))
        self.slots.append(slot)

    def drop(self, is_spent: Callable[[Slot], bool]) -> None:
        self.slots = [slot for slot in self.slots if not is_spent(slot)]

    def needs_a_count(self, now: float) -> bool:
        return abs(now - self.counted) >= min(self.hosts * _SECONDS_FOR_EACH_HOST, records.SILENT)

    def count(self, seen: Mapping[str, float], now: float) -> None:
        """`seen` says when each host last wrote its record."""

        def silence(slot: Slot) -> float:
            return now - max(slot.since, seen.get(slot.owner.host, 0))

        self.hosts = sum(now - when < records.SILENT for when in seen.values())
        self.counted = now
        self.drop(lambda slot: slot.purpose is Purpose.DRAIN and silence(slot) > records.HOSTS.kept)
        self.slots = [replace(slot, is_gone=silence(slot) > records.GONE) for slot in self.slots]


def load(store: Store) -> Budget:
    return update(store, lambda budget, now: None)


def release(store: Store, host: str) -> None:
    """Forget a host that will not come back."""
    update(store, lambda budget, now: budget.drop(lambda slot: slot.owner.host == host))
    store.delete(records.HOSTS.key(host))


def update(store: Store, change: Callable[[Budget, float], object]) -> Budget:
    """`change` gets the budget and the time, and alters the budget in place. It must be safe to apply twice."""
    budget = Budget()

    def changed(document: documents.Document) -> documents.Document | None:
        nonlocal budget
        budget, now = _parsed(document, store.place(KEY)), store.now()
        budget.drop(lambda slot: slot.until is not None and slot.until < now)
        before = replace(budget, slots=budget.slots.copy())
        change(budget, now)
        return None if budget == before else asdict(budget)

    try:
        documents.update(store, KEY, SCHEMA, changed)
    except stored.Damaged as damaged:
        damaged.fix = MEND
        raise
    return budget


def _parsed(document: documents.Document, place: str) -> Budget:
    if not document:
        return Budget()
    try:
        slots = list(map(_slot, convert(document["slots"], list)))
        hosts, share = convert(document["hosts"], int), document.get("share")
        if not (0 <= hosts < _MOST_HOSTS and (share is None or 0 < share <= 1)):
            raise ValueError(hosts, share)
        return Budget(slots, hosts, _time(document["counted"]), _time(document["tidied"]), share)
    except (Failure, KeyError, TypeError, ValueError, OverflowError):
        raise stored.Damaged(f"{place} is damaged: it is not a list of slots.") from None


def _slot(written: documents.Document) -> Slot:
    return Slot(
        Owner(convert(written["owner"]["host"], str), convert(written["owner"]["machine"], str)),
        Purpose(written["purpose"]),
        convert(written["reason"], str),
        _time(written["since"]),
        None if written["until"] is None else _time(written["until"]),
        convert(written["is_gone"], bool),
        convert(written.get("was_asked_for", True), bool),
    )


def _time(written: float) -> float:
    if not 0 <= written < _YEAR_3000:
        raise ValueError(written)
    return written
