"""Which hosts take no work, since when, by whom and why, and what was tried."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hostagent.bench.measurement import as_text
from hostagent.health.gate import status
from hostagent.store.fleet import OUT_OF_SERVICE
from hostagent.system import stored

from .history import Fleet
from .records import DAMAGE

# The worst last.
PHASES = ("in_service", "measuring", "unchecked", "waiting", *OUT_OF_SERVICE)
_MOST_EPISODES, _MOST_REMEDIES, _LONGEST_LINE = 20, 20, 500


@dataclass(frozen=True)
class Episode:
    started: str | None
    ended: str | None
    reason: str | None
    remedies: list[str]
    outcome: str | None


@dataclass(frozen=True)
class Standing:
    host: str
    phase: str
    reason: str | None = None
    since: str | None = None
    bundle: str | None = None
    # Newest first.
    episodes: list[Episode] = field(default_factory=list)
    # Only a store knows these: when the host last reported, and whether that is too long ago.
    seen: str | None = None
    silent: bool = False

    @property
    def is_out(self) -> bool:
        return self.phase in OUT_OF_SERVICE

    @property
    def is_waiting(self) -> bool:
        """Unfit, and still working."""
        return self.phase == "waiting"

    @property
    def tried(self) -> list[str]:
        """In the episode that is not over."""
        return self.episodes[0].remedies if self.episodes and not self.episodes[0].ended else []


def standing_in(host: str, document: dict[str, Any]) -> Standing:
    """Of a host's record in a store, or of what `collect` kept. Raises one of DAMAGE."""
    said = (document.get("health") or {}) | document
    if said["phase"] not in PHASES:
        raise ValueError("it has no known phase")
    episodes = list(map(_episode, said.get("episodes", [])[:_MOST_EPISODES]))
    # A drain that no fault caused is known only to the workers.
    drain = next((each for each in said.get("workers", ()) if each["state"] == "drained"), dict[str, Any]())
    reason, since = (line(said.get(key) or drain.get(key)) for key in ("reason", "since"))
    return Standing(host, said["phase"], reason, since, line(said.get("bundle")), episodes)


def _episode(said: dict[str, Any]) -> Episode:
    started, ended, reason, outcome = (line(said.get(key)) for key in ("started", "ended", "reason", "outcome"))
    remedies = [line(remedy) or "" for remedy in said["remedies"][-_MOST_REMEDIES:]]
    return Episode(started, ended, reason, remedies, outcome)


def line(text: object) -> str | None:
    """One short line, so that no host can forge another's."""
    return None if text is None else " ".join(as_text(text).split())[:_LONGEST_LINE]


def collected_standings(fleet: Fleet) -> list[Standing]:
    found = []
    for folder, name in fleet.folders:
        with suppress(*DAMAGE):  # it has no gate, or `verdicts` names the file
            said = stored.load(folder / status.FILE, status.SCHEMA) or {}
            found.append(standing_in(name or folder.absolute().name, said))
    return found


@dataclass(frozen=True)
class DrainedWorker:
    host: str
    worker: str
    since: str | None
    by: str
    reason: str


def drained_workers(fleet: Fleet) -> list[DrainedWorker]:
    found = []
    for folder, name in fleet.folders:
        with suppress(*DAMAGE):  # `verdicts` names the file
            said = stored.load(folder / status.FILE, status.SCHEMA) or {}
            for worker in said.get("workers") or said["health"]["workers"]:
                if worker["state"] == "drained":
                    since = as_text(worker["since"]) if worker.get("since") else None
                    about = as_text(worker["name"]), since, as_text(worker["by"]), as_text(worker["reason"])
                    found.append(DrainedWorker(name or folder.absolute().name, *about))
    return found
