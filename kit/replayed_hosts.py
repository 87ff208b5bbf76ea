"""Many hosts behind one real SSH server on loopback. In place of an agent, each plays back events."""

import contextlib
import json
import logging
import queue
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import paramiko

from hostagent.agent.stub import MARK

# Given a host's name and its job: events, and raw bytes, to send.
Agent = Callable[[str, dict[str, Any]], Iterable[Mapping[str, Any] | bytes]]

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Server(paramiko.ServerInterface):
    def __init__(self) -> None:
        self.commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return paramiko.common.AUTH_SUCCESSFUL

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return paramiko.common.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        self.commands.put(command)
        return True


class ReplayedHosts:
    """Each host logs in as a user of its own name, and has its own lines in `ssh_config` and in known_hosts."""

    def __init__(self, folder: Path, names: Sequence[str], agent: Agent) -> None:
        self.agent = agent
        self.boot_id: Callable[[str], str] = lambda _: "0" * 36
        self.listener = socket.socket()
        self.listener.bind(("127.0.0.1", 0))
        key, known_hosts, self.ssh_config = folder / "key", folder / "known_hosts", folder / "ssh_config"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key], check=True)
        self._key = paramiko.PKey.from_path(key)
        known_hosts.write_text("".join(f"{name} ssh-ed25519 {self._key.get_base64()}\n" for name in names))
        self.ssh_config.write_text(
            "".join(f"Host {name}\n  User {name}\n  HostKeyAlias {name}\n" for name in names)
            + f"Host *\n  HostName 127.0.0.1\n  Port {self.listener.getsockname()[1]}\n  IdentityFile {key}\n"
            + f"  IdentitiesOnly yes\n  UserKnownHostsFile {known_hosts}\n"
        )

    def start(self) -> "ReplayedHosts":
        """Until then, connections are refused."""
        self.listener.listen(1024)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gone = (OSError, EOFError, ValueError, queue.Empty, paramiko.SSHException)
        with contextlib.suppress(*gone), paramiko.Transport(connection) as transport:
            transport.add_server_key(self._key)
            transport.start_server(server=(server := _Server()))
            if channel := transport.accept(60):
                self._play(str(transport.get_username()), server.commands.get(timeout=60), channel)
                transport.join(60)  # the controller hangs up

    def _play(self, name: str, command: bytes, channel: paramiko.Channel) -> None:
        if b"boot-id=" in command:
            channel.sendall(f"boot-id={self.boot_id(name)}\n".encode())
            return
        channel.sendall(_line({"event": "hello"}))
        received = channel.makefile("rb")
        received.read(int(received.readline()))  # the stub
        for event in self.agent(name, json.loads(received.readline())):
            channel.sendall(event if isinstance(event, bytes) else _line(event))
        channel.shutdown_write()


def _line(event: Mapping[str, Any]) -> bytes:
    return f"{MARK}{json.dumps({'step': None, **event})}\n".encode()
