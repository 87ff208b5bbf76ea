"""The agent's side of a connection: run one job, and send its events."""

import json
import os
import select
import signal
import threading
from pathlib import Path
from typing import Any

from ..agent.events import Event, Events
from .jobs import Session, run_job
from .stub import MARK

HEARTBEAT_SECONDS = 10
_WRITE_SECONDS = 120


class _Channel:
    """Once the controller is gone, events are dropped and the run stops before its next step."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._gone = False
        self._writing = threading.Lock()
        self._output = os.dup(1)
        # A role's stray print must not land in the middle of an event.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)

    def send(self, event: Event) -> None:
        data = memoryview(f"{MARK}{json.dumps(event)}\n".encode())
        with self._writing:
            try:
                while data and not self._gone:
                    if not select.select([], [self._output], [], _WRITE_SECONDS)[1]:
                        raise TimeoutError
                    data = data[os.write(self._output, data[: select.PIPE_BUF]) :]
            except OSError:
                self._gone = True
                self.stopping.set()

    def keep_in_touch(self) -> None:
        """The controller closes its side to ask for a stop."""
        while True:
            if select.select([] if self.stopping.is_set() else [0], [], [], HEARTBEAT_SECONDS)[0]:
                self.stopping.set()
            self.send({"event": "alive"})


def serve(request: dict[str, Any], bundle: str) -> None:
    channel = _Channel()
    for number in signal.SIGINT, signal.SIGHUP, signal.SIGTERM:
        signal.signal(number, lambda *_: channel.stopping.set())
    threading.Thread(target=channel.keep_in_touch, daemon=True).start()
    os.environ.update(request.get("environment", {}))
    run_job(request, Session(Events(channel.send), Path(bundle), channel.stopping.is_set))
