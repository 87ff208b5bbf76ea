"""What the quick level finds of the workers: those that fail, and what their jobs left on the GPUs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from hostagent.base.sysfs import process_identity
from hostagent.base.values import readable_bytes
from hostagent.system import processes, units

from .finding import Code, Finding
from .isolation import run_apart
from .settings import Settings
from .workers import GPU_DAEMONS, Worker, Workers, _marks

# For each worker, the start of its unit that each miss in a row was of. So one that starts anew has missed none.
Misses = dict[str, list[str]]
_MISSES_TO_A_HANG = 3
# A job's last process takes a moment to free a GPU, and Buildbot to begin a build's next step.
_SECONDS_TO_LEAVE = 2


def failed_workers(workers: Workers, settings: Settings, misses: Misses) -> list[Finding]:
    """Warnings, since a drain would only take the sound workers out too. `misses` is brought up to date."""
    asked = workers.where(lambda worker: worker.can_hang() and worker.state() == "running")
    findings = list(_ask_if_alive(asked, settings, misses))
    hung = {worker.name for worker in asked if _hangs(worker, misses)}

    def ask(worker: Worker) -> None:
        error = worker.error()
        needs_restart = worker.name in hung or (error and worker.needs_restart())
        if worker.name in hung:
            error = f"it hangs: `alive` has failed {_MISSES_TO_A_HANG} times in a row"
        if error:
            fix = f"See `journalctl -u {worker.unit}`." if worker.unit else ""
            code = Code.WORKER_FAILED if needs_restart and settings.gates(worker) else ""
            findings.append(Finding("workers", "warn", f"{worker.name}: {error}", fix, code=code))

    workers.where(ask)
    return findings


def _ask_if_alive(asked: Sequence[Worker], settings: Settings, misses: Misses) -> Iterator[Finding]:
    answers = run_apart({f"alive/{it.name}": partial(_is_alive, it) for it in asked}, settings.timeout)
    for worker, said in zip(asked, answers.values(), strict=True):
        if said.values == [False] or said.has_hung:
            start = units.show(worker.unit, "InvocationID")["InvocationID"]
            misses[worker.name] = [start] * min(misses.get(worker.name, []).count(start) + 1, _MISSES_TO_A_HANG)
        else:
            misses.pop(worker.name, None)
            if said.error:
                yield Finding("alive", "warn", f"{worker.name}: {said.error}")


def _hangs(worker: Worker, misses: Misses) -> bool:
    return len(misses.get(worker.name, ())) == _MISSES_TO_A_HANG


def _is_alive(worker: Worker) -> Iterator[bool]:
    yield worker.is_alive()


def mark_the_hung(workers: Sequence[Worker], misses: Misses) -> None:
    """So that their stop does not wait for ever for an exit that will not come."""
    for worker in workers:
        if worker.can_hang():
            _marks.set_hung(worker.unit, _hangs(worker, misses))


def held_gpus(workers: Workers, users: Mapping[str, Sequence[Sequence[int]]], known: list[Any]) -> Iterator[Finding]:
    """`users` has each GPU's processes, with their memory. `known` has the strays, which stay so under the next job."""
    known[:] = [identity for identity in known if process_identity(identity[0]) == identity]
    pids = {pid for own in users.values() for pid, _ in own}
    if not (pids and workers.all):
        return
    names = {process.pid: process.name for process in processes.everyone()}
    pids = {pid for pid in pids if not names.get(pid, "").startswith(GPU_DAEMONS)}
    if new := (pids - {identity[0] for identity in known}) & workers.strays():
        time.sleep(_SECONDS_TO_LEAVE)
        known += map(process_identity, new & workers.strays())
    strays = {identity[0] for identity in known}
    is_idle = bool(pids - strays) and workers.where(lambda worker: worker.busy() is False) == workers.all
    for gpu, own in users.items():
        for pid, memory in own:
            holds = f"{names.get(pid, 'a process')} (pid {pid}) holds {readable_bytes(memory)} of {gpu}"
            if pid in pids & strays:
                fix = "End it, or add `strays` to `repair`."
                yield Finding("strays", "fail", f"{holds}, and its job has ended", fix)
            elif pid in pids and is_idle:
                yield Finding("strays", "warn", f"{holds}, and no job is known to have started it")
