"""The agent's side of a connection: run one job, and send its events."""

import json
import os
import select
import signal
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .engine.events import Alive, Event, Events, Output, RunEnded
from .jobs import Job, Session, run_job

HEARTBEAT_SECONDS = 10
_WRITE_SECONDS = 120
# How far the controller may fall behind before commands' output is dropped: when it shows all, and only the last line.
_OUTPUT_BACKLOG, _QUIET_BACKLOG = 16 << 20, 64 << 10
# Before other events wait for it.
_BACKLOG = 32 << 20


class _Channel:
    """A slow controller never holds up a step. Once it is gone, events are dropped and the run stops after the step."""

    def __init__(self, mark: str, verbose: bool) -> None:
        self._mark = mark
        self.stopping = threading.Event()
        self._verbose = verbose
        self._gone = False
        self._waiting: deque[bytes] = deque()
        self._backlog = self._dropped = 0
        self._moved = threading.Condition()
        self._output = os.dup(1)
        # A role's stray print must not land in the middle of an event.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)

    def send(self, event: Event) -> None:
        with self._moved:
            if isinstance(event, Output):
                if self._backlog > (_OUTPUT_BACKLOG if self._verbose else _QUIET_BACKLOG):
                    self._dropped += len(event.line)
                    return
                event = event if self._verbose else Output(event.line.rpartition("\n")[2], step=event.step)
            if self._dropped and self._verbose and not isinstance(event, Alive):
                line = f"[{self._dropped:,} characters are left out, because they came faster than they were read]"
                self._dropped = 0
                self._add(Output(line, step=event.step))
            self._moved.wait_for(lambda: self._gone or self._backlog < _BACKLOG)
            self._add(event)

    def _add(self, event: Event) -> None:
        if not self._gone:
            self._waiting.append(data := f"{self._mark}{json.dumps(event.as_json())}\n".encode())
            self._backlog += len(data)
            self._moved.notify_all()

    def flush(self) -> None:
        with self._moved:
            self._moved.wait_for(lambda: self._gone or not self._backlog)

    def deliver(self) -> None:
        while not self._gone:
            with self._moved:
                self._moved.wait_for(lambda: self._waiting)
                data = b"".join(self._waiting)
                self._waiting.clear()
            try:
                self._write(memoryview(data))
            except OSError:
                self._gone = True
                self.stopping.set()
            with self._moved:
                self._backlog -= len(data)
                self._moved.notify_all()

    def _write(self, data: memoryview) -> None:
        while data:
            if not select.select([], [self._output], [], _WRITE_SECONDS)[1]:
                raise TimeoutError
            data = data[os.write(self._output, data[: select.PIPE_BUF]) :]

    def keep_in_touch(self) -> None:
        """The controller closes its side to ask for a stop."""
        while True:
            if select.select([] if self.stopping.is_set() else [0], [], [], HEARTBEAT_SECONDS)[0]:
                self.stopping.set()
            self.send(Alive())


def serve(request: dict[str, Any], bundle: str, mark: str, tidy: Callable[[], None]) -> None:
    """`tidy` comes before the last event, after which the controller waits for nothing."""
    job = Job.from_json(request)
    channel = _Channel(mark, job.verbose)
    for number in signal.SIGINT, signal.SIGHUP, signal.SIGTERM:
        signal.signal(number, lambda *_: channel.stopping.set())
    for work in channel.deliver, channel.keep_in_touch:
        threading.Thread(target=work, daemon=True).start()
    os.environ.update(job.environment)
    events = Events(lambda event: tidy() if isinstance(event, RunEnded) else None, channel.send)
    run_job(job, Session(events, Path(bundle), channel.stopping.is_set))
    channel.flush()
