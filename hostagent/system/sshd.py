"""What sshd's configuration means for one user, as sshd itself works it out."""

import os
import pwd
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line

from . import authorized_keys, commands

UNITS = "ssh.service", "sshd.service", "ssh.socket", "sshd.socket"
_USUAL_KEY_FILES = ".ssh/authorized_keys", ".ssh/authorized_keys2"
_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "password": "passwordauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "gssapi-with-mic": "gssapiauthentication",
}


@dataclass(frozen=True)
class SshdSettings:
    user: str
    client: str
    # Empty if sshd is not installed, or refuses its configuration.
    words: dict[str, list[str]]
    complaint: str = ""

    @classmethod
    def of(cls, user: str, client: str = "") -> "SshdSettings":
        if not commands.which("sshd"):
            return cls(user, client, {}, "sshd is not installed")
        connection = f"user={user},host={client},addr={client}"
        answer = commands.run(["sshd", "-T", "-C", connection], check=False)
        if not answer.ok:
            return cls(user, client, {}, answer.tail(2))
        words: dict[str, list[str]] = {}
        for key, *values in filter(None, map(str.split, answer.stdout.splitlines())):
            words.setdefault(key, []).extend(values)
        return cls(user, client, words)

    def get(self, key: str) -> list[str]:
        return [word for word in self.words.get(key, []) if word != "none"]

    def key_files(self, account: pwd.struct_passwd, home: str = "") -> list[str]:
        """Where sshd looks for the user's keys."""
        home = home or account.pw_dir
        tokens = {"%": "%", "h": home, "u": account.pw_name, "U": str(account.pw_uid)}
        expanded = (re.sub("%(.)", lambda token: tokens.get(token[1], ""), each) for each in self._key_patterns())
        return [os.path.normpath(os.path.join(home, path)) for path in expanded]

    def own_key_files(self, account: pwd.struct_passwd, home: str = "") -> list[str]:
        """Less those that serve other users too."""
        if not self.words and _names_key_files():
            raise Failure(f"sshd cannot say where it reads keys: {self.complaint}", "Mend what `sshd -T` reports.")
        pairs = zip(self._key_patterns(), self.key_files(account, home), strict=True)
        return [path for pattern, path in pairs if re.search("^[^/]|%[huU]", pattern)]

    def _key_patterns(self) -> list[str]:
        return self.get("authorizedkeysfile") if self.words else list(_USUAL_KEY_FILES)

    def admits(self, groups: Collection[str], methods: Collection[str]) -> bool:
        """Whether the user gets a shell, after passing these methods of authentication."""
        if not self.words or self.get("forcecommand") or self.get("chrootdirectory"):
            return False
        if self.get("maxsessions") == ["0"] or not self._takes(methods):
            return False
        lists: dict[str, Callable[[str], bool]] = {
            "users": self._is_user,
            "groups": lambda pattern: any(fnmatchcase(group, pattern) for group in groups),
        }
        for kind, matches in lists.items():
            allowed, denied = self.get(f"allow{kind}"), self.get(f"deny{kind}")
            if any(map(matches, denied)) or (allowed and not any(map(matches, allowed))):
                return False
        return True

    def _is_user(self, pattern: str) -> bool:
        name, _, clients = pattern.partition("@")
        is_from_there = not (clients and self.client) or authorized_keys.is_among(self.client, clients)
        return fnmatchcase(self.user, name) and is_from_there

    def _takes(self, methods: Collection[str]) -> bool:
        if any(self.get(_SWITCHES.get(method, "")) == ["no"] for method in methods):
            return False
        sequences = [set(re.sub(r":\w+", "", each).split(",")) for each in self.get("authenticationmethods")]
        if sequences and not any(each == {"any"} or each <= set(methods) for each in sequences):
            return False
        root_login = self.get("permitrootlogin")
        if self.user != "root" or root_login == ["yes"]:
            return True
        uses_a_password = not {"password", "keyboard-interactive"}.isdisjoint(methods)
        return root_login in (["without-password"], ["prohibit-password"]) and not uses_a_password


def _names_key_files() -> bool:
    files = [Path("/etc/ssh/sshd_config"), *Path("/etc/ssh/sshd_config.d").glob("*.conf")]
    return any(re.search(r"(?im)^\s*AuthorizedKeysFile[\s=]+(?![\s=]|\.ssh/)", read_line(path)) for path in files)
