"""The `ssh` program, for shared connections, Kerberos and logins that ask questions."""

import contextlib
import re
import subprocess
import tempfile

from ..errors import NotAnswering, NotReady, Unreachable
from ..ssh import known_hosts
from ..ssh.settings import KEY_CHANGED, PASSING_TROUBLE, openssh
from ..ssh.sharing import own_master, users_master
from . import ProcessLink, Route

_SSH_FAILED = 255
_LOGIN_SECONDS = 30
_WANTS_AN_ANSWER = re.compile(r"Permission denied \([^)]*(password|keyboard-interactive)")
_KEY_REFUSED = "Host key verification failed"


class Openssh(ProcessLink):
    """It never has the terminal, where Ctrl-C would cut it. A login that asks questions is a process of its own."""

    def __init__(self, route: Route, command: str) -> None:
        self.route, self._command, self._settings = route, command, route.settings
        # It would ask about each new host, in the middle of a rollout.
        is_strict = route.settings.get("stricthostkeychecking") == "ask" or route.options.rekey
        self._strictness = ["-oStrictHostKeyChecking=yes"] * is_strict
        said, options = self._try(), route.options
        trouble = self._key_trouble(said)
        if trouble and (options.rekey or (trouble == "new" and options.accept_new_keys)):
            said = self._trust(replacing=trouble == "changed")
        if self._needs_the_user(said):
            with route.prompts.terminal(f"Logging in to {route.target.name}") as can_ask:
                refusal = self._log_in_asking() if can_ask else said
            if can_ask and _WANTS_AN_ANSWER.search(refusal):  # a wrong password, tried again, locks the account
                refused = self._refusal(refusal)
                raise Unreachable(refused.cause, refused.fix)
            said = refusal or self._try()
        if said:
            raise self._refusal(said)
        route.uses_openssh = True
        route.key_has_changed |= KEY_CHANGED.encode() in self.errors()

    def _ssh(self, *options: str) -> list[str]:
        sharing = self.route.ssh_options or users_master(self._settings)
        return [*self._settings.ssh(*options, *self._strictness, *sharing), "--", self._settings.alias]

    def _try(self) -> str:
        """Why the login failed, or nothing."""
        # A jump's ssh does not inherit BatchMode, and with no terminal it would try empty passwords.
        jump, is_ssh = re.subn(r"^(exec +)?(\S*/)?ssh ", r"\g<0>-oBatchMode=yes ", self._settings.proxy_command() or "")
        self.start([*self._ssh(*[f"-oProxyCommand={jump.replace('%', '%%')}"] * is_ssh), self._command])
        # A login script that hangs is the caller's to time.
        self._first = super().receive(self._settings.connect_seconds + _LOGIN_SECONDS)
        if self._first != b"" or self.exit_code() is not None:
            return ""
        said = _in_one_line(self.errors())
        self.close()
        return said

    def _key_trouble(self, said: str) -> str | None:
        """With this host's key, and not with a jump host's."""
        name = self._settings.known_as
        return (
            "changed" if f"key for {name} has changed" in said else "new" if f"is known for {name} " in said else None
        )

    def _trust(self, *, replacing: bool) -> str:
        self._strictness = ["-oStrictHostKeyChecking=accept-new"]
        # Removing a key rewrites the file, and would lose one that another host's ssh adds meanwhile.
        with known_hosts.editing if self.route.options.rekey else contextlib.nullcontext():
            known_hosts.forget(self._settings, self._settings.known_hosts_files("userknownhostsfile") * replacing)
            said = self._try()
        if _KEY_REFUSED not in said and not PASSING_TROUBLE.search(said):
            self.route.tell("replaced the host key" if replacing else "trusted the new host key")
        return said

    def _needs_the_user(self, said: str) -> bool:
        if self._settings.get("batchmode") == "yes" or self._key_trouble(said) or KEY_CHANGED in said:
            return False
        keys = (str(path) for path in self._settings.paths("identityfile") if path.is_file())
        locked = ("passphrase" in openssh("ssh-keygen", "-y", "-P", "", "-f", key).stderr for key in keys)
        return (
            bool(_WANTS_AN_ANSWER.search(said)) or _KEY_REFUSED in said or ("Permission denied" in said and any(locked))
        )

    def _log_in_asking(self) -> str:
        """It leaves a connection behind for the link to share."""
        if "-oControlMaster=no" in (self.route.ssh_options or users_master(self._settings)):
            self.route.ssh_options = own_master()
        with tempfile.TemporaryFile() as errors:
            argv, nothing = [*self._ssh("-oBatchMode=no"), "true"], subprocess.DEVNULL
            code = subprocess.run(argv, stdin=nothing, stdout=nothing, stderr=errors).returncode
            errors.seek(0)
            if code < 0:
                raise Unreachable("interrupted while logging in.", "Run again.")
            return _in_one_line(errors.read()) if code == _SSH_FAILED else ""

    def _refusal(self, said: str) -> Unreachable:
        settings = self._settings
        if trouble := self._key_trouble(said):
            return known_hosts.new_key("") if trouble == "new" else known_hosts.changed_key(self.route.target.name, "")
        if f"Could not resolve hostname {settings.get('hostname')}" in said:
            return NotReady(f"the name {settings.get('hostname')} does not resolve.", "Check the spelling.")
        if "Permission denied" in said:  # cloud-init adds the user's key after sshd has started
            fix = f"Check the user and the key with `ssh {settings.alias}`."
            return NotReady(f"it refused the login as {settings.get('user')} ({said[-300:]})", fix)
        kind = NotAnswering if PASSING_TROUBLE.search(said) and _KEY_REFUSED not in said else Unreachable
        return kind(f"ssh failed: {said[-600:]}", f"Try `ssh {settings.alias}`.")

    def receive(self, timeout: float) -> bytes | None:
        first, self._first = self._first, None
        return first or super().receive(timeout)

    def exit_code(self) -> int | None:
        return None if (code := super().exit_code()) == _SSH_FAILED else code

    def close(self) -> None:
        self.cut()  # to the host it is the same as a closed connection, and nothing need be waited for
        super().close()


def _in_one_line(errors: bytes) -> str:
    return " ".join(errors.decode(errors="replace").split()) or "Connection closed."
