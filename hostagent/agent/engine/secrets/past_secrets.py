"""How a host recognises every secret that it has been given, also one that was since replaced, without keeping it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hostagent.base.errors import Failure
from hostagent.system import stored

from .masking import SHORTEST_PART, Mask
from .references import read_file

SCHEMA = 1
_FILE = "secrets.json"
_MOST = 5000


class _Fingerprint(NamedTuple):
    # Two characters, which make the search quick.
    start: str
    length: int
    digest: str


class PastSecrets:
    """Root only. For any other user it knows none."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        self._salt, self._files, self._fingerprints = os.urandom(16).hex(), list[str](), list[_Fingerprint]()
        with suppress(Failure, OSError, KeyError, TypeError):
            document = stored.load(self._path, SCHEMA) or {}
            self._fingerprints = [_Fingerprint(*each) for each in document["fingerprints"]]
            self._salt, self._files = document["salt"], document["files"]

    def __bool__(self) -> bool:
        return bool(self._fingerprints)

    def remember(self, values: Iterable[str], files: Iterable[str]) -> bool:
        """`files` are where `file:` secrets are kept. Gives whether anything was new."""
        texts = {line.strip() for value in values for line in value.splitlines()}
        seen = [self._fingerprint(text) for text in sorted(texts) if len(text) >= SHORTEST_PART]
        fingerprints, files = list(dict.fromkeys([*self._fingerprints, *seen])), sorted({*self._files, *files})
        if (fingerprints, files) == (self._fingerprints, self._files):
            return False
        self._fingerprints, self._files = fingerprints[-_MOST:], files
        document = {"schema": SCHEMA, "salt": self._salt, "files": files, "fingerprints": self._fingerprints}
        stored.save(self._path, document, 0o600, indent=None)
        return True

    def found_in(self, text: str) -> Iterator[str]:
        for known in self._fingerprints:
            at = text.find(known.start)
            while at >= 0:
                if self._fingerprint(candidate := text[at : at + known.length]) == known:
                    yield candidate
                    break
                at = text.find(known.start, at + 1)

    def masked(self, text: str, files: Iterable[str] = ()) -> str:
        """Also of what those files, and the known ones, hold now."""
        mask = Mask()
        for value in self.found_in(text):
            mask.add(value)
        for path in *self._files, *files:
            with suppress(Failure, OSError):
                mask.add(read_file(path).decode("utf-8-sig", errors="replace").strip())
        return mask(text)

    def _fingerprint(self, text: str) -> _Fingerprint:
        digest = hashlib.sha256((self._salt + text).encode(errors="replace")).hexdigest()[:16]
        return _Fingerprint(text[:2], len(text), digest)
