"""Who asked for the run. sudo lends root to the shield, and never to the command."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostagent.system import commands, processes

# Where sudo, pkexec and doas name the user who ran them.
_NAMED_IN = "SUDO_UID", "PKEXEC_UID", "DOAS_USER"


@dataclass(frozen=True)
class Caller:
    # None if it is this process's own user.
    account: pwd.struct_passwd | None

    @classmethod
    def find(cls) -> "Caller":
        named = next(filter(None, map(os.environ.get, _NAMED_IN)), None)
        account = commands.account(named) if named and os.geteuid() == 0 else None
        return cls(account if account and account.pw_uid else None)

    @property
    def name(self) -> str:
        return self.account.pw_name if self.account else "root"

    def popen_options(self) -> dict[str, Any]:
        if not (who := self.account):
            return {}
        environment = os.environ | {"HOME": who.pw_dir, "USER": who.pw_name, "LOGNAME": who.pw_name}
        groups = os.getgrouplist(who.pw_name, who.pw_gid)
        return {"user": who.pw_uid, "group": who.pw_gid, "extra_groups": groups, "env": environment | _before_sudo()}

    @contextmanager
    def rights(self) -> Iterator[None]:
        """Files are opened as the caller meanwhile."""
        if not (who := self.account):
            yield
            return
        gid, groups = os.getegid(), os.getgroups()
        os.initgroups(who.pw_name, who.pw_gid)
        os.setegid(who.pw_gid)
        os.seteuid(who.pw_uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)


def _before_sudo() -> dict[str, str]:
    """sudo has dropped the caller's PATH and the job's variables. Its own process still has them."""
    for process in processes.ancestors():
        if process.name == "sudo":
            with suppress(OSError):
                entries = os.fsdecode(Path(f"/proc/{process.pid}/environ").read_bytes()).split("\0")
                return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
    return {}
