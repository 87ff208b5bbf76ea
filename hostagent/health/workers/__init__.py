"""Whatever takes work on a host."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from hostagent.base.errors import explain
from hostagent.base.registry import Registry, name_of


@dataclass(frozen=True)
class Worker:
    name: str
    # Its systemd unit, if it has one. The gate keeps that from starting before a boot's first verdict.
    unit: str = ""

    @classmethod
    def find(cls) -> Iterable["Worker"]:
        """Those of this kind that the host has."""
        raise NotImplementedError

    def state(self) -> Literal["running", "drained", "stopped"]:
        """`drained` from the moment of `drain`, even while it is busy. `stopped` is out for any other reason."""
        raise NotImplementedError

    def busy(self) -> bool | None:
        """Whether work is under way. None if that cannot be told."""
        raise NotImplementedError

    def drain(self, reason: str) -> None:
        """Take no new work. It must not wait for the work under way, nor end it."""
        raise NotImplementedError

    def resume(self) -> None:
        """Undo `drain`."""
        raise NotImplementedError

    def lost_work(self) -> str | None:
        """After a drain: how it cost a job, if it did."""
        return None

    def reason(self) -> str | None:
        """What `drain` was given, where the worker keeps it."""
        return None

    def taken_out_by(self) -> tuple[str, str] | None:
        """For one that is `stopped`: who did it, and why."""
        return None

    def out_since(self) -> str | None:
        """When it was drained or taken out, in UTC, where that is known."""
        return None

    def ready(self) -> bool:
        """After `resume`: whether it takes work again."""
        return True

    def jobs(self) -> list[str]:
        """What to call the work under way, for those who wait for it."""
        return []

    def error(self) -> str | None:
        """Why it cannot work, where that is no doing of a drain."""
        return None

    def keeps_its_drain(self) -> bool:
        """Whether a drain would outlast the start of its unit."""
        return True

    def is_called(self, name: str) -> bool:
        """In a `health` step's `gate`."""
        return name in (self.name, self.unit, name_of(type(self)))


WORKERS = Registry(Worker)


def may_be_busy(worker: Worker) -> bool:
    busy = worker.busy()
    return busy is None or bool(busy)


class Workers:
    """The host's. One whose code fails is named in `errors` and left out, so that it holds up no other."""

    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        self.all: list[Worker] = []
        for kind in WORKERS.names():
            with self._guarding(kind):
                self.all += WORKERS.named(kind).find()

    def complaints(self) -> list[str]:
        return [f"{name}: {error}" for name, error in self.errors.items()]

    def where(self, act: Callable[[Worker], object], among: Iterable[Worker] | None = None) -> list[Worker]:
        """Call `act` for each. Gives those for which it was true."""
        found = []
        for worker in self.all if among is None else among:
            with self._guarding(worker.name):
                if worker.name not in self.errors and act(worker):
                    found.append(worker)
        return found

    @contextlib.contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.errors[name] = explain(error)
