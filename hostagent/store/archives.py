"""Copies of signed bundles, for hosts that need one after its address has moved on. Nothing here is to be trusted."""

from collections.abc import Collection, Mapping
from typing import IO, Any

from hostagent.base.errors import Failure

from . import documents
from .stores import LARGEST, Store

SCHEMA = 1
_PREFIX = "rollouts/bundles/"
# It is written last, so it says that the parts are all there.
_INDEX = "index.json"


def has(store: Store, bundle: str) -> bool:
    return store.read(f"{_PREFIX}{bundle}.{_INDEX}") is not None


def save(store: Store, bundle: str, file: IO[bytes], label: Mapping[str, Any]) -> None:
    parts = 0
    file.seek(0)
    while part := file.read(LARGEST):
        store.put(f"{_PREFIX}{bundle}.{parts}", part)
        parts += 1
    documents.save(store, f"{_PREFIX}{bundle}.{_INDEX}", SCHEMA, {"parts": parts, "label": dict(label)})


def load(store: Store, bundle: str, file: IO[bytes]) -> dict[str, Any]:
    """Writes the archive to `file`, and gives its label."""
    missing = Failure(f"{store.address} has no whole copy of the bundle {bundle[:12]}.")
    index = documents.load(store, f"{_PREFIX}{bundle}.{_INDEX}", SCHEMA) or {}
    if not isinstance(index.get("parts"), int) or not isinstance(index.get("label"), dict):
        raise missing
    for number in range(index["parts"]):
        part = store.read(f"{_PREFIX}{bundle}.{number}")
        if not part:
            raise missing
        file.write(part.data)
    return dict(index["label"])


def keep_only(store: Store, bundles: Collection[str]) -> None:
    for key in store.list(_PREFIX):
        if key.removeprefix(_PREFIX).partition(".")[0] not in bundles:
            store.delete(key)
