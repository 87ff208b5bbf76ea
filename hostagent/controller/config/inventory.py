"""[hosts] and [groups], and choosing among them."""

import fnmatch
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hostagent.agent.engine.templates import check_syntax, with_numbers_as_typed
from hostagent.base.errors import Failure, nearest
from hostagent.base.toml import names, table
from hostagent.base.values import show

_MOST_HOSTS = 20_000
_MOST_COMPARISONS = 20_000_000
_GLOB = re.compile(r"[*?\[]")
_RANGE = re.compile(r"\[([0-9]{1,9}):([0-9]{1,9})\]")
_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.@$\\-]*)@)?"
    r"(?:(?P<name>\w[\w.-]*)|\[(?P<bracketed>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F:.]*:[0-9a-fA-F.]+$))"
    r"(?::(?P<port>[0-9]{1,5}))?"
)


@dataclass(frozen=True)
class Target:
    """A host to work on. With no `address` it is this machine."""

    name: str
    address: str | None = None
    user: str | None = None
    port: int | None = None
    groups: tuple[str, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    ssh_options: tuple[str, ...] = ()
    # Its variables serve playbooks too, so those that no step uses are no mistake.
    is_from_ansible: bool = False
    # From Ansible Vault, by their names among the secrets. Some are still encrypted.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)


def destination(text: str) -> Target:
    """`host`, `user@host`, `host:2222` or `[::1]:2222`."""
    match = _DESTINATION.fullmatch(text)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise Failure(f"{show(text)} is not a host.", "Write `name`, `user@name` or `name:port`.")
    address = match["name"] or match["bracketed"] or match["ipv6"]
    return Target(text, address, match["user"], int(match["port"]) if match["port"] else None)


def _width(numbers: re.Match[str]) -> int:
    return int(numbers[2]) - int(numbers[1]) + 1


def expand(pattern: str) -> list[str]:
    """`bot-[08:10]` gives bot-08, bot-09 and bot-10."""
    match = _RANGE.search(pattern)
    if not match:
        return [pattern]
    first, last = int(match[1]), int(match[2])
    if last < first:
        raise Failure(f"the range in `{pattern}` runs backwards.", "Put the smaller number first.")
    tails = expand(pattern[match.end() :])
    if (last - first + 1) * len(tails) > _MOST_HOSTS:
        raise Failure(f"`{pattern}` names more than {_MOST_HOSTS:,} hosts.", "Check the range.")
    head = pattern[: match.start()]
    return [f"{head}{number:0{len(match[1])}}{tail}" for number in range(first, last + 1) for tail in tails]


@dataclass(frozen=True)
class Inventory:
    hosts: dict[str, Target] = field(default_factory=dict)
    # Each group's variables.
    groups: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, document: Mapping[str, Any]) -> "Inventory":
        groups: dict[str, Mapping[str, Any]] = {
            name: _variables(table(entry, f"[groups.{name}]", ["vars"]))
            for name, entry in table(document.get("groups", {}), "[groups]").items()
        }
        hosts: dict[str, Target] = {}
        for pattern, entry in table(document.get("hosts", {}), "[hosts]").items():
            for name in expand(pattern):
                if name in hosts:
                    raise Failure(f"[hosts] lists {name} twice.", "Split the range, so that each host has one line.")
                hosts[name] = _host(name, entry)
            if len(hosts) > _MOST_HOSTS:
                raise Failure(f"[hosts] names more than {_MOST_HOSTS:,} hosts.", "Split the fleet.")
        return cls(hosts, {**{group: {} for host in hosts.values() for group in host.groups}, **groups})

    def add(self, other: "Inventory") -> None:
        """The hosts and groups that are already here stay as they are."""
        for name, host in other.hosts.items():
            if (own := self.hosts.get(name, host)).address != host.address or own.port != host.port:
                cause = f"the configuration or another inventory lists {name} too, at another address."
                raise Failure(cause, "Keep each host in one of them.")
        self.hosts.update(other.hosts | self.hosts)
        self.groups.update(other.groups | self.groups)
        self.warnings.extend(text for text in other.warnings if text not in self.warnings)
        vars(self).pop("_members", None)

    def unlisted(self, target: Target, groups: Sequence[str]) -> Target:
        """A host that [hosts] does not list, in the groups that --group names."""
        for group in groups:
            if group not in self.groups:
                raise Failure(f"there is no group `{group}`.", nearest(group, self.groups))
        return replace(target, groups=tuple(groups))

    def select(
        self, selectors: Sequence[str], groups: Sequence[str] = (), aliases: Mapping[str, set[str]] | None = None
    ) -> list[Target]:
        """A selector that starts with `!` takes hosts away from the others' choice, or from all.

        `aliases` has the names that came from lists, each with the other names and addresses of its instance.
        """
        globs = sum(
            math.prod(map(_width, _RANGE.finditer(each)))
            for each in set(selectors)
            if _GLOB.search(_RANGE.sub("", each))
        )
        if globs * len(self.hosts) > _MOST_COMPARISONS:
            most = f"{_MOST_COMPARISONS // len(self.hosts):,}"
            raise Failure(f"with {len(self.hosts):,} hosts, at most {most} globs may be given.", "Use names or ranges.")
        unwanted = [selector[1:] for selector in selectors if selector.startswith("!")]
        wanted = [selector for selector in selectors if not selector.startswith("!")]
        chosen = self._all_matching(wanted, groups) if wanted else dict(self.hosts)
        for name in self._taken_away(unwanted, chosen, aliases or {}):
            chosen.pop(name, None)
        if not chosen:
            raise Failure(f"`{','.join(selectors)}` leaves no host.", "Name more hosts, or take fewer away.")
        if groups and all(name in self.hosts for name in chosen):
            raise Failure("--group is for hosts that [hosts] does not list.", f"To choose a group: --hosts {groups[0]}")
        return list(chosen.values())

    def narrowed(self, selector: str) -> list[str]:
        """The names of the hosts that it chooses here; or itself, if it chooses none."""
        try:
            return list(self._all_matching([selector], ())) if not selector.startswith("ssh:") else [selector]
        except Failure:
            return [selector]

    def selector_of(self, name: str) -> str:
        """What chooses this host again."""
        return name if name in self.hosts or not self.hosts else f"ssh:{name}"

    def _all_matching(self, selectors: Sequence[str], groups: Sequence[str]) -> dict[str, Target]:
        found: dict[str, Target] = {}
        for selector in dict.fromkeys(selectors):
            found |= {target.name: target for name in expand(selector) for target in self._matching(name, groups)}
            if len(found) > _MOST_HOSTS:
                raise Failure(f"more than {_MOST_HOSTS:,} hosts are named.", "Check the ranges, or split the fleet.")
        return found

    def _taken_away(
        self, unwanted: Sequence[str], chosen: Mapping[str, Target], aliases: Mapping[str, set[str]]
    ) -> Iterator[str]:
        """A host outside [hosts] may have been chosen with a user, a port, or by another of its names."""
        unlisted: dict[str | None, list[str]] = {}
        for target in (target for target in chosen.values() if target.name not in self.hosts):
            for known_as in target.name, target.address:
                unlisted.setdefault(known_as, []).append(target.name)
        for selector in unwanted:
            named = self._all_matching([selector], ())
            others = (alias for name in named for alias in aliases.get(name, [name]))
            found = [*(name for name in named if name in self.hosts), *(n for o in others for n in unlisted.get(o, ()))]
            if not found and selector not in aliases:
                raise Failure(f"`!{selector}` matches none of the chosen hosts.", nearest(selector, chosen))
            yield from found

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        for host in self.hosts.values():
            for group in host.groups:
                members.setdefault(group, []).append(host.name)
        return members

    def _matching(self, selector: str, groups: Sequence[str]) -> list[Target]:
        if selector.startswith("ssh:") or not self.hosts:
            return [self.unlisted(destination(selector.removeprefix("ssh:")), groups)]
        if selector in self.hosts:
            return [self.hosts[selector]]
        names = fnmatch.filter(self.hosts, selector) if _GLOB.search(selector) else self._members.get(selector, ())
        found = [self.hosts[name] for name in names]
        if found or (selector == "all" and selector not in self.groups):
            return found or list(self.hosts.values())
        if selector in self.groups:
            raise Failure(f"the group `{selector}` has no hosts.", "Add it to some host's `groups`.")
        fix = f"{nearest(selector, [*self.hosts, *self.groups])} For a host outside [hosts], write `ssh:{selector}`."
        raise Failure(f"`{selector}` matches no host or group.", fix)


def _variables(entry: Mapping[str, Any]) -> dict[str, Any]:
    check_syntax(variables := table(entry.get("vars", {}), "`vars`"))
    return dict(with_numbers_as_typed(variables))


def _host(name: str, entry: Any) -> Target:
    keys = ("address", "user", "port", "groups", "vars")
    if isinstance(entry, dict) and (
        inner := [key for key in entry if key not in keys and isinstance(entry[key], dict)]
    ):
        raise Failure(f"[hosts] has `{name}.{inner[0]}` without quotes.", "Put a name that has dots in double quotes.")
    table(entry, f"the host {name}", keys)
    for key, kind, fix in ("address", str, "in quotes"), ("user", str, "in quotes"), ("port", int, "as a number"):
        if key in entry and type(entry[key]) is not kind:
            raise Failure(f"the host {name} has `{key}` = {show(entry[key])}.", f"Write it {fix}.")
    reached = destination(entry.get("address", name))
    groups = tuple(names(entry.get("groups", []), f"`groups` of {name}"))
    user, port = entry.get("user", reached.user), entry.get("port", reached.port)
    if port is not None and not 0 < port < 65536:
        raise Failure(f"the host {name} has `port` = {port}.", "Give a port from 1 to 65535.")
    return Target(name, reached.address, user, port, groups, _variables(entry))
