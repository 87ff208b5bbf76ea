"""Run checks at once, each in a child with a deadline. A stuck GPU or a dead mount can hang one beyond a kill."""

import contextlib
import json
import os
import select
import signal
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from hostagent.base.sysfs import process_identity, read_line
from hostagent.system import commands, processes

# For each check, the processes of an earlier run that did not die.
_STUCK = Path("/run/hostagent/stuck" if os.geteuid() == 0 else f"/run/user/{os.geteuid()}/hostagent-stuck")
_SECONDS_TO_DIE = 0.2

Work = Callable[[], Iterable[Any]]


@dataclass
class Said:
    """What a work yielded, as JSON values, and why it did not reach its end."""

    values: list[Any] = field(default_factory=list)
    error: str | None = "its process died"
    has_hung: bool = False


class _Child:
    def __init__(self, name: str, work: Work, seconds: float) -> None:
        self.name = name
        self.deadline = time.monotonic() + seconds
        self.text = bytearray()
        self.pid, self.pipe = _start(work)

    def read(self) -> bool:
        """Whether it has ended."""
        data = os.read(self.pipe, 1 << 16)
        self.text += data
        return not data or self.text.endswith(b'["end", null]\n')

    def sent(self, kind: str) -> list[Any]:
        messages = map(json.loads, self.text.split(b"\n")[:-1])
        return [value for its_kind, value in messages if its_kind == kind]

    def groups(self) -> list[int]:
        """Its own process group, and that of the command that it last started."""
        return [self.pid, *self.sent("group")[-1:]]


def run_apart(works: Mapping[str, Work], seconds: float, at_once: int = 32) -> dict[str, Said]:
    """A few at a time, so that many checks do not starve each other. Each has `seconds` from its own start."""
    said = {name: Said() for name in works}
    waiting = deque(works)
    running: dict[int, _Child] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                name = waiting.popleft()
                if stuck := _still_stuck(name):
                    said[name] = Said([], f"an earlier check still hangs, as process {stuck}", has_hung=True)
                else:
                    child = _Child(name, works[name], seconds)
                    running[child.pipe] = child
            ready = _readable(running)
            ended = [running[pipe] for pipe in ready if running[pipe].read()]
            late = [each for each in running.values() if each.deadline < time.monotonic() and each not in ended]
            for child in ended:
                os.waitpid(child.pid, 0)
                said[child.name] = Said(child.sent("value"), None if child.sent("end") else "its process died")
            for child in late:
                said[child.name] = Said(child.sent("value"), f"it gave no answer within {seconds:g} s", has_hung=True)
            _end(late)
            for child in *ended, *late:
                del running[child.pipe]
                os.close(child.pipe)
    finally:
        _end(list(running.values()))
    return said


def _readable(running: Mapping[int, _Child]) -> list[int]:
    """It waits no longer than the first deadline."""
    pipes = select.poll()
    for pipe in running:
        pipes.register(pipe, select.POLLIN)
    patience = min((child.deadline for child in running.values()), default=0) - time.monotonic()
    return [pipe for pipe, _ in pipes.poll(max(patience, 0) * 1000)]


def _start(work: Work) -> tuple[int, int]:
    reader, writer = os.pipe()
    with warnings.catch_warnings():  # of the agent's threads, whose locks a check never takes
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if not pid:
        _be_the_child(work, writer)
    os.close(writer)
    return pid, reader


def _be_the_child(work: Work, pipe: int) -> NoReturn:
    def send(kind: str, value: Any) -> None:
        with open(pipe, "w", closefd=False) as stream:
            print(json.dumps([kind, value], default=str), file=stream)

    try:
        os.setsid()
        # One that hangs must hold neither the connection nor a lock.
        for number in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        commands.observers[:] = [lambda pid, _: send("group", pid)]
        for value in work():
            send("value", value)
        send("end", None)
    finally:
        os._exit(0)


def _end(children: list[_Child]) -> None:
    if not children:
        return
    groups = {child.name: child.groups() for child in children}
    for own in groups.values():
        for group in own:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
    time.sleep(_SECONDS_TO_DIE)
    left = processes.everyone()
    for name, own in groups.items():
        os.waitpid(own[0], os.WNOHANG)
        if living := [process.pid for process in left if process.group in own]:
            with contextlib.suppress(OSError):
                _STUCK.mkdir(parents=True, exist_ok=True)
                _record_of(name).write_text(json.dumps(list(map(process_identity, living))))


def _still_stuck(name: str) -> int | None:
    with contextlib.suppress(ValueError):
        for identity in json.loads(read_line(_record_of(name))):
            was_alive = len(identity) > 2  # only a living process has a start time
            if was_alive and process_identity(identity[0]) == identity:
                return int(identity[0])
    return None


def _record_of(name: str) -> Path:
    return _STUCK / name.replace("/", "-")
