"""Refuse a change that would lock out the login that this run came in by."""

import base64
import hashlib
import ipaddress
import os
import pwd
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hostagent import Failure, Host, Missing

from . import keys, processes, tools

_OTHER_LOGIN = "If that is meant, run this as another user, such as --hosts admin@HOST."
_NO_SHELL = re.compile(r"(?i)(^|,)(command=|cert-authority|expiry-time=)")
_UNUSED_GID = 64000
_BIND_AND_RUN = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'


def in_use(host: Host) -> set[str]:
    """Who logged in, and whom they became on the way to root. Nobody, for a startup script."""
    if host.unattended:
        return set()
    uids = {process.uid for process in processes.ancestors()}
    names = {account.pw_name for account in pwd.getpwall() if account.pw_uid in uids}
    return (names | {os.environ.get("SUDO_USER", "root")}) - {"root"} or {"root"}


@dataclass(frozen=True)
class Login:
    """Each method raises if `name` is in use, and would be locked out."""

    host: Host
    name: str

    def refuse(self, change: str) -> None:
        if self.name in in_use(self.host):
            raise Failure(self._cause(change), _OTHER_LOGIN)

    def _cause(self, change: str) -> str:
        return f"{change} would lock out {self.name}, the login in use."

    def check_shell(self, shell: str) -> None:
        if os.path.basename(shell) in ("nologin", "false", "true", "git-shell"):
            self.refuse(f"the shell {shell}")
        elif not os.access(shell, os.X_OK) and self.name in in_use(self.host):
            raise Missing(self._cause(f"the missing shell {shell}"), "Install it in an earlier step.")

    def check_keys(self, old: Iterable[str], new: Iterable[str]) -> None:
        before, after = keys.by_key(old), keys.by_key(new)
        touched = [key for key in before if before[key].keys() != after.get(key, {}).keys()]
        servers = [each.pid for each in processes.ancestors() if each.name.startswith(("sshd", "dropbear"))]
        if not (touched and servers and self.name in in_use(self.host)):
            return
        said = self._said_by_sshd(servers)
        if not said and before.keys() - after.keys():
            cause = f"{self.name} is the login in use, and the journal does not say by which key, so none may go."
            raise Failure(cause, "Run this as another user, or have sshd log to the journal at level INFO.")
        client = re.search(r" from (\S+) port ", said)
        for key in (key for key in touched if _fingerprint(key) in said):
            usable = (_lets_in(options or "", client[1] if client else "") for options in after.get(key, ()))
            if not any(usable):
                change = f"{'restricting' if key in after else 'removing'} the key {_fingerprint(key)}"
                raise Failure(self._cause(change), "Add the new key first, and run this again with that key.")

    def _said_by_sshd(self, pids: Iterable[int]) -> str:
        """Of this very connection. Only sshd's log knows which key it took."""
        if not self.host.which("journalctl"):
            return ""
        self.host.run(["journalctl", "--sync"], check=False)
        query = ["journalctl", "--boot", "--quiet", "--output=cat", "_UID=0", *(f"_PID={pid}" for pid in pids)]
        pattern = rf"(?m)^(?:Accepted|Partial) \S+ for {re.escape(self.name)} from .*"
        return "\n".join(re.findall(pattern, self.host.run(query, check=False).stdout))

    def check_groups(self, change: str, *, leaving: Collection[str] = (), joining: Collection[str] = ()) -> None:
        if self.name not in in_use(self.host) or not (account := tools.find_account(self.name)):
            return
        table = tools.table(self.host, "group")
        before = {name for name, row in table.items() if self.name in tools.members(row)}
        after = (before | set(joining)) - set(leaving)
        primary = {name for name, row in table.items() if row[2:3] == [str(account.pw_gid)]} - set(leaving)
        if self._sshd_admits(before | primary | set(leaving)) and not self._sshd_admits(after | primary):
            raise Failure(self._cause(f"{change}, with sshd's AllowGroups or DenyGroups,"), _OTHER_LOGIN)
        if not leaving or self.name == "root":
            return
        table |= {name: [name, "x", str(_UNUSED_GID + n)] for n, name in enumerate(joining) if name not in table}
        for name, row in table.items():
            others = [each for each in tools.members(row) if each != self.name]
            row[3:] = [",".join(others + [self.name] * (name in after))]
        with tempfile.NamedTemporaryFile("w", dir="/run", prefix="hostagent-", errors="surrogateescape") as draft:
            draft.write("".join(":".join(row) + "\n" for name, row in table.items() if name not in leaving))
            draft.flush()
            os.chmod(draft.name, 0o644)
            if self.host.may_mount:
                self._check_sudo(change, draft.name, "/etc/group")
            elif self.host.run(
                ["grep", "-rqswF", *(f"-e%{name}" for name in leaving), *tools.SUDO_RULES], check=False
            ).ok:
                self.refuse(change)

    def _sshd_admits(self, groups: Collection[str]) -> bool:
        if not self.host.which("sshd"):
            return True
        settings = self.host.run(["sshd", "-T", "-C", f"user={self.name},host=,addr="], check=False).stdout
        allowed, denied = (
            " ".join(re.findall(rf"(?m)^{verb}groups (.*)", settings)).split() for verb in ("allow", "deny")
        )

        def any_match(patterns: list[str]) -> bool:
            return any(fnmatchcase(group, pattern) for group in groups for pattern in patterns)

        return not any_match(denied) and (not allowed or any_match(allowed))

    def check_sudoers(self, name: str, draft: str) -> None:
        """`draft` is about to become the file `name` of /etc/sudoers.d."""
        if self.name != "root" and self.host.may_mount:
            with tempfile.TemporaryDirectory(dir="/run", prefix="hostagent-") as folder:
                shutil.copytree("/etc/sudoers.d", folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)
                shutil.copy(draft, Path(folder, name))
                self._check_sudo("the new rules", folder, "/etc/sudoers.d")

    def _check_sudo(self, change: str, draft: str, path: str) -> None:
        """Ask sudo itself, in a mount namespace where the change is already made."""
        if self._becomes_root() and not self._becomes_root(
            "unshare", "--mount", "sh", "-c", _BIND_AND_RUN, "sh", draft, path
        ):
            fix = f"Give {self.name} another `sudoers` rule in an earlier step, or run this as another user."
            raise Missing(f"{change} would take sudo away from {self.name}, the login in use.", fix)

    def _becomes_root(self, *prefix: str) -> bool:
        has_password = tools.table(self.host, "shadow").get(self.name, ["", "$"])[1].startswith("$")
        with_password = ["sudo", "--list", f"--other-user={self.name}", "sh"]
        without = ["setpriv", f"--reuid={self.name}", f"--regid={pwd.getpwnam(self.name).pw_gid}", "--init-groups"]
        probe = with_password if has_password else [*without, "sudo", "-nk", "sh", "-c", ":"]
        return bool(self.host.which("sudo")) and self.host.run([*prefix, *probe], check=False).ok


def _fingerprint(key: str) -> str:
    blob = base64.b64decode(key.rstrip("=") + "A" * (len(key.rstrip("=")) % 4 == 1) + "==")
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def _lets_in(options: str, client: str) -> bool:
    def matches(pattern: str) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(client) in ipaddress.ip_network(pattern)
        return fnmatchcase(client, pattern)

    sources = re.search(r'(?i)(?:^|,)from="([^"]*)"', options)
    patterns = sources[1].split(",") if sources else ["*"]
    is_barred = any(matches(pattern[1:]) for pattern in patterns if pattern.startswith("!"))
    return not _NO_SHELL.search(options) and not is_barred and any(map(matches, patterns))
