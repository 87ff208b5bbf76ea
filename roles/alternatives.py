import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Role


@dataclass
class _Choice:
    priority: int = 0
    slaves: dict[str, str] = field(default_factory=dict)


@dataclass
class _Group:
    fields: dict[str, str] = field(default_factory=dict)
    slave_links: dict[str, str] = field(default_factory=dict)
    choices: dict[str, _Choice] = field(default_factory=dict)


def parse_query(text: str) -> _Group:
    """Read `update-alternatives --query`."""
    group, choice = _Group(), None
    for line in text.splitlines():
        key, _, value = line.partition(": ")
        if line.startswith(" "):
            name, _, path = line[1:].partition(" ")
            (choice.slaves if choice else group.slave_links)[name] = path
        elif key == "Alternative":
            choice = group.choices[value] = _Choice()
        elif key == "Priority" and choice:
            choice.priority = int(value)
        else:
            group.fields[key] = value
    return group


@dataclass(frozen=True, kw_only=True)
class Alternatives(Role):
    """Register a program with `update-alternatives`. The highest priority wins, unless someone chose by hand."""

    name: str
    """The group's name, such as `ld`."""
    link: AbsolutePath
    """The generic path, such as `/usr/bin/ld`."""
    path: AbsolutePath
    """The program that can stand behind it."""
    priority: int
    """Its priority."""

    def subject(self) -> str:
        return f"{self.name} {self.path}"

    def changes(self, host: Host) -> Iterator[Change]:
        if not os.path.exists(self.path):
            raise Missing(f"{self.path} does not exist.", "Install it in an earlier step.")
        if host.files.stat(self.link) and host.files.link_target(self.link) is None:
            raise Failure(f"{self.link} is a real file, not a link.", "Move it, or choose another `link`.")
        group = parse_query(host.run(["update-alternatives", "--query", self.name], check=False).stdout)
        choice, chosen = group.choices.get(self.path), group.choices.get(group.fields.get("Value", ""))
        by_hand = group.fields.get("Status") == "manual"
        if by_hand:
            host.note(f"{self.name} was set by hand to {group.fields['Value']}, and stays so")
        linked = host.files.link_target(self.link) == f"/etc/alternatives/{self.name}"
        if not (choice and chosen and linked and choice.priority == self.priority) or (
            not by_hand and chosen.priority < self.priority
        ):
            install = ["update-alternatives", "--install", self.link, self.name, self.path, str(self.priority)]
            # Installing again forgets the manual pages and such that came with the program.
            for name, path in choice.slaves.items() if choice else ():
                install += ["--slave", group.slave_links[name], name, path]
            yield Change(f"offer {self.path} as {self.link}, priority {self.priority}", partial(host.run, install))
