"""The login that this run came in by, and all that must stay true for it to come in again."""

import grp
import os
import pwd
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line

from . import authorized_keys, commands, processes
from .sshd import SshdSettings

_SETTINGS = (
    *("/etc/ssh", "/etc/sudoers", "/etc/sudoers.d", "/etc/sudo.conf", "/etc/pam.d", "/etc/nologin"),
    *("/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/subuid", "/etc/subgid"),
)
_NO_SHELLS = "nologin", "false", "true", "git-shell"
_OTHER_LOGIN = "If that is meant, run this as another user, such as --hosts admin@HOST."
_NEW_KEY_FIRST = "Add the new key first, and run this again with that key."


@dataclass(frozen=True)
class Need:
    """Something that a login needs, in words for when it is gone."""

    loss: str
    fix: str


@dataclass(frozen=True)
class _Connection:
    """What sshd logged of it. Empty where the journal has no such line."""

    client: str
    methods: frozenset[str]
    fingerprints: frozenset[str]


class Login:
    def __init__(self, *, unattended: bool) -> None:
        self._unattended = unattended
        self._connections: dict[str, _Connection] = {}

    @cached_property
    def names(self) -> list[str]:
        """Who logged in, and whom they became on the way to root. Nobody, for a startup script."""
        if self._unattended:
            return []
        uids = {process.uid for process in processes.ancestors()}
        names = {account.pw_name for account in pwd.getpwall() if account.pw_uid in uids}
        return sorted((names | {os.environ.get("SUDO_USER", "root")}) - {"root"} or {"root"})

    @cached_property
    def _servers(self) -> list[int]:
        return [each.pid for each in processes.ancestors() if each.name.startswith(("sshd", "dropbear"))]

    @property
    def is_over_ssh(self) -> bool:
        return bool(self.names and self._servers)

    def refuse(self, name: str, change: str) -> None:
        """Raise, if `name` is in use."""
        if name in self.names:
            raise Failure(f"{change} would lock out {name}, the login in use.", _OTHER_LOGIN)

    def check_key_files(self, texts: Mapping[str, str]) -> None:
        """Raise, if the login would not outlive these new texts. A folder's path stands for all that is in it."""
        for account in self._accounts() if self.is_over_ssh else ():
            files = self._sshd(account).key_files(account)
            new = {file: text for path, text in texts.items() for file in files if Path(file).is_relative_to(path)}
            if new and (lost := set(self._keys(account, {})) - set(self._keys(account, new))):
                need = min(lost, key=str)
                raise Failure(f"{need.loss}.", need.fix)

    def programs(self) -> dict[str, str]:
        """The files that must stay installed, each with its use."""
        needed = {commands.which("sshd"): "sshd"} if self.is_over_ssh else {}
        for account in self._accounts():
            needed[account.pw_shell] = f"the shell of {account.pw_name}"
            if account.pw_uid:
                needed[commands.which("sudo")] = "sudo"
        return {path: use for path, use in needed.items() if path}

    def paths(self) -> tuple[list[str], list[str]]:
        """What decides `needs_met`: files and whole folders; and folders of which only the owner and mode count."""
        whole, folders = list(_SETTINGS), list[str]()
        for account in self._accounts() if self.is_over_ssh else ():
            sshd = self._sshd(account)
            for file in *sshd.key_files(account), *sshd.get("trustedusercakeys"):
                for path in dict.fromkeys([file, os.path.realpath(file)]):
                    whole.append(path)
                    folders += map(str, Path(path).parents[:-1])
        return whole, folders

    def needs_met(self) -> set[Need]:
        met = set()
        if SshdSettings.of("root").words:
            met.add(Need(f"sshd would refuse its configuration{self._and_lock_out()}", "`sshd -t` checks a file."))
        if commands.which("visudo") and commands.run(["visudo", "-cf", "/etc/sudoers"], check=False).ok:
            met.add(Need(f"sudo could not read its rules{self._and_lock_out()}", "`visudo -cf` checks a file."))
        for account in self._accounts():
            met.update(self._of_account(account))
            if self.is_over_ssh:
                met.update(self._of_sshd(account))
        return met

    def _and_lock_out(self) -> str:
        return f", and that could lock out {self.names[0]}, the login in use" if self.names else ""

    def _accounts(self) -> Iterator[pwd.struct_passwd]:
        for name in self.names:
            with suppress(KeyError):
                yield pwd.getpwnam(name)

    def _of_account(self, account: pwd.struct_passwd) -> Iterator[Need]:
        whom, shell = f"{account.pw_name}, the login in use", account.pw_shell or "/bin/sh"
        if os.path.basename(shell) not in _NO_SHELLS and os.access(shell, os.X_OK):
            yield Need(f"{whom}, would have no shell", _OTHER_LOGIN)
        expiry = _shadow_entry(account.pw_name)[7]
        has_expired = expiry.isdecimal() and int(expiry) * 86400 < time.time()
        if not has_expired and not (account.pw_uid and os.path.exists("/etc/nologin")):
            yield Need(f"{whom}, would be barred", _OTHER_LOGIN)
        if account.pw_uid and _becomes_root(account):
            fix = f"Give {account.pw_name} another `sudoers` rule in an earlier step, or run this as another user."
            yield Need(f"that would take sudo away from {whom}", fix)

    def _of_sshd(self, account: pwd.struct_passwd) -> Iterator[Need]:
        keys = list(self._keys(account, {}))
        yield from keys
        methods = self._connection(account.pw_name).methods or {"publickey" if keys else "password"}
        gids = os.getgrouplist(account.pw_name, account.pw_gid)
        groups = []
        for gid in gids:
            with suppress(KeyError):
                groups.append(grp.getgrgid(gid).gr_name)
        if self._sshd(account).admits(groups, methods):
            yield Need(f"sshd would turn away {account.pw_name}, the login in use", _OTHER_LOGIN)
        if "password" in methods and _shadow_entry(account.pw_name)[1].startswith("$"):
            yield Need(f"{account.pw_name}, the login in use, would have no password", _OTHER_LOGIN)

    def _keys(self, account: pwd.struct_passwd, texts: Mapping[str, str]) -> Iterator[Need]:
        """The key in use, if it lets the user in. Where sshd's log does not say which that is, every key."""
        sshd, connection = self._sshd(account), self._connection(account.pw_name)
        is_strict = sshd.get("strictmodes") != ["no"]
        files = [path for path in sshd.key_files(account) if _is_usable(path, account, strict=is_strict)]
        text = "\n".join(texts.get(path, read_line(path)) for path in (*files, *sshd.get("trustedusercakeys")))
        for key, lines in authorized_keys.by_key(text.splitlines()).items():
            name = authorized_keys.fingerprint(key)
            if not connection.methods:
                loss = f"{account.pw_name}, the login in use, would lose the key {name}, and sshd logged none"
                yield Need(loss, "Run this as another user, or have sshd log to the journal at level INFO.")
            elif name in connection.fingerprints and any(
                authorized_keys.gives_a_shell(options, connection.client) for options in lines
            ):
                yield Need(f"the key {name} would no longer let in {account.pw_name}, the login in use", _NEW_KEY_FIRST)

    def _sshd(self, account: pwd.struct_passwd) -> SshdSettings:
        return SshdSettings.of(account.pw_name, self._connection(account.pw_name).client)

    def _connection(self, name: str) -> _Connection:
        """Only sshd's log knows which key it took."""
        if name not in self._connections:
            log = ""
            if commands.which("journalctl"):
                commands.run(["journalctl", "--sync"], check=False)
                query = ["journalctl", "--boot", "--quiet", "--output=cat", "_UID=0"]
                log = commands.run([*query, *(f"_PID={pid}" for pid in self._servers)], check=False).stdout
            lines = re.findall(rf"(?m)^(?:Accepted|Partial) ([\w-]+)\S* for {re.escape(name)} from (\S+) (.*)", log)
            fingerprints = re.findall(r"SHA256:\S+", " ".join(rest for _, _, rest in lines))
            methods = frozenset(method for method, _, _ in lines)
            self._connections[name] = _Connection(lines[0][1] if lines else "", methods, frozenset(fingerprints))
        return self._connections[name]


def _shadow_entry(name: str) -> list[str]:
    """An account that is kept elsewhere counts as having a password."""
    rows = (line.split(":") for line in read_line("/etc/shadow").splitlines())
    return next((row for row in rows if row[0] == name), [name, "$"]) + [""] * 8


def _becomes_root(account: pwd.struct_passwd) -> bool:
    if not commands.which("sudo"):
        return False
    if _shadow_entry(account.pw_name)[1].startswith("$"):
        return commands.run(["sudo", "--list", f"--other-user={account.pw_name}", "sh"], check=False).ok
    return commands.run(["sudo", "-nk", "sh", "-c", ":"], user=account.pw_name, check=False).ok


def _is_usable(key_file: str, account: pwd.struct_passwd, *, strict: bool) -> bool:
    """sshd reads it as the user, and with StrictModes only if nobody else could have written it."""
    if not commands.run(["test", "-r", key_file], user=account.pw_name, check=False).ok:
        return False
    file, home = Path(key_file).resolve(), Path(account.pw_dir).resolve()
    for path in (file, *file.parents) if strict else ():
        found = path.stat()
        is_shared = found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid != account.pw_gid)
        if is_shared or found.st_uid not in (0, account.pw_uid):
            return False
        if path == home:
            break
    return True
