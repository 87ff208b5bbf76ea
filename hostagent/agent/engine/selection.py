"""--only and --skip, as the host applies them. Only there is every id known."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    """Brackets are a glob's, or those in the id of one item of an `each`."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("[", "[[]"))


@dataclass
class Selection:
    only: list[str]
    skip: list[str]
    # The places of the steps that may run. No other is even rendered.
    candidates: Collection[str]
    # The places of the `capture` steps whose variables those use.
    captures: Collection[str]
    _matched: set[str] = field(default_factory=set)

    def names(self, patterns: Iterable[str], *ids: str) -> bool:
        found = {pattern for pattern in patterns if any(matches(name, pattern) for name in ids)}
        self._matched |= found
        return bool(found)

    def unmatched(self) -> list[str]:
        return [pattern for pattern in self.only if pattern not in self._matched]
