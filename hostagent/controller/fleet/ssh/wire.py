"""The socket that SSH runs over: straight to the host, or through a jump.

Nothing here needs Paramiko, so the first host's sshd starts while Paramiko is still being imported.
"""

import contextlib
import socket
import subprocess
import tempfile
from typing import IO

from ..errors import NotAnswering, NotReady, Unreachable
from .settings import PASSING_TROUBLE, SshSettings


class _PromptSocket(socket.socket):
    """After a login, sshd holds a packet back until its last is acknowledged, which Linux puts off for 40 ms."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        if hasattr(socket, "TCP_QUICKACK"):
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # the kernel switches it off again
        return data


class Wire:
    def __init__(self, settings: SshSettings, resources: contextlib.ExitStack) -> None:
        """Closing `resources` closes it."""
        self.settings, self.resources = settings, resources
        self._proxy_errors: IO[bytes] | None = None
        try:
            command = settings.proxy_command()
            self.socket = resources.enter_context(self._through(command) if command else self._direct())
        except OSError as error:
            raise self.explain(error) from None

    def _direct(self) -> socket.socket:
        settings = self.settings
        direct = socket.create_connection((settings.get("hostname"), settings.port), settings.connect_seconds)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (prompt := _PromptSocket(fileno=direct.detach())).settimeout(settings.connect_seconds)
        return prompt

    def _through(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._proxy_errors = self.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            # Ctrl-C must not cut the link before the host has said where it stands.
            argv = ["sh", "-c", f"trap '' INT; exec {command}"]
            proxy = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._proxy_errors)
        self.resources.callback(proxy.wait)
        self.resources.callback(proxy.kill)
        return ours

    def explain(self, error: Exception) -> Unreachable:
        settings = self.settings
        where = f"{settings.get('hostname')} port {settings.port}"
        fix = "Check the address, that the host is up, and that sshd listens there."
        if self._proxy_errors:
            self._proxy_errors.seek(0)
            if said := " ".join(self._proxy_errors.read(2000).decode(errors="replace").split()):
                kind = (
                    NotAnswering if PASSING_TROUBLE.search(said) else NotReady if "open failed" in said else Unreachable
                )
                return kind(f"the jump to {where} failed: {said}", f"Try `ssh {settings.alias}`.")
        if isinstance(error, socket.gaierror):
            return NotReady(f"the name {settings.get('hostname')} does not resolve.", "Check the spelling.")
        if isinstance(error, TimeoutError):
            return NotAnswering(f"{where} did not answer within {settings.connect_seconds} s.", fix)
        if isinstance(error, OSError) and error.filename:
            return Unreachable(f"{error.filename}: {error.strerror}.")
        if isinstance(error, OSError) and error.strerror:
            return NotAnswering(f"{where}: {error.strerror}.", fix)
        return NotAnswering(f"{where} did not complete an SSH handshake ({str(error) or 'it hung up'}).", fix)
