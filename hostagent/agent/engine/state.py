"""What the host remembers between runs: the runs owed to watchers, and roles' own small notes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.system import stored

SCHEMA = 1


class State:
    """`owed` maps a step that changed to the watchers that have run since. Any other watcher is still owed a run.

    Listing who has paid, and not who must, keeps the debt when the user edits a watcher that failed.
    """

    def __init__(self, folder: Path, *, read_only: bool) -> None:
        self._path = folder / "state.json"
        self._read_only = read_only
        try:
            document = stored.load(self._path, SCHEMA) or {}
            if not _is_well_formed(document):
                raise stored.Damaged(f"{self._path} is damaged: it is not what hostagent wrote.", stored.MEND)
        except stored.Damaged as damage:
            if read_only:
                raise
            self._path.rename(folder / "state.json.damaged")
            fix = "It was set aside, so the next run works. Restart by hand any service that a failed run left stale."
            raise Failure(damage.cause, fix) from None
        self._owed: dict[str, list[str]] = document.get("owed", {})
        self._remembered: dict[str, Any] = document.get("remembered", {})

    def owe(self, changed: Iterable[str]) -> None:
        if fresh := {step: list[str]() for step in changed if self._owed.get(step) != []}:
            self._owed |= fresh
            self._save()

    def is_owed(self, watcher: str, watched: Iterable[str]) -> bool:
        return any(step in self._owed and watcher not in self._owed[step] for step in watched)

    def pay(self, watcher: str, watched: Iterable[str]) -> None:
        if due := [step for step in watched if self.is_owed(watcher, [step])]:
            for step in due:
                self._owed[step].append(watcher)
            self._save()

    def settle(self, watchers: Mapping[str, Iterable[str]]) -> None:
        """Forget each debt that all of its watchers have paid."""
        if paid := [step for step in watchers if step in self._owed and set(watchers[step]) <= set(self._owed[step])]:
            for step in paid:
                del self._owed[step]
            self._save()

    def recall(self, key: str) -> Any:
        return self._remembered.get(key)

    def keys(self, prefix: str) -> list[str]:
        return [key for key, value in self._remembered.items() if value is not None and key.startswith(prefix)]

    def remember(self, key: str, value: Any) -> None:
        if self._remembered.get(key) != value:
            self._remembered[key] = value
            self._save()

    def claims(self) -> dict[str, list[str]]:
        """By configuration: what its steps asked other steps to respect, when it last ran."""
        return dict(self.recall("claims") or {})

    def keep_claims(self, config: str, claims: Iterable[str]) -> None:
        kept = self.claims() | {config: sorted(claims)}
        self.remember("claims", {name: own for name, own in kept.items() if own} or None)

    def _save(self) -> None:
        if not self._read_only:
            # On one line, as only then is json fast, and this is written twice for each watched change.
            document = {"schema": SCHEMA, "owed": self._owed, "remembered": self._remembered}
            stored.save(self._path, document, 0o600, indent=None)


def _is_well_formed(document: Mapping[str, Any]) -> bool:
    owed = document.get("owed", {})
    tables = isinstance(owed, dict) and isinstance(document.get("remembered", {}), dict)
    return tables and all(isinstance(paid, list) for paid in owed.values())
