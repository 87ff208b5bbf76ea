"""The SSH flags of the commands that work as the user who logs in."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._command import comma_list, flag
from ._hosts import HostFlags

if TYPE_CHECKING:
    from ..fleet.options import Options


@dataclass(frozen=True)
class LoginFlags:
    hosts: str | None = flag("Names, groups or globs, comma-separated.")
    ssh_config: str | None = flag("As ssh -F.")
    accept_new_keys: bool = flag("Trust the key of a host never seen.", False)
    rekey: bool = flag("Replace the key of the hosts named with --hosts.", False)

    def names(self) -> list[str] | None:
        return None if self.hosts is None else comma_list("hosts", self.hosts)

    def options(self, parallel: str = "32") -> "Options":
        return HostFlags(
            hosts=self.hosts,
            ssh_config=self.ssh_config,
            accept_new_keys=self.accept_new_keys,
            rekey=self.rekey,
            parallel=parallel,
        ).options()
