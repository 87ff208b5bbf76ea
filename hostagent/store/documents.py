"""JSON documents in a store, and the one loop that changes them."""

import json
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hostagent.base.retry import Transient
from hostagent.system import stored

from .guard import PATIENCE
from .stores import Store

Document = dict[str, Any]
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Busy(Transient):
    """The store works, but other hosts kept getting in first."""


def load(store: Store, key: str, schema: int) -> Document | None:
    found = store.read(key)
    return _parse(found.data, store.place(key), schema) if found else None


def save(store: Store, key: str, schema: int, document: Document) -> None:
    """For a key that one host alone writes."""
    store.put(key, _text(document, schema))


def update(store: Store, key: str, schema: int, change: Callable[[Document], Document | None]) -> Document:
    """Gives the document as it then is. `change` gets {} where there is none, and gives None to leave it.

    It must be safe to apply twice: after a lost reply it meets its own change.
    """
    deadline, pause = time.monotonic() + PATIENCE, _FIRST_PAUSE
    while True:
        found = store.read(key)
        document = _parse(found.data, store.place(key), schema) if found else {}
        changed = change(document)
        if changed is None:
            return document
        with suppress(Transient):  # a bucket limits the writes to one object
            if store.write(key, _text(changed, schema), found.tag if found else None):
                return changed | {"schema": schema}
        if time.monotonic() > deadline:
            raise Busy(f"{store.place(key)} is too busy to be written.", "Try again in a minute.")
        time.sleep(random.uniform(0, pause))
        pause = min(pause * 2, _LONGEST_PAUSE)


def _parse(data: bytes, place: str, schema: int) -> Document:
    try:
        return stored.parse(data, place, schema)
    except stored.Damaged as damaged:
        damaged.fix = "Mend it, or delete it."
        raise


def _text(document: Document, schema: int) -> bytes:
    return json.dumps(document | {"schema": schema}).encode() + b"\n"
