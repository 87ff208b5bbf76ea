"""One Fabric connection and one raw channel to a host."""

import contextlib
import logging
import re
import socket
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import fabric
import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from ..config.inventory import Target
from .host_keys import HostKeyPolicy
from .link import NotAnswering, NotReady, Unreachable
from .login import Login
from .options import Options
from .prompts import Prompts
from .ssh_config import SshSettings

_KEEPALIVE_SECONDS = 30
_SEND_SECONDS = 120
_BROKEN = (OSError, EOFError, paramiko.SSHException)
# What a jump's ssh says of a host that is down, or of a jump host that sheds a burst of logins.
_PASSING = re.compile("Connection (refused|reset|closed|timed out)|No route to host")

# Paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SshLink:
    def __init__(
        self, target: Target, command: str, options: Options, prompts: Prompts, tell: Callable[[str], None]
    ) -> None:
        settings = SshSettings.of(target, options.ssh_config)
        policy = HostKeyPolicy(target.name, settings, tell, accept_new=options.accept_new_keys, rekey=options.rekey)
        self._resources = contextlib.ExitStack()
        self._proxy_errors: Callable[[], str] = str
        try:
            transport = self._connect(settings, policy, Login(settings, prompts))
            self._channel = transport.open_session(timeout=settings.connect_seconds)
            self._channel.set_combine_stderr(True)
            self._channel.exec_command(command)
        except BaseException as error:
            failure = self._explain(error, settings) if isinstance(error, _BROKEN) else error
            self.close()
            raise failure from None

    def send(self, data: bytes) -> None:
        self._channel.settimeout(_SEND_SECONDS)
        try:
            self._channel.sendall(data)
        except _BROKEN as error:
            raise BrokenPipeError from error

    def finish_sending(self) -> None:
        with contextlib.suppress(*_BROKEN):
            self._channel.shutdown_write()

    def receive(self, timeout: float) -> bytes | None:
        self._channel.settimeout(timeout)
        try:
            return self._channel.recv(1 << 16)
        except TimeoutError:
            return None

    def exit_code(self) -> int | None:
        self._channel.status_event.wait(5)
        return None if self._channel.exit_status == -1 else self._channel.exit_status

    def close(self) -> None:
        self._resources.close()

    def _connect(self, settings: SshSettings, policy: HostKeyPolicy, login: Login) -> paramiko.Transport:
        def make_transport(*arguments: Any, **named: Any) -> paramiko.Transport:
            transport = paramiko.Transport(*arguments, **named)
            security = transport.get_security_options()
            security.key_types = policy.in_order_of_preference(security.key_types)
            self._resources.callback(transport.close)
            return transport

        connection = fabric.Connection(
            settings.alias if ":" not in settings.alias else "ipv6",  # only a label: the socket is ours
            user=settings.get("user"),
            port=settings.port,
            # Fabric's own reading of ssh_config is switched off: it ignores Include and misreads Match.
            config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_timeout=settings.connect_seconds + 1,
            connect_kwargs={
                "sock": self._open_socket(settings),
                "transport_factory": make_transport,
                "auth_strategy": login,
                "banner_timeout": settings.connect_seconds,
            },
        )
        connection.client.set_missing_host_key_policy(policy)
        connection.open()
        self._resources.callback(connection.close)
        transport: paramiko.Transport = connection.transport
        transport.set_keepalive(_KEEPALIVE_SECONDS)
        return transport

    def _open_socket(self, settings: SshSettings) -> socket.socket:
        if command := settings.proxy_command():
            ours, theirs = socket.socketpair()
            errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with theirs:
                # Ctrl-C must not cut the link before the host has said where it stands.
                argv = ["sh", "-c", f"trap '' INT; exec {command}"]
                proxy = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors)
            self._resources.callback(proxy.wait)
            self._resources.callback(proxy.kill)
            self._proxy_errors = lambda: (errors.seek(0), errors.read(2000).decode(errors="replace"))[1]
            return self._resources.enter_context(ours)
        direct = socket.create_connection((settings.get("hostname"), settings.port), settings.connect_seconds)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._resources.enter_context(direct)

    def _explain(self, error: Exception, settings: SshSettings) -> Unreachable:
        where = f"{settings.get('hostname')} port {settings.port}"
        fix = "Check the address, that the host is up, and that sshd listens there."
        if said := " ".join(self._proxy_errors().split()):
            kind = NotAnswering if _PASSING.search(said) else NotReady if "open failed" in said else Unreachable
            return kind(f"the jump to {where} failed: {said}", f"Try `ssh {settings.alias}`.")
        if isinstance(error, socket.gaierror):
            return NotReady(f"the name {settings.get('hostname')} does not resolve.", "Check the spelling.")
        if isinstance(error, TimeoutError):
            return NotAnswering(f"{where} did not answer within {settings.connect_seconds} s.", fix)
        if isinstance(error, OSError) and error.filename:
            return Unreachable(f"{error.filename}: {error.strerror}.")
        if isinstance(error, OSError) and error.strerror:
            return NotAnswering(f"{where}: {error.strerror}.", fix)
        kind = Unreachable if isinstance(error, IncompatiblePeer) else NotAnswering
        return kind(f"{where} did not complete an SSH handshake ({str(error) or 'it hung up'}).", fix)
