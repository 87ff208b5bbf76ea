import grp
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from hostagent import Change, Host, Missing, Role

from ._support.accounts import tools


@dataclass(frozen=True, kw_only=True)
class Group(Role):
    """Keep a group, or remove it. A `user` step says who is in it."""

    name: str
    """The group's name."""
    gid: int | None = None
    """Its number. Files keep an earlier one."""
    system: bool = False
    """Give a new group a number from the system's range."""
    state: Literal["present", "absent"] = "present"
    """`absent` is refused for a user's primary group, and for one that the login in use needs."""

    def __post_init__(self) -> None:
        tools.check_name(self.name)
        tools.check_number("gid", self.gid)

    def changes(self, host: Host) -> Iterator[Change]:
        def change(description: str, *argv: str) -> Change:
            return Change(description, partial(tools.run_tool, host, self.name, [], [*argv, self.name]))

        yield from tools.finishing(host, self.name)
        found = tools.find_group(self.name)
        if self.state == "absent":
            if found:
                self._check_removal(found)
                yield change(f"remove the group {self.name}", "groupdel")
        elif not found or self.gid not in (None, found.gr_gid):
            if other := next((group.gr_name for group in grp.getgrall() if group.gr_gid == self.gid), None):
                raise Missing(f"the group {other} has the gid {self.gid}.", "Choose another, or renumber that first.")
            number = [] if self.gid is None else ["--gid", str(self.gid)]
            if found:
                host.note(f"files that have the gid {found.gr_gid} keep it")
                yield change(f"give the group {self.name} the gid {self.gid}", "groupmod", *number)
            else:
                yield change(f"add the group {self.name}", "groupadd", *number, *["--system"] * self.system)

    def _check_removal(self, group: grp.struct_group) -> None:
        if users := [account.pw_name for account in pwd.getpwall() if account.pw_gid == group.gr_gid]:
            cause = f"{self.name} is the primary group of {', '.join(users)}."
            raise Missing(cause, "Remove them, or give them another `group`, in an earlier step.")
