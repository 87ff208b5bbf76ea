import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host, Missing, Role

from ._support.packages.apt import Apt
from ._support.packages.dnf import Dnf
from ._support.packages.dpkg import Name, parse_choices


@dataclass(frozen=True, kw_only=True)
class Packages(Role):
    """Install, upgrade, purge and hold packages, with apt or with dnf.

    It waits for their locks, repairs an interrupted install, and tries a failing mirror five times. It keeps edited
    configuration files, and never removes a package to make room for another unless `remove` names it.
    `"libaio-dev | libaio-devel"` suits both families. On dnf, `hold` installs the versionlock plugin.
    """

    install: tuple[str, ...] = ()
    """`name`, `name=version` (`*` is a wildcard) or `name:i386`. `"a | b"` takes the first that is available."""
    optional: tuple[str, ...] = ()
    """Like `install`, but skipped with a note where this release does not have them."""
    remove: tuple[str, ...] = ()
    """Packages to purge, along with those that depend on them. What the login needs is refused."""
    hold: tuple[str, ...] = ()
    """Installed packages that upgrades must leave alone."""
    upgrade: bool | tuple[str, ...] = False
    """True upgrades all that is installed; a list installs or upgrades those packages. Each run asks the mirrors.
    What is held stays, and so does a version that any step installs."""
    architectures: tuple[str, ...] = ()
    """Foreign architectures to add, such as `i386`. dnf needs none."""
    recommends: bool = False
    """Also install what the packages recommend."""
    clean: bool = False
    """Delete downloaded package files."""
    lock_timeout: float = 600
    """Seconds to wait while another process holds a lock."""
    accept_release_change: bool = False
    """Accept an apt repository whose Origin, Label or Codename changed. A new Suite is always accepted."""

    def __post_init__(self) -> None:
        wanted = [name for entry in (*self.install, *self.optional) for name in parse_choices(entry)]
        held = [*map(Name.parse, self.hold), *self.upgraded()]
        removed = {Name.parse(entry).qualified for entry in self.remove}
        if both := sorted(removed & {name.qualified for name in (*wanted, *held)}):
            raise Failure(f"{both[0]} is both wanted and under `remove`.", "List it once.")
        if versioned := [name for name in self.upgraded() if name.version]:
            raise Failure(f"`upgrade` has {versioned[0]}, and takes no versions.", "Put that under `install`.")
        for architecture in self.architectures:
            if not re.fullmatch(r"[a-z][a-z0-9-]*", architecture):
                raise Failure(f"`{architecture}` is not an architecture.", "Write one such as `i386`.")

    def upgraded(self) -> list[Name]:
        return [] if isinstance(self.upgrade, bool) else list(map(Name.parse, self.upgrade))

    def manager(self, host: Host) -> "Apt | Dnf":
        """It keeps its first view of what is installed, so take a new one after a change."""
        if {"rhel", "fedora", "amzn"}.isdisjoint(host.facts.os.like):
            return Apt(host, self)
        return Dnf(host, self)

    def changes(self, host: Host) -> Iterator[Change]:
        manager = self.manager(host)
        yield from manager.preparing()
        for entry in *self.install, *self.optional:
            manager.fix_versions(parse_choices(entry))
        lacking = manager.lacking([*self.install, *(name.qualified for name in self.upgraded())])
        optional = manager.lacking(self.optional)
        if lacking or (optional and not manager.lists_cover_sources()):
            yield manager.refreshing()
        entries = [*lacking, *optional]
        # Before anything is removed, so that a misspelt name leaves the host as it was.
        if entries and manager.lists_cover_sources():
            entries = list(_resolve(manager, lacking, optional))
        if removal := manager.removal():
            yield removal
        if entries:
            install = partial(manager.with_lists, lambda: manager.install(_resolve(manager, entries)))
            yield Change(f"install {', '.join(entries)}", install)
        yield from self._keeping(host, self.manager(host) if removal or entries else manager)

    def _keeping(self, host: Host, manager: "Apt | Dnf") -> Iterator[Change]:
        if automatic := list(dict.fromkeys(manager.automatic())):
            mark = partial(manager.mark_wanted, automatic)
            yield Change(f"mark {', '.join(automatic)} as wanted, and not only a dependency", mark)
        if unheld := list(manager.unheld()):
            yield Change(f"hold {', '.join(unheld)}", partial(host.retry, partial(manager.hold, unheld)))
        if self.upgrade:
            yield from manager.upgrading()
        if self.clean and any(Path("/").glob(manager.downloads)):
            yield Change("delete downloaded package files", manager.clean)


def _resolve(manager: "Apt | Dnf", required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
    """For each entry that is on offer, what to ask for: the first of its choices that can be installed."""
    offers, system = manager.installable([*required, *optional]), manager.host.facts.os.name
    if unknown := [entry for entry in required if not offers[entry]]:
        name = parse_choices(unknown[0])[0]
        others = ", ".join(manager.instead_of(name))
        if others and name.version:
            raise Missing(f"{name} is not on offer on {system}.", f"Choose from: {others}.")
        if others:
            raise Missing(f"{name} is a virtual package.", f"Name one of its providers: {others}.")
        verb, pronoun = ("have", "them") if len(unknown) > 1 else ("has", "it")
        fix = f"Remove {pronoun}, or list {pronoun} under `optional`."
        raise Missing(f"{', '.join(unknown)} {verb} no candidate on {system}.", fix)
    if skipped := [entry for entry in optional if not offers[entry]]:
        manager.host.note(f"optional, and not available on {system}: {', '.join(skipped)}")
    return {entry: offer for entry, offer in offers.items() if offer}
