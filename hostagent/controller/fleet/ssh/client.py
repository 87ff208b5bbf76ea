"""One Fabric connection and one raw channel to a host."""

import logging
from typing import Any

import fabric
import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from ..errors import Unreachable
from .host_keys import HostKeyPolicy
from .login import Login
from .wire import Wire

BROKEN = (OSError, EOFError, paramiko.SSHException)
_KEEPALIVE_SECONDS = 30

# Paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def open_channel(wire: Wire, policy: HostKeyPolicy, login: Login, command: str) -> paramiko.Channel:
    try:
        channel = _connect(wire, policy, login).open_session(timeout=wire.settings.connect_seconds)
        channel.exec_command(command)
    except IncompatiblePeer as error:
        raise Unreachable(f"its sshd has no algorithm in common with Paramiko: {error}.", "Allow one more.") from None
    except BROKEN as error:
        raise wire.explain(error) from None
    return channel


def _connect(wire: Wire, policy: HostKeyPolicy, login: Login) -> paramiko.Transport:
    settings = wire.settings

    def make_transport(*arguments: Any, **named: Any) -> paramiko.Transport:
        transport = paramiko.Transport(*arguments, **named)
        security = transport.get_security_options()
        security.key_types = policy.in_order_of_preference(security.key_types)
        wire.resources.callback(transport.close)
        return transport

    connection = fabric.Connection(
        settings.alias if ":" not in settings.alias else "ipv6",  # only a label: the socket is ours
        user=settings.get("user"),
        port=settings.port,
        # Fabric's own reading of ssh_config is switched off: it ignores Include and misreads Match.
        config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
        connect_timeout=settings.connect_seconds + 1,
        connect_kwargs={
            "sock": wire.socket,
            "transport_factory": make_transport,
            "auth_strategy": login,
            "banner_timeout": settings.connect_seconds,
        },
    )
    connection.client.set_missing_host_key_policy(policy)
    connection.open()
    wire.resources.callback(connection.close)
    transport: paramiko.Transport = connection.transport
    transport.set_keepalive(_KEEPALIVE_SECONDS)
    return transport
