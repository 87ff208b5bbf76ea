"""Whatever takes work on a host."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from hostagent.base.errors import explain
from hostagent.base.registry import Registry, name_of
from hostagent.base.sysfs import read_line
from hostagent.system import processes, units

# They use a GPU between jobs by design. The kernel cuts a name to 15 letters.
GPU_DAEMONS = ("nv-hostengine", "dcgm", "nvidia-cuda-mps", "nvidia-persiste", "nv-fabricmanage", "gpud", "Xorg")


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

    def needs_restart(self) -> bool:
        """Whether it has died or loops. Never for one that somebody stopped."""
        return False

    def restart(self) -> None:
        """Have one that `needs_restart` run again, at the latest when the host returns."""
        units.start_soon(self.unit)

    def can_hang(self) -> bool:
        """Whether `is_alive` is worth asking."""
        return False

    def is_alive(self) -> bool:
        return True

    def strays(self) -> set[int]:
        """The processes that its finished jobs have left behind. Only those that surely are."""
        return set()

    def vacate(self) -> bool:
        """Have what is no job leave the host, before a reboot or a reset. It is called until it says that all has."""
        return True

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

    def is_in_a_job(self) -> bool:
        """Of this process. Its ancestors count too, since `su` may have moved it into a session of its own."""
        ancestors = processes.ancestors()
        if "SLURM_JOB_ID" in os.environ or any(process.name == "slurmstepd" for process in ancestors):
            return True
        lines = [read_line(f"/proc/{pid}/cgroup") for pid in (os.getpid(), *(each.pid for each in ancestors))]
        groups = "/".join(lines).replace("\n", "/").split("/")
        return any(worker.unit in groups for worker in self.all if worker.unit)

    def strays(self) -> set[int]:
        found: set[int] = set()
        self.where(lambda worker: found.update(worker.strays()))
        return found - {process.pid for process in processes.everyone() if process.name.startswith(GPU_DAEMONS)}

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
