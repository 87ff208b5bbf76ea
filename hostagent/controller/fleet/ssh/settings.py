"""The user's OpenSSH settings for a host, as `ssh -G` works them out."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target

_CONNECT_SECONDS = 15
# What ssh says of a host that is down, or that sheds a burst of logins.
PASSING_TROUBLE = re.compile(
    "Connection (refused|reset|closed|timed out)|closed by remote|Broken pipe|No route to host|Network is unreachable"
)
KEY_CHANGED = "IDENTIFICATION HAS CHANGED"
QUIET_SSH = (
    *("-oBatchMode=yes", "-oServerAliveInterval=15", "-oServerAliveCountMax=4", "-oLogLevel=ERROR"),
    *("-oRequestTTY=no", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oForwardX11=no"),
)


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    """Run one of OpenSSH's own tools, in the user's own environment."""
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Failure(f"`{argv[0]}` is not installed on this machine.", "Install openssh-client.") from None


def _question(target: Target, config: str | None) -> tuple[str, ...]:
    given = {"-F": config, "-l": target.user, "-p": target.port}
    options = (str(word) for pair in given.items() if pair[1] for word in pair)
    return "ssh", "-GT", *options, *target.ssh_options, "--", str(target.address)


@cache
def _has_ticket() -> bool:
    return bool(shutil.which("klist")) and not openssh("klist", "-s").returncode


@dataclass(frozen=True)
class SshSettings:
    alias: str
    config_options: tuple[str, ...]
    values: dict[str, list[str]]
    # For this host, and not for a jump host on the way.
    own_options: tuple[str, ...] = ()

    @classmethod
    def of(cls, target: Target, config: str | None) -> "SshSettings":
        answer = openssh(*_question(target, config))
        if answer.returncode:
            raise Failure(f"ssh cannot read its configuration: {' '.join(answer.stderr.split())}.", "Mend it.")
        values: dict[str, list[str]] = {}
        for line in answer.stdout.splitlines():
            key, _, value = line.partition(" ")
            values.setdefault(key, []).append(value)
        return cls(str(target.address), ("-F", config) if config else (), values, target.ssh_options)

    def get(self, key: str) -> str:
        value = self.values.get(key, [""])[0]
        return "" if value == "none" else value

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def connect_seconds(self) -> int:
        return int(self.get("connecttimeout") or 0) or _CONNECT_SECONDS

    @property
    def known_as(self) -> str:
        """The host's name in known_hosts."""
        name = self.get("hostname")
        return self.get("hostkeyalias") or (name if self.port == 22 else f"[{name}]:{self.port}")

    @property
    def need_openssh(self) -> bool:
        """Debian and RHEL switch GSSAPI on for everyone, so there it counts only with a ticket."""
        has_kerberos = self.get("gssapiauthentication") == "yes" and (bool(self.config_options) or _has_ticket())
        return has_kerberos or bool(self.get("controlpath")) or self.get("controlmaster") != "false"

    @property
    def has_certificate(self) -> bool:
        beside_keys = (Path(f"{str(key).removesuffix('.pub')}-cert.pub") for key in self.paths("identityfile"))
        return bool(self.paths("certificatefile")) or any(path.exists() for path in beside_keys)

    def openssh_logs_in(self) -> bool:
        """With no question asked."""
        return not openssh(*self.ssh("-oControlPath=none"), "--", self.alias, "exit").returncode

    def key_has_changed(self) -> bool:
        """As a new connection finds it. That one offers no key, and runs nothing."""
        strict = "-oControlPath=none", "-oStrictHostKeyChecking=yes", "-oPreferredAuthentications=none"
        return KEY_CHANGED in openssh(*self.ssh(*strict), "--", self.alias, "exit").stderr

    def ssh(self, *options: str) -> list[str]:
        """The command that reaches the host with no prompt, less the host's name. `options` are the strongest."""
        login = ["-l", self.get("user"), "-p", str(self.port), f"-oConnectTimeout={self.connect_seconds}"]
        return ["ssh", *self.config_options, *options, *QUIET_SSH, *login, *self.own_options]

    def paths(self, key: str) -> list[Path]:
        return [Path(self._expand(value)).expanduser() for value in self.values.get(key, []) if value != "none"]

    def known_hosts_files(self, key: str) -> list[Path]:
        # ssh prints them all on one line with no quotes, so a space parts them only before a new path.
        return [Path(self._expand(path)).expanduser() for path in re.split(r" (?=[/~])", self.get(key)) if path]

    def proxy_command(self) -> str | None:
        if jumps := self.get("proxyjump"):
            *earlier, last = jumps.split(",")
            through = ["-J", ",".join(earlier)] if earlier else []
            options = [*self.config_options, *through, f"-oConnectTimeout={self.connect_seconds}"]
            return shlex.join(["ssh", *options, "-W", f"[{self.get('hostname')}]:{self.port}", f"ssh://{last}"])
        return self._expand(self.get("proxycommand")) or None

    def _expand(self, text: str) -> str:
        tokens = {"%": "%", "d": str(Path.home()), "i": str(os.getuid()), "n": self.alias, "p": str(self.port)}
        tokens |= {"h": self.get("hostname"), "r": self.get("user"), "u": os.environ.get("USER", "")}
        tokens |= {"k": self.get("hostkeyalias") or self.alias, "l": os.uname().nodename}
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)
