"""What holds for every kind of store: an answer or a `Failure` in good time, and conditions that are proven."""

import queue
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from hostagent.base.errors import Failure, explain
from hostagent.base.retry import Transient
from hostagent.base.values import show
from hostagent.system.stored import Damaged

from .mounted import require_mounted
from .stores import LARGEST, STORES, Store, Version

T = TypeVar("T")
PATIENCE = 10
_PAUSES = 0.1, 1.0
_PROOF = "budget/proof"
# A number, which is all that GCS takes.
_WRONG_TAG = "1"


def open_store(address: str, memory: Path | None = None) -> Store:
    """Makes no request. In the file `memory` a host notes which mount holds a folder."""
    scheme = address.partition("://")[0]
    is_url = "://" in address and scheme not in ("", "folder") and "/" not in scheme
    if "\0" in address or not (is_url or re.match("/+[^/]", address)):
        fix = "Write s3://BUCKET/NAME, gs://BUCKET/NAME, or the absolute path of a shared folder."
        raise Failure(f"{show(address)} is not the address of a store.", fix)
    if is_url:
        return _Guarded(STORES.named(scheme)(address), lambda: None)
    return _Guarded(STORES.named("folder")(address), partial(require_mounted, address, memory))


class _Guarded(Store):
    def __init__(self, store: Store, require: Callable[[], None]) -> None:
        super().__init__(store.address)
        self._store, self._require = store, require
        self._is_proven = False
        self._hung: threading.Thread | None = None

    def read(self, key: str) -> Version | None:
        found = self._in_time(lambda: self._store.read(key))
        if found and len(found.data) > LARGEST:
            raise Damaged(f"{self.place(key)} is damaged: it has more than {LARGEST >> 20} MiB.", "Delete it.")
        return found

    def write(self, key: str, data: bytes, tag: str | None) -> bool:
        self._refuse_too_large(key, data)
        if not self._is_proven:
            self._prove_conditions()
        return self._in_time(lambda: self._store.write(key, data, tag))

    def put(self, key: str, data: bytes) -> None:
        self._refuse_too_large(key, data)
        self._in_time(lambda: self._store.put(key, data))

    def delete(self, key: str) -> None:
        self._in_time(lambda: self._store.delete(key))

    def written(self, prefix: str) -> dict[str, float]:
        return self._in_time(lambda: self._store.written(prefix))

    def now(self) -> float:
        return self._in_time(self._store.now)

    def _refuse_too_large(self, key: str, data: bytes) -> None:
        if len(data) > LARGEST:
            raise Failure(f"{self.place(key)} would have more than {LARGEST >> 20} MiB.", "Split the fleet in two.")

    def _prove_conditions(self) -> None:
        """Some look-alikes of S3 take every write."""

        def takes(tag: str | None) -> bool:
            return self._in_time(lambda: self._store.write(_PROOF, b"hostagent tests conditional writes here.\n", tag))

        # Of all hosts, the first makes the key.
        if (takes(None) and takes(None)) or takes(_WRONG_TAG):
            cause = f"{self.address} ignores the conditions of a write, so it cannot keep a budget."
            raise Failure(cause, "Upgrade its server, or use another store.")
        self._is_proven = True

    def _in_time(self, action: Callable[[], T]) -> T:
        """In a thread, since no time-out covers a dead mount, a name's look-up, or a reply that trickles."""
        ending: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()
        deadline = time.monotonic() + PATIENCE

        def work() -> None:
            try:
                self._require()
                ending.put((_retried(action, deadline),))
            except Exception as error:
                ending.put(error)

        late = Failure(f"{self.address} gave no answer in {PATIENCE} s.", "Check its server, and the network.")
        if self._hung and self._hung.is_alive():
            raise late
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            outcome = ending.get(timeout=PATIENCE)
        except queue.Empty:
            self._hung = worker
            raise late from None
        if isinstance(outcome, Failure):
            raise outcome
        if isinstance(outcome, Exception):
            raise Failure(f"{self.address}: {explain(outcome)}") from outcome
        return outcome[0]


def _retried(action: Callable[[], T], deadline: float) -> T:
    for pause in _PAUSES:
        with suppress(Transient):
            return action()
        time.sleep(pause * random.uniform(0.5, 1.5))
        if time.monotonic() > deadline:  # the caller has gone on, and a late write would surprise it
            raise TimeoutError
    return action()
