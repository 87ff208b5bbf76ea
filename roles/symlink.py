import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Change, Host, Missing, Role


@dataclass(frozen=True, kw_only=True)
class Symlink(Role):
    """Keep a symbolic link at `path` pointing to `target`.

    A file that is there is backed up and replaced. A folder with anything in it is refused.
    """

    path: AbsolutePath
    """The link."""
    target: str
    """What it points to, which need not exist."""

    def changes(self, host: Host) -> Iterator[Change]:
        if host.files.link_target(self.path) == self.target:
            return
        found = host.files.stat(self.path)
        if found and stat.S_ISDIR(found.st_mode) and os.listdir(self.path):
            raise Missing(
                f"{self.path} is a folder with files in it, so it cannot become a link.",
                "Move them, or remove it with an `absent` step that has `recursive = true`.",
            )
        yield Change(f"link {self.path} to {self.target}", partial(host.files.link, self.path, self.target))
