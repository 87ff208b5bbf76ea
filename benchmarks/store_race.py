"""200 processes race for 10 slots, with kills and lost replies. The peer is the same code with no conditions."""

import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest import mock

from hostagent import Failure, Store, Transient
from hostagent.store import budget, open_store
from hostagent.store.fleet import Purpose
from hostagent.store.stores.folder import Folder
from hostagent.store.stores.s3 import S3
from kit import stores

_HOSTS, _SLOTS, _LOST = 200, 10, 0.2
# What each host believes. The store is judged against this.
_IDLE, _UNSURE, _HOLDING = range(3)
_FORK = multiprocessing.get_context("fork")


class Race:
    def __init__(self, address: str, folder: Path, conditional: bool) -> None:
        self._address, self._folder, self._conditional = address, folder, conditional
        # With no lock, which a killed process would keep. Each host writes only its own cell.
        self.beliefs = _FORK.RawArray("b", _HOSTS)
        self.grants, self.lost, self.failures, self.most = (_FORK.RawArray("i", _HOSTS) for _ in range(4))

    def _member(self, number: int) -> Any:
        return stores.member(self._address, str(number), self._folder, str(_SLOTS))

    def _host(self, number: int) -> None:
        kind = S3 if self._address.startswith("s3:") else Folder
        write = kind.write

        def lossy(store: Any, key: str, data: bytes, tag: str | None) -> bool:
            if self._conditional or key != budget.KEY:
                written = write(store, key, data, tag)
            else:
                store.put(key, data)
                written = True
            if written and random.random() < _LOST:
                self.lost[number] += 1
                raise Transient("the reply was lost.")
            return written

        with mock.patch.object(kind, "write", lossy):
            host = self._member(number)
            while True:
                time.sleep(random.uniform(0, 4))
                try:
                    self._take_a_turn(host, number)
                except Failure:
                    self.failures[number] += 1

    def _take_a_turn(self, host: Any, number: int) -> None:
        if self.beliefs[number] == _IDLE:
            self.beliefs[number] = _UNSURE
        if host.take_slot(Purpose.REPAIR, "a race"):
            self.beliefs[number] = _HOLDING
            self.grants[number] += 1
            self.most[number] = max(self.most[number], bytes(self.beliefs).count(_HOLDING))
            time.sleep(random.uniform(0, 1))
            self.beliefs[number] = _UNSURE
            host.free_slot(Purpose.REPAIR)
        self.beliefs[number] = _IDLE

    def _start(self, number: int) -> BaseProcess:
        process = _FORK.Process(target=self._host, args=[number], daemon=True)
        process.start()
        return process

    def run(self, seconds: float) -> Counter[int]:
        """Gives the kills, by what the victim believed. Each comes back, as after a reboot."""
        processes = list(map(self._start, range(_HOSTS)))
        kills, end = Counter[int](), time.monotonic() + seconds
        try:
            while time.monotonic() < end:
                time.sleep(0.25)
                number = random.choice([each for each, belief in enumerate(self.beliefs) if belief != _IDLE] or [0])
                processes[number].kill()
                processes[number].join()
                kills[self.beliefs[number]] += 1
                processes[number] = self._start(number)
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.join()
        return kills

    def account(self, store: Store) -> tuple[int, int]:
        """The slots that differ from what their hosts believe, and those that are left once those have freed theirs."""
        time.sleep(2)  # the server finishes the writes of the killed
        held = {int(owner.host) for owner in budget.load(store).out}
        wrong = sum(belief == (_IDLE if number in held else _HOLDING) for number, belief in enumerate(self.beliefs))
        for number in held:
            self._member(number).free_slot(Purpose.REPAIR)
        return wrong, len(budget.load(store).slots)


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 30
    with tempfile.TemporaryDirectory() as scratch, stores.minio() as url:
        os.environ.update(stores.MINIO_KEYS, AWS_ENDPOINT_URL_S3=url, AWS_EC2_METADATA_DISABLED="true")
        (share := Path(scratch, "share")).mkdir()
        for name, address in ("MinIO", "s3://bots/a"), ("folder", str(share)), ("no conditions", "s3://bots/b"):
            race = Race(address, Path(scratch, name), conditional=name != "no conditions")
            kills = race.run(seconds / 3 if name == "no conditions" else seconds)
            wrong, left = race.account(open_store(address))
            print(
                f"{name}: {sum(race.grants)} grants, {sum(race.lost)} lost replies, {sum(race.failures)} failed calls,",
                f"{kills.total()} kills ({kills[_HOLDING]} with a slot).",
                f"At most {max(race.most)} of {_SLOTS} were out.",
                f"{wrong} slots were not accounted for, and {left} were left.",
                flush=True,
            )


if __name__ == "__main__":
    main()
