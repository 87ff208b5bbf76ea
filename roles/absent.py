import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Role


@dataclass(frozen=True, kw_only=True)
class Absent(Role):
    """Remove a file, a link or a folder. It never follows a link or crosses a mount, and keeps no copy."""

    path: AbsolutePath
    """What must not exist. Wildcards are plain text."""
    recursive: bool = False
    """Needed for a folder with anything in it."""

    def __post_init__(self) -> None:
        if self.path == "/":
            raise Failure("`path` is /, the whole system.", "Check the variables that it is made from.")

    def changes(self, host: Host) -> Iterator[Change]:
        found = host.files.stat(self.path)
        if found is None:
            return
        if stat.S_ISDIR(found.st_mode):
            inside = os.path.realpath(self.path) + "/"
            for mount in host.mounts():
                if (mount.path + "/").startswith(inside):
                    raise Failure(f"{mount.path} is a mount point, so nothing was removed.", "Unmount it first.")
            if not self.recursive and os.listdir(self.path):
                raise Missing(f"the folder {self.path} is not empty.", "Set `recursive = true` to remove all of it.")
            host.login.check_key_files({self.path: ""})  # now, since the rest of a folder could not be put back
        yield Change(f"remove {self.path}", partial(host.files.remove, self.path, recursive=self.recursive))
