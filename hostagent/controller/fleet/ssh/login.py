"""Log in with the keys, the agent or the password that the user's OpenSSH settings allow."""

import contextlib
import os
import socket
from collections.abc import Generator, Iterator
from functools import cache
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from hostagent.base.sysfs import read_line

from ..errors import NeedsOpenssh, NotAnswering, NotReady, Unreachable
from .host_keys import HostKeyPolicy
from .prompts import Prompts
from .settings import SshSettings

_UNREADABLE = (OSError, ValueError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType)


class _Agent(AgentSSH):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


@cache
def _load(path: Path, passphrase: str | None = None) -> paramiko.PKey:
    """Raises TypeError if the key needs a passphrase."""
    return paramiko.PKey.from_path(path, passphrase.encode() if passphrase else None)  # type: ignore[arg-type]


class Login:
    """A Paramiko authentication strategy."""

    def __init__(self, settings: SshSettings, prompts: Prompts, policy: HostKeyPolicy) -> None:
        self._policy = policy
        self._settings = settings
        self._prompts = prompts
        self._user = settings.get("user")
        self._tried: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        locked: list[Path] = []
        self._try_keys(transport, self._keys(locked))
        # Before the user is asked anything. Certificates and the rest of its rules are OpenSSH's to know.
        if not transport.is_authenticated() and self._settings.openssh_logs_in():
            raise NeedsOpenssh("only OpenSSH can log in.")
        self._try_keys(transport, self._unlocked(locked))
        if transport.is_active() and not transport.is_authenticated():
            self._try_password(transport)
        if not transport.is_authenticated():
            tried = f"tried {', '.join(self._tried)}" if self._tried else "no key was found"
            fix = f"Check the user and the key with `ssh {self._settings.alias}`."
            if b"booting up" in (transport.get_banner() or b""):  # pam_nologin's words
                raise NotAnswering("it is still booting, and lets only root in.", "Run again in a moment.")
            # cloud-init adds the user's key after sshd has started. A wrong password, tried again, locks the account.
            kind = Unreachable if "a password" in self._tried else NotReady
            raise kind(f"it refused the login as {self._user} ({tried}).", fix)

    def _try_keys(self, transport: paramiko.Transport, keys: Generator[tuple[str, paramiko.PKey], None, None]) -> None:
        with contextlib.closing(keys):
            while transport.is_active() and not transport.is_authenticated() and (found := next(keys, None)):
                self._tried.append(found[0])
                with contextlib.suppress(paramiko.SSHException):
                    transport.auth_publickey(self._user, found[1])

    def _keys(self, locked: list[Path]) -> Generator[tuple[str, paramiko.PKey], None, None]:
        """`locked` gains those that need a passphrase."""
        files = self._settings.paths("identityfile")
        for path in filter(Path.exists, files):
            try:
                yield str(path), _load(path)
            except TypeError:
                locked.append(path)
            except _UNREADABLE:
                continue  # a public half or a hardware key, which the agent may hold
        yield from self._agent_keys(" ".join(read_line(f"{str(path).removesuffix('.pub')}.pub") for path in files))

    def _unlocked(self, locked: list[Path]) -> Generator[tuple[str, paramiko.PKey], None, None]:
        for path in locked:
            try:
                yield str(path), _load(path, self._ask(f"Passphrase for {path}"))
            except (TypeError, *_UNREADABLE):
                self._tried.append(f"{path}, which needs its passphrase: `ssh-add` it")

    def _agent_keys(self, named: str) -> Iterator[tuple[str, paramiko.PKey]]:
        written = self._settings.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
        address = written if "/" in written else os.environ.get(written.lstrip("$"), "")
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(address)
                keys = _Agent(connection).get_keys()
            except (OSError, paramiko.SSHException):
                return
            for key in sorted(keys, key=lambda key: key.get_base64() not in named):
                if key.get_base64() in named or self._settings.get("identitiesonly") != "yes":
                    yield f"the agent's key {key.comment}".strip(), key

    def _try_password(self, transport: paramiko.Transport) -> None:
        try:
            transport.auth_none(self._user)
        except paramiko.BadAuthenticationType as refusal:
            wanted = {"password", "keyboard-interactive"} & set(refusal.allowed_types)
            allowed = self._settings.get("passwordauthentication") == "yes"
            if wanted and self._policy.key_has_changed:
                cause = "it wants a password, and its host key has changed, so none was offered."
                raise Unreachable(cause, "If it was re-imaged, run again with --rekey.") from None
            if wanted and allowed and (password := self._ask(f"SSH password for {self._user}")):
                self._tried.append("a password")
                with contextlib.suppress(paramiko.AuthenticationException):
                    transport.auth_password(self._user, password)
        except paramiko.SSHException:
            return

    def _ask(self, question: str) -> str | None:
        return None if self._settings.get("batchmode") == "yes" else self._prompts.ask(question)
