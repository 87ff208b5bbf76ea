"""The controller's side of one job on one host."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from hostagent.agent.engine.events import Alive, Event, Hello, InstallingPython, Note, RunEnded, SendBundle
from hostagent.agent.jobs import Job
from hostagent.agent.stub import MARK
from hostagent.base.errors import Failure
from hostagent.controller.bundle.archive import Bundle
from hostagent.controller.bundle.launcher import NO_PYTHON, NO_SUDO, SUDO_PROMPT, opening

from .errors import Skipped
from .links import Link, Route
from .replies import Replies
from .ssh.prompts import SUDO_VARIABLE

_LONGEST_EVENT = 16 << 20
# The agent sends a heartbeat every 10 s. The shell that installs Python does not.
_SILENT_SECONDS = 90
_SILENT_SECONDS_WHILE_INSTALLING = 3600


class Conversation:
    def __init__(
        self, link: Link, route: Route, should_stop: Callable[[], bool], deadline: float | None = None
    ) -> None:
        """Past the `deadline`, by the monotonic clock, `events` raises TimeoutError."""
        self._deadline = deadline
        self._heard = time.monotonic()
        self._link = link
        self._route = route
        self._should_stop = should_stop
        self._noise: deque[str] = deque(maxlen=6)
        self._patience = _SILENT_SECONDS
        self._started = False
        self._sent_password = False
        self._can_stop = False

    def events(self, job: Job, bundle: Bundle) -> Iterator[Event]:
        """Send the job, and yield its events up to `run-ended`."""
        replies = Replies(job.steps)
        if job.holds_secrets:
            self._route.refuse_impostor("the job, which holds a secret,")
        for line in self._lines():
            noise, marked, payload = line.partition(MARK)
            if noise.strip():
                self._noise.append(noise.strip()[:300])
            if not marked:
                continue
            event = replies.read(payload)
            self._patience = _SILENT_SECONDS
            match event:
                case Hello():
                    self._started = True
                    self._noise.clear()
                    self._send([opening(job.as_json() | {"bundle": bundle.digest})])
                case SendBundle():
                    self._send(bundle.transfer())
                case InstallingPython():
                    self._patience = _SILENT_SECONDS_WHILE_INSTALLING
                    yield Note("installing Python, which the host lacks")
                case _:
                    self._can_stop = True  # before this, the host may still be reading what we send
                    if not isinstance(event, Alive):
                        yield event
                    if isinstance(event, RunEnded):
                        return
            self._heard = time.monotonic()  # noise is no sign of life
        raise self._early_end()

    def _send(self, chunks: Iterable[bytes]) -> None:
        with contextlib.suppress(BrokenPipeError):  # what the host said before it left tells why
            for chunk in chunks:
                self._link.send(chunk)

    def _lines(self) -> Iterator[str]:
        pending = bytearray()
        while (data := self._link.receive(0.2)) != b"":
            if self._should_stop():
                if not self._started:
                    raise Skipped("interrupted before it was reached.")
                if self._can_stop:
                    self._can_stop = False
                    self._link.finish_sending()
            if self._deadline and time.monotonic() > self._deadline:
                raise TimeoutError
            if time.monotonic() - self._heard > self._patience and MARK.encode() not in (data or b""):
                fix = "Check the host. `hostagent status` shows how its run ended."
                raise Failure(f"the host said nothing for {self._patience} s.", fix)
            if data is None:
                continue
            pending += data
            if not self._started and SUDO_PROMPT.encode() in pending:
                pending = pending.replace(SUDO_PROMPT.encode(), b"")
                self._answer_sudo()
            lines: list[bytearray] = []
            if b"\n" in data:  # or a long line would be searched again for each piece
                *lines, pending = pending.split(b"\n")
            if len(pending) > _LONGEST_EVENT:
                raise Failure("the host sent a line of more than 16 MiB.", "Check its login scripts.")
            yield from (line.decode(errors="replace") for line in lines)
        yield pending.partition(MARK.encode())[0].decode(errors="replace")

    def _answer_sudo(self) -> None:
        if self._sent_password:
            raise Failure("sudo refused the password.", "Run again with the right one.")
        self._route.refuse_impostor("the sudo password")
        password = self._route.prompts.sudo_password()
        if password is None:
            fix = f"Run this in a terminal, set {SUDO_VARIABLE}, or log in as root."
            raise Failure("root is needed, and sudo wants a password.", fix)
        self._sent_password = True
        self._send([f"{password}\n".encode()])
        self._heard = time.monotonic()

    def _early_end(self) -> Failure:
        code = self._link.exit_code()
        errors = self._link.errors().decode(errors="replace").splitlines()[-3:]
        said = "".join(f"\n{line.strip()[:300]}" for line in (*self._noise, *errors) if line.strip())
        if code == NO_SUDO:
            return Failure("root is needed, and sudo is not installed.", "Run as root, or install sudo.")
        if code == NO_PYTHON:
            return Failure(f"the host has no Python 3.10 or newer.{said}", "Install one; `provision` tries to.")
        if self._started:
            cause = "the connection was cut, or the agent was killed" if code is None else f"the agent exited {code}"
            return Failure(f"{cause}.{said}", "`hostagent status` shows how the run ended; running again is safe.")
        if "sudo" in said:
            return Failure(f"root is needed, and sudo refused:{said}", "Run as root, or let this user use sudo.")
        return Failure(f"the host's shell ended before the agent started.{said}", "Check that the user has a shell.")
