"""SSH through Fabric, which asks for a password or a passphrase once for the whole fleet."""

import contextlib
import time

from ..ssh.wire import Wire
from . import MOST_ERRORS, SEND_SECONDS, Link, Route


class Fabric(Link):
    def __init__(self, route: Route, command: str) -> None:
        settings, options = route.settings, route.options
        with contextlib.ExitStack() as resources:
            wire = Wire(settings, resources)
            from ..ssh.client import BROKEN, open_channel
            from ..ssh.host_keys import HostKeyPolicy
            from ..ssh.login import Login

            name, trusting = route.target.name, options.accept_new_keys
            policy = HostKeyPolicy(name, settings, route.tell, accept_new=trusting, rekey=options.rekey)
            self._channel = open_channel(wire, policy, Login(settings, route.prompts, policy), command)
            route.key_has_changed |= policy.key_has_changed
            self._channel.settimeout(1)
            self._resources, self._broken, self._errors = resources.pop_all(), BROKEN, b""

    def send(self, data: bytes) -> None:
        """Another thread may be receiving, and the channel has one timeout for both."""
        left, deadline = memoryview(data), time.monotonic() + SEND_SECONDS
        while left:
            try:
                sent = self._channel.send(bytes(left[: 1 << 15]))
            except TimeoutError:
                if time.monotonic() < deadline:
                    continue
                sent = 0
            except self._broken:
                sent = 0
            if not sent:
                raise BrokenPipeError
            left, deadline = left[sent:], time.monotonic() + SEND_SECONDS

    def finish_sending(self) -> None:
        with contextlib.suppress(*self._broken):
            self._channel.shutdown_write()

    def receive(self, timeout: float) -> bytes | None:
        self.errors()  # unread, they would fill the window that both streams share
        self._channel.settimeout(timeout)
        try:
            return self._channel.recv(1 << 16)
        except TimeoutError:
            return None

    def errors(self) -> bytes:
        while self._channel.recv_stderr_ready():
            self._errors = (self._errors + self._channel.recv_stderr(MOST_ERRORS))[:MOST_ERRORS]
        return self._errors

    def exit_code(self) -> int | None:
        self._channel.status_event.wait(5)
        return None if self._channel.exit_status == -1 else self._channel.exit_status

    def close(self) -> None:
        self._resources.close()
