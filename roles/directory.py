from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Change, Failure, Host, Mode, Role

from ._support.files.ownership import attributes, giving


@dataclass(frozen=True, kw_only=True)
class Directory(Role):
    """Keep a folder at `path`. Missing parents are made, 0755. What is in it is left alone, unless `recursive`."""

    path: AbsolutePath
    """The folder."""
    owner: str | None = None
    """A user's name or number."""
    group: str | None = None
    """A group's name or number."""
    mode: Mode | None = None
    """Octal, in quotes: `"0755"`."""
    recursive: bool = False
    """Give `owner` and `group` all that is inside too. It follows no link and enters no mount. Modes stay."""

    def __post_init__(self) -> None:
        if self.recursive and (self.path == "/" or not (self.owner or self.group)):
            raise Failure("`recursive` needs an `owner` or a `group`, and a `path` below /.", "Give them.")

    def changes(self, host: Host) -> Iterator[Change]:
        make = partial(host.files.make_folder, self.path, **attributes(host, self.owner, self.group, self.mode))
        found = host.files.stat_folder(self.path)
        if found is None:
            yield Change(f"make the folder {self.path}", make)
        else:
            yield from giving(host, self.path, found, self.owner, self.group, self.mode)
        if found and self.recursive and self._with_other_owners(host, "-print", "-quit"):
            ids = ":".join("" if each is None else f"+{each}" for each in (host.uid(self.owner), host.gid(self.group)))
            chown = "-execdir", "chown", "--no-dereference", ids.removesuffix(":"), "{}", "+"
            whom = ":".join(filter(None, (self.owner, self.group)))
            yield Change(f"give what is in {self.path} to {whom}", partial(self._with_other_owners, host, *chown))

    def _with_other_owners(self, host: Host, *action: str) -> str:
        ids = {"-uid": host.uid(self.owner), "-gid": host.gid(self.group)}
        right = [word for test, number in ids.items() if number is not None for word in (test, str(number))]
        with host.files.pinned(self.path) as folder:
            return host.run(
                ["find", folder, "-xdev", "-mindepth", "1", "!", "(", *right, ")", *action], timeout=3600
            ).stdout
