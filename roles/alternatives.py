import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hostagent import AbsolutePath, Change, Failure, Host, Missing, Role

_TOOL = "update-alternatives"
# Debian's tool and Red Hat's share `--install` and the form of these records, but no way to query.
_RECORDS = "/var/lib/dpkg/alternatives", "/var/lib/alternatives", "/etc/alternatives.admindir"
_PRIORITY = re.compile(r"(?:@([^@]+)@)?(-?[0-9]{1,10})\s*(.*)")


class _Choice(NamedTuple):
    priority: int
    # The flags that keep what came with the program, such as its manual pages: installing again forgets them.
    companions: list[str]


@dataclass
class _Group:
    by_hand: bool = False
    choices: dict[str, _Choice] = field(default_factory=dict)


def parse_record(text: str) -> _Group:
    """The mode and link; each follower's name and link; a blank; each choice's path, priority and followers."""
    lines = iter(text.split("\n"))
    take = partial(next, lines, "")
    group, _ = _Group(by_hand=take() == "manual"), take()
    followers = [(name, take()) for name in iter(take, "")]
    for path in iter(take, ""):
        if not (rank := _PRIORITY.fullmatch(take())):
            raise Failure(
                f"the record of the alternative {path} is damaged.", "`update-alternatives --display` says how."
            )
        flags = [word for pair in (("--family", rank[1]), ("--initscript", rank[3])) if pair[1] for word in pair]
        for name, link in followers:
            flags += ["--slave", link, name, target] if (target := take()) else []
        group.choices[path] = _Choice(int(rank[2]), flags)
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

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\s/.-][^\s/]*", self.name):
            raise Failure(f"{self.name!r} cannot name a group of alternatives.", "Write one word, such as `ld`.")

    def subject(self) -> str:
        return f"{self.name} {self.path}"

    def changes(self, host: Host) -> Iterator[Change]:
        if not os.path.exists(self.path):
            raise Missing(f"{self.path} does not exist.", "Install it in an earlier step.")
        if host.files.stat(self.link) and host.files.link_target(self.link) is None:
            raise Failure(f"{self.link} is a real file, not a link.", "Move it, or choose another `link`.")
        records = (host.files.read_text(f"{folder}/{self.name}") for folder in _RECORDS)
        group, switch = parse_record(next(filter(None, records), "")), f"/etc/alternatives/{self.name}"
        current = host.files.link_target(switch) or ""
        choice, chosen = group.choices.get(self.path), group.choices.get(current)
        by_hand = os.path.exists(switch) and (group.by_hand or (group.choices and not chosen))
        if by_hand:
            host.note(f"{self.name} was set by hand to {current}, and stays so")
        linked = host.files.link_target(self.link) == switch and os.path.exists(switch)
        in_force = by_hand or (chosen and chosen.priority >= self.priority)

        def offer() -> None:
            companions = choice.companions if choice else []
            host.run([_TOOL, "--install", self.link, self.name, self.path, str(self.priority), *companions])
            if not by_hand:  # Red Hat's tool does not choose again after a priority has changed
                host.run([_TOOL, "--auto", self.name])

        if not (choice and choice.priority == self.priority and linked and in_force):
            yield Change(f"offer {self.path} as {self.link}, priority {self.priority}", offer)
