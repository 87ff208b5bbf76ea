"""Run checks at once, each in a child with a deadline. A stuck GPU or a dead mount can hang one beyond a kill."""

import contextlib
import json
import os
import select
import signal
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, NoReturn

from ..base.structs import Struct
from ..base.sysfs import process_identity, read_line
from ..system import commands

# For each check, the processes of an earlier run that did not die.
_STUCK = Path("/run/hostagent/stuck" if os.geteuid() == 0 else f"/run/user/{os.geteuid()}/hostagent-stuck")
_SECONDS_TO_DIE = 0.2

Work = Callable[[], Iterable[Any]]


class Said(Struct):
    """What a work yielded, as JSON values, and why it did not reach its end."""

    values: list[Any] = field(default_factory=list)
    trouble: str | None = "its process died"


def run_apart(works: Mapping[str, Work], seconds: float) -> dict[str, Said]:
    said, deadline = {name: Said() for name in works}, time.monotonic() + seconds
    children: dict[int, tuple[str, int, bytearray]] = {}
    for name, work in works.items():
        if stuck := _still_stuck(name):
            said[name].trouble = f"an earlier check still hangs, as process {stuck}"
        else:
            pid, pipe = _start(work)
            children[pipe] = name, pid, bytearray()
    waiting = select.poll()
    for pipe in (left := set(children)):
        waiting.register(pipe, select.POLLIN)
    try:
        while left and (patience := deadline - time.monotonic()) > 0:
            for pipe, _ in waiting.poll(patience * 1000):
                children[pipe][2].extend(data := os.read(pipe, 1 << 16))
                if not data or children[pipe][2].endswith(b'["end", null]\n'):
                    waiting.unregister(pipe)
                    left.remove(pipe)
    finally:
        late = {}
        for pipe, (name, pid, text) in children.items():
            os.close(pipe)
            messages = [json.loads(line) for line in text.split(b"\n")[:-1]]
            said[name].values = [value for kind, value in messages if kind == "value"]
            if pipe in left:
                said[name].trouble = f"it gave no answer within {seconds:g} s"
                # Its own process group, and that of the command that it last started.
                late[name] = [pid, *[value for kind, value in messages if kind == "group"][-1:]]
            else:
                os.waitpid(pid, 0)
                said[name].trouble = None if ["end", None] in messages else said[name].trouble
        if late:
            _end(late)
    return said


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


def _end(groups: Mapping[str, list[int]]) -> None:
    for group in (group for each in groups.values() for group in each):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    time.sleep(_SECONDS_TO_DIE)
    stats = {
        int(path.parent.name): read_line(path).rpartition(")")[2].split() for path in Path("/proc").glob("[0-9]*/stat")
    }
    for name, own in groups.items():
        os.waitpid(own[0], os.WNOHANG)
        if living := [pid for pid, stat in stats.items() if stat and stat[0] != "Z" and int(stat[2]) in own]:
            with contextlib.suppress(OSError):
                _STUCK.mkdir(parents=True, exist_ok=True)
                _record_of(name).write_text(json.dumps(list(map(process_identity, living))))


def _still_stuck(name: str) -> int | None:
    with contextlib.suppress(ValueError):
        recorded = json.loads(read_line(_record_of(name)))
        return next((int(each[0]) for each in recorded if each[2:] and process_identity(each[0]) == each), None)
    return None


def _record_of(name: str) -> Path:
    return _STUCK / name.replace("/", "-")
