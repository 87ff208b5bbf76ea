import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hostagent import Change, Failure, Host, Missing, Role

from ._support.packages import upgrade_change, upgraded, uses_dnf
from ._support.packages.apt import KEEP_EDITS, Apt, Offer, automatically_installed
from ._support.packages.dpkg import Database, Name, no_candidate, parse_choices
from ._support.wording import some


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
    """Packages to purge, along with those that depend on them."""
    hold: tuple[str, ...] = ()
    """Installed packages that upgrades must leave alone."""
    upgrade: bool | tuple[str, ...] = False
    """True upgrades all that is installed and not held; a list upgrades those packages. Each run asks the mirrors."""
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
        wanted = {name.qualified for entry in (*self.install, *self.optional) for name in parse_choices(entry)}
        wanted |= {Name.parse(entry).qualified for entry in self.hold}
        if both := sorted(wanted & {Name.parse(entry).qualified for entry in self.remove}):
            raise Failure(f"{both[0]} is both wanted and under `remove`.", "List it once.")
        held = {Name.parse(entry).package for entry in self.hold}
        for name in (name for entry in (*self.install, *self.optional) for name in parse_choices(entry)):
            is_upgraded = self.upgrade is True or name.package in (each.package for each in upgraded(self.upgrade))
            if name.version and is_upgraded and name.package not in held:
                raise Failure(f"`upgrade` would undo {name}.", f"Add {name.package} to `hold`.")
        if versioned := [name for name in upgraded(self.upgrade) if name.version]:
            raise Failure(f"`upgrade` has {versioned[0]}, and takes no versions.", "Put that under `install`.")
        for architecture in self.architectures:
            if not re.fullmatch(r"[a-z][a-z0-9-]*", architecture):
                raise Failure(f"`{architecture}` is not an architecture.", "Write one such as `i386`.")

    def changes(self, host: Host) -> Iterator[Change]:
        if not uses_dnf(host):
            return self._apt_changes(host)
        from ._support.packages.dnf import Dnf

        return Dnf(host, self).changes()

    def _apt_changes(self, host: Host) -> Iterator[Change]:
        database = Database.read(host)
        apt = Apt(host, database.native, self.lock_timeout, self.accept_release_change)
        if database.interrupted():
            apt.wait_for_locks()  # an install that is still running looks the same as one that was killed
            database = Database.read(host)
        if database.interrupted():
            yield Change("finish an interrupted dpkg run", partial(self._repair, apt))
            database = Database.read(host)
        for architecture in self._foreign_architectures_lacking(host, database):
            yield Change(
                f"add the architecture {architecture}", partial(apt.must, "dpkg", "--add-architecture", architecture)
            )

        lacking = _lacking(apt, database, self.install)
        optional = _lacking(apt, database, self.optional)
        if lacking or (optional and not apt.lists_cover_sources()):
            yield Change("refresh the package lists", partial(host.retry, apt.refresh))
        # Before anything is purged, so that a misspelt name leaves the host as it was.
        entries = list(_resolve(apt, lacking, optional)) if apt.lists_cover_sources() else [*lacking, *optional]

        if unwanted := self._unwanted(database):
            yield Change(f"purge {', '.join(unwanted)}", partial(self._purge, apt, unwanted))
        if entries:
            yield Change(f"install {', '.join(entries)}", partial(host.retry, partial(self._install, apt, entries)))
        if automatic := self._automatic(Database.read(host) if entries else database):
            mark = partial(apt.must, "apt-mark", "manual", *automatic)
            yield Change(f"mark {', '.join(automatic)} as wanted, and not only a dependency", mark)
        if unheld := self._unheld(host):
            yield Change(f"hold {', '.join(unheld)}", partial(apt.must, "apt-mark", "hold", *unheld))
        if self.upgrade:
            yield from self._upgrading(apt)
        if self.clean and any(Path("/var/cache/apt/archives").glob("*.deb")):
            yield Change("delete downloaded package files", partial(apt.get, "clean"))

    def _upgrading(self, apt: Apt) -> Iterator[Change]:
        """New dependencies, such as a kernel, are installed. Nothing is removed."""
        command = ["upgrade", "--with-new-pkgs"]
        if self.upgrade is not True:
            found = map(Database.read(apt.host).find, upgraded(self.upgrade))
            if not (names := [each.qualified for each in found if each and each.installed and each.status[0] != "h"]):
                return
            command = ["install", "--only-upgrade", *names]
        command += ["--no-remove", "--install-recommends" if self.recommends else "--no-install-recommends"]

        def upgrade() -> None:
            apt.refresh()
            apt.get(*command)

        said = apt.host.retry(partial(apt.simulate, *command))
        if kept_back := re.search(r"have been kept back:\n((?: .*\n)+)", said):
            apt.host.note(f"not upgraded, as held or in need of a removal: {some(kept_back[1].split())}")
        if versions := dict(re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", said)):
            yield upgrade_change(versions, partial(apt.host.retry, upgrade))

    def _foreign_architectures_lacking(self, host: Host, database: Database) -> list[str]:
        foreign = [architecture for architecture in self.architectures if architecture != database.native]
        known = host.run(["dpkg", "--print-foreign-architectures"]).stdout.split() if foreign else []
        return [architecture for architecture in foreign if architecture not in known]

    def _unwanted(self, database: Database) -> list[str]:
        names = map(Name.parse, self.remove)
        return [name.qualified for name in names if (found := database.find(name)) and name.accepts(found.version)]

    def _automatic(self, database: Database) -> list[str]:
        """What the step asks for, and `apt autoremove` may take."""
        marked, automatic = automatically_installed(), []
        for choices in map(parse_choices, (*self.install, *self.optional)):
            found = [(name, database.find(name) if database.has(name) else database.provider(name)) for name in choices]
            names = [Name(package.name, name.architecture) for name, package in found if package]
            if all((name.package, name.architecture or database.native) in marked for name in names):
                automatic += [name.qualified for name in names[:1]]
        return list(dict.fromkeys(automatic))

    def _unheld(self, host: Host) -> list[str]:
        if not self.hold:
            return []
        database, unheld = Database.read(host), []
        for name in map(Name.parse, self.hold):
            package = database.find(name) or database.provider(name)
            if not package or not package.installed:
                raise Missing(f"{name} cannot be held, because it is not installed.", "Add it to `install`.")
            if package.status[0] != "h":
                unheld.append(Name(package.name, name.architecture).qualified)
        return unheld

    def _purge(self, apt: Apt, names: Sequence[str]) -> None:
        before = {package.name for package in Database.read(apt.host).packages if package.installed}
        apt.get("purge", "--allow-change-held-packages", *names)
        after = {package.name for package in Database.read(apt.host).packages if package.installed}
        if dependents := sorted(before - after - {Name.parse(name).package for name in names}):
            apt.host.note(f"these depended on what was purged, and went too: {', '.join(dependents)}")

    def _install(self, apt: Apt, entries: Sequence[str]) -> None:
        apt.refresh()
        chosen = _resolve(apt, entries).values()
        options = ["--no-remove", "--install-recommends" if self.recommends else "--no-install-recommends"]
        options += ["--allow-downgrades"] if any("=" in entry for entry in entries) else []
        if {Name.parse(entry).qualified for entry in self.hold} & {name.qualified for name in chosen}:
            options.append("--allow-change-held-packages")
        apt.get("install", *options, *map(str, chosen))

    def _repair(self, apt: Apt) -> None:
        apt.run(["dpkg", *KEEP_EDITS, "--configure", "--pending"])  # fails on what is half unpacked; apt mends that
        unfinished = [package for package in Database.read(apt.host).packages if package.unfinished]
        for letter, verb in ("r", "--remove"), ("p", "--purge"):
            if leaving := [package.qualified for package in unfinished if package.status[0] == letter]:
                apt.must("dpkg", verb, "--force-remove-reinstreq", *leaving)
        if staying := [package for package in unfinished if package.status[0] not in "rp"]:
            options = ["--fix-broken", "--no-remove", "--no-install-recommends", "--reinstall"]

            def reinstall() -> None:
                apt.refresh()
                apt.get("install", *options, *(package.qualified for package in staying if package.damaged))

            apt.host.retry(reinstall)


def _lacking(apt: Apt, database: Database, entries: Sequence[str]) -> list[str]:
    absent = [entry for entry in dict.fromkeys(entries) if not any(map(database.has, parse_choices(entry)))]
    provided = [name for entry in absent for name in parse_choices(entry) if database.provider(name)]
    # A provider stands in only for a virtual name, not for a real package of that name.
    virtual = set(provided) - {name for name, offer in apt.offers(provided).items() if offer.candidate}
    return [entry for entry in absent if virtual.isdisjoint(parse_choices(entry))]


def _resolve(apt: Apt, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Name]:
    """For each entry that is on offer, the first of its choices that apt can install."""
    entries = [*required, *optional]
    offers = apt.offers([name for entry in entries for name in parse_choices(entry)])

    def first(choices: list[Name]) -> Name | None:
        return next(filter(None, (_installable(apt, name, offers[name]) for name in choices if name in offers)), None)

    names = {entry: name for entry in entries if (name := first(parse_choices(entry)))}
    if unknown := [entry for entry in required if entry not in names]:
        raise _no_candidate(apt, unknown)
    if skipped := [entry for entry in optional if entry not in names]:
        apt.host.note(f"optional, and not available on {apt.host.facts.os.name}: {', '.join(skipped)}")
    return names


def _installable(apt: Apt, name: Name, offer: Offer) -> Name | None:
    if name.version:
        version = next(filter(name.accepts, offer.versions), None)
        return Name(name.package, name.architecture, version) if version else None
    return name if offer.candidate or len(apt.providers(name)) == 1 else None


def _no_candidate(apt: Apt, entries: Sequence[str]) -> Missing:
    name = parse_choices(entries[0])[0]
    offer = apt.offers([name]).get(name)
    if offer and not name.version and (providers := apt.providers(name)):
        return Missing(f"{name} is a virtual package.", f"Name one of its providers: {', '.join(providers)}.")
    return no_candidate(apt.host, entries, offer.versions if offer else ())
