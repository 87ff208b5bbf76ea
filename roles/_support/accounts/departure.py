"""Remove a user: the ways in first, then the account, then what still runs."""

import os
import pwd
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hostagent import Change, Failure, Host
from hostagent.system import processes
from hostagent.system.sshd import SshdSettings

from ...absent import Absent
from . import sudo_rules, tools

_STARTERS = "/var/spool/cron/crontabs", "/var/spool/cron", "/var/lib/systemd/linger"
_FIRST_SUBORDINATE_ID = 100_000
_AT_JOBS = "/var/spool/cron/atjobs", "/var/spool/at"


@dataclass(frozen=True)
class Departure:
    host: Host
    name: str
    remove_home: bool

    def changes(self) -> Iterator[Change]:
        host, name, account = self.host, self.name, tools.find_account(self.name)
        known = tools.departed(host).get(name)
        if account:
            self._refuse(account)
            known = {"uid": account.pw_uid, "home": account.pw_dir}
        home = self._own_home(known) if known else None
        for path in SshdSettings.of(name).own_key_files(account, home or "") if account else ():
            is_theirs = home or not (known and Path(path).is_relative_to(known["home"]))
            if is_theirs and self._is_there(path):
                yield Change(f"remove {path}", partial(host.files.remove, path))
        yield from sudo_rules.removal(host, name)
        if known and (account or not known.get("ended")):
            running = len(processes.of_user(known["uid"]))
            ending = f", and end {running} process{'es' * (running > 1)}" if running else ""
            yield Change(f"remove the user {name}{ending}", partial(self._remove, known))
        elif groups := tools.groups_of(host, name):
            yield Change(f"take {name} out of {', '.join(groups)}", partial(tools.leave, host, name, groups))
        if known and self.remove_home:
            yield from self._home_removal(known, home)
            yield from Absent(path=f"/var/mail/{name}", recursive=True).changes(host)
        elif account and os.path.isdir(account.pw_dir):
            host.note(f"{account.pw_dir} stays")

    def _home_removal(self, known: dict[str, Any], home: str | None) -> Iterator[Change]:
        if not os.path.isdir(known["home"]):
            return
        if not home:
            why = f"it is not {self.name}'s alone"
        elif mounts := [each.path for each in self.host.mounts() if Path(each.path).is_relative_to(home)]:
            why = f"{mounts[0]} is a mount point"
        elif other := self._file_of_another(home, known["uid"]):
            why = f"it is not {self.name}'s alone: {other} is another user's"
        else:
            yield from Absent(path=home, recursive=True).changes(self.host)
            return
        self.host.note(f"{known['home']} stays, because {why}")

    def _file_of_another(self, home: str, uid: int) -> str:
        """sudo and containers leave files of root's, and of subordinate ids, in a home that is plainly the user's."""
        own = ["-uid", str(uid)]
        if os.path.basename(home) == self.name:
            own += ["-o", "-uid", "0"]
            own += ["-o", "-uid", f"+{_FIRST_SUBORDINATE_ID - 1}", "-nouser"]
        search = ["find", home, "-xdev", "!", "(", *own, ")", "-print", "-quit"]
        return self.host.run(search, timeout=3600).stdout.strip()

    def _refuse(self, account: pwd.struct_passwd) -> None:
        if account.pw_uid == 0:
            raise Failure(f"{self.name} has the uid 0, and is never removed.", "Check the name.")
        self.host.login.refuse(self.name, "removing the account")
        if self.name not in tools.table(self.host, "passwd"):
            raise Failure(
                f"{self.name} is not in /etc/passwd.", "Remove the account where it is kept, such as in LDAP."
            )
        if twins := [each.pw_name for each in self._others() if each.pw_uid == account.pw_uid]:
            cause = f"{self.name} shares a uid with {twins[0]}, so their processes and files cannot be told apart."
            raise Failure(cause, "Give one of them another `uid` first.")

    def _others(self) -> list[pwd.struct_passwd]:
        return [account for account in pwd.getpwall() if account.pw_name != self.name]

    def _own_home(self, known: dict[str, Any]) -> str | None:
        """None where it is missing, or is also somebody else's."""
        home: str = os.path.realpath(known["home"])
        if not os.path.isdir(home) or os.stat(home).st_uid != known["uid"]:
            return None
        for other in self._others():
            if other.pw_uid == known["uid"] or Path(os.path.realpath(other.pw_dir)).is_relative_to(home):
                return None
        return home

    def _is_there(self, path: str) -> bool:
        """A link or a folder that the user has put in the way must not keep the account alive."""
        try:
            found = self.host.files.stat(path)
        except (Failure, OSError):
            return False
        return bool(found and not stat.S_ISDIR(found.st_mode))

    def _remove(self, known: dict[str, Any]) -> None:
        host, name, uid = self.host, self.name, known["uid"]
        tools.note_departure(host, name, known)  # first: after a kill, nothing else knows the uid
        jobs = (job for folder in _AT_JOBS for job in Path(folder).glob("[!.]*") if job.lstat().st_uid == uid)
        for path in filter(Path.is_file, [*(Path(folder, name) for folder in _STARTERS), *jobs]):
            host.files.write(str(path), "")  # which keeps a copy
            host.files.remove(str(path))
        if tools.find_account(name):
            # With a prefix it does not mind processes. They go afterwards, when no unit or login can start another.
            host.run(["userdel", "--prefix", "/.", name])
        tools.leave(host, name, tools.groups_of(host, name))
        if not any(other.pw_uid == uid for other in self._others()):
            processes.end_all(lambda: processes.of_user(uid))
            if host.systemd_running:  # what their sessions left running as root
                host.run(["systemctl", "kill", "--signal=KILL", f"user-{uid}.slice"], check=False)
                host.run(["systemctl", "stop", "--no-block", f"user-{uid}.slice"], check=False)
        tools.note_departure(host, name, known | {"ended": True})
