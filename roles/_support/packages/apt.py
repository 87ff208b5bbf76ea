"""The `packages` role on Debian and Ubuntu. apt waits for locks, retries a weak mirror, and never asks a question."""

import fcntl
import os
import re
import struct
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from hostagent import Change, CommandFailed, Completed, Missing, Transient

from ..drivers import kernel
from ..wording import some
from .dpkg import Database, Name, parse_choices
from .manager import Manager, raise_if_permanent

_LOCKS = "/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"
_FLOCK = struct.Struct("hhqqi4x")
_ENVIRONMENT = {
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "APT_LISTBUGS_FRONTEND": "none",
    "UCF_FORCE_CONFFOLD": "1",
    # needrestart would restart the very service that runs us.
    "NEEDRESTART_SUSPEND": "1",
    "NEEDRESTART_MODE": "l",
}
_KEEP_EDITS = "--force-confdef", "--force-confold"
_EXACT_NAMES = "-oAPT::Cmd::Pattern-Only=true"
_OPTIONS = (
    *("--yes", "--quiet", _EXACT_NAMES, "-oDpkg::Use-Pty=0", "-oAcquire::Retries=0"),
    *("-oAcquire::http::Timeout=30", "-oAcquire::https::Timeout=30"),
    *(f"-oDpkg::Options::={option}" for option in _KEEP_EDITS),
)
_LOCKED = re.compile(r"Could not get lock|(lock|database) (was|is) locked by")
_MIRROR_TROUBLE = re.compile(r"^(?:E: Failed to fetch|Err:\d+) .*(?:\n  .*)?", re.MULTILINE)
_PERMANENT = {
    r"changed its '(Origin|Label|Codename)'": "If you expect that, set `accept_release_change = true`.",
    r"NO_PUBKEY|EXPKEYSIG|Missing key": "Install that repository's current signing key, or remove the repository.",
    r"\b404 [\s\S]*does not have a Release file": "Check that repository's URL and suite.",
    r"need to be removed but remove is disabled": "List what apt would remove under `remove`, if it may go.",
    r"Held packages were changed": "Add the held package to this step's `hold`, or run `apt-mark unhold`.",
    r"enough free space|No space left on device": "The disk is full: free some space and run again.",
}
_ON_A_COPY = """
Dir::State::Lists "{folder}/lists";
Dir::Cache::pkgcache "{folder}/pkgcache.bin";
Dir::Cache::srcpkgcache "";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


class Offer(NamedTuple):
    candidate: str | None
    versions: tuple[str, ...]


def parse_policy(text: str) -> dict[str, Offer]:
    offers = {}
    for name, body in re.findall(r"^(\S+):\n((?:[ \t].*\n?)*)", text, re.MULTILINE):
        candidate = re.search(r"^  Candidate: ([^(\s]\S*)", body, re.MULTILINE)
        versions = re.findall(r"^ (?:\*\*\*|   ) (\S+) -?\d+", body, re.MULTILINE)
        offers[name] = Offer(candidate[1] if candidate else None, tuple(versions))
    return offers


def _lock_holder() -> str | None:
    for path in filter(os.path.exists, _LOCKS):
        with open(path, "rb") as lock:
            kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
        if kind != fcntl.F_UNLCK:
            try:
                return f"{Path(f'/proc/{pid}/comm').read_text().strip()} (process {pid}), which holds {path}"
            except OSError:
                return f"another process, which holds {path}"
    return None


class Apt(Manager):
    tool = "apt"
    sources = "etc/apt/sources.list", "var/lib/dpkg/arch", "etc/apt/sources.list.d/*"
    lists, downloads = "var/lib/apt/lists/*Packages*", "var/cache/apt/archives/*.deb"

    @cached_property
    def _database(self) -> Database:
        return Database(self.host)

    def installed(self, pattern: str = "*") -> set[str]:
        return {each.name for each in Database(self.host).packages if each.installed and fnmatch(each.name, pattern)}

    def offered(self, pattern: str) -> dict[str, Sequence[str]]:
        """The versions of each package whose name matches."""
        policy = self.host.run(["apt-cache", "policy", f"?name(^{pattern.replace('*', '.*')}$)"]).stdout
        offers = parse_policy(policy).items()
        return {name: offer.versions for name, offer in offers if offer.versions and fnmatch(name, pattern)}

    def preparing(self) -> Iterator[Change]:
        if self._database.interrupted():
            self._wait_for_locks(time.monotonic())  # an install that is still running looks like one that was killed
            del self._database
        if self._database.interrupted():
            yield Change("finish an interrupted dpkg run", self._repair)
            del self._database
        foreign = [each for each in self.step.architectures if each != self._database.native]
        known = self.host.run(["dpkg", "--print-foreign-architectures"]).stdout.split() if foreign else []
        for name in (each for each in foreign if each not in known):
            yield Change(f"add the architecture {name}", partial(self._must, "dpkg", "--add-architecture", name))

    def _repair(self) -> None:
        self._run(["dpkg", *_KEEP_EDITS, "--configure", "--pending"])  # fails on what is half unpacked; apt mends that
        unfinished = [package for package in Database(self.host).packages if package.unfinished]
        for letter, verb in ("r", "--remove"), ("p", "--purge"):
            if leaving := [package.qualified for package in unfinished if package.status[0] == letter]:
                self._must("dpkg", verb, "--force-remove-reinstreq", *leaving)
        if staying := [package for package in unfinished if package.status[0] not in "rp"]:
            command = "install", "--fix-broken", "--no-remove", "--no-install-recommends", "--reinstall"
            self.with_lists(partial(self.get, *command, *(each.qualified for each in staying if each.damaged)))

    def lacking(self, entries: Sequence[str]) -> list[str]:
        absent = [entry for entry in dict.fromkeys(entries) if not any(map(self._database.has, parse_choices(entry)))]
        provided = [name for entry in absent for name in parse_choices(entry) if self._database.provider(name)]
        # A provider stands in only for a virtual name, not for a real package of that name.
        virtual = set(provided) - {name for name, offer in self._offers(provided).items() if offer.candidate}
        return [entry for entry in absent if virtual.isdisjoint(parse_choices(entry))]

    def installable(self, entries: Sequence[str]) -> dict[str, str | None]:
        offers = self._offers([name for entry in entries for name in parse_choices(entry)])

        def first(choices: list[Name]) -> str | None:
            for name in (name for name in choices if name in offers):
                if name.version and (version := next(filter(name.accepts, offers[name].versions), None)):
                    return f"{name.qualified}={version}"
                if not name.version and (offers[name].candidate or len(self._providers(name)) == 1):
                    return name.qualified
            return None

        return {entry: first(parse_choices(entry)) for entry in entries}

    def instead_of(self, name: Name) -> Sequence[str]:
        """Its other versions, or the providers of a virtual name."""
        if not (offer := self._offers([name]).get(name)):
            return ()
        return offer.versions if name.version else self._providers(name)

    def _offers(self, names: Sequence[Name]) -> dict[Name, Offer]:
        """What the lists have for each name that they know."""
        found = parse_policy(self._query("policy", *(name.qualified for name in names))) if names else {}
        keys = {name: name.qualified.removesuffix(f":{self._database.native}") for name in names}
        return {name: found[key] for name, key in keys.items() if key in found}

    def _providers(self, name: Name) -> list[str]:
        listing = self._query("showpkg", name.qualified).partition("Reverse Provides:")[2]
        return sorted({line.split()[0] for line in listing.splitlines() if line.strip()})

    def _query(self, *arguments: str) -> str:
        return self.host.run(["apt-cache", _EXACT_NAMES, *arguments]).stdout

    def removal(self) -> Change | None:
        listed = map(Name.parse, self.step.remove)
        names = [name for name in listed if (found := self._database.find(name)) and name.accepts(found.version)]

        if not names:
            return None
        command = "purge", "--allow-change-held-packages", *(name.qualified for name in names)
        going = re.findall(r"(?m)^(?:Purg|Remv) ([^\s:]+)", self.get("--simulate", *command).stdout)
        return self._removal("purge", command[2:], going, partial(self.get, *command))

    def _owners(self, path: str) -> set[str]:
        # dpkg may know it by its name from before /bin was merged into /usr/bin.
        names = {path, real := os.path.realpath(path), real.removeprefix("/usr")}
        found = self.host.run(["dpkg-query", "--search", *names], check=False).stdout
        return set(re.findall(r"(?m)^([^\s:,]+)\S*: /", found))

    def _install_options(self) -> list[str]:
        return ["--no-remove", "--install-recommends" if self.step.recommends else "--no-install-recommends"]

    def install(self, offers: Mapping[str, str]) -> None:
        options = self._install_options() + (["--allow-downgrades"] if any("=" in entry for entry in offers) else [])
        if {Name.parse(name).qualified for name in self.step.hold} & {o.partition("=")[0] for o in offers.values()}:
            options.append("--allow-change-held-packages")
        self.get("install", *options, *offers.values())

    def automatic(self) -> Iterator[str]:
        """What the step asks for, and `apt autoremove` may take. `apt-mark showauto` would take half a second."""
        database, states = self._database, Path("/var/lib/apt/extended_states")
        text = states.read_text(errors="replace") if states.exists() else ""
        marked = set(re.findall(r"^Package: (.+)\nArchitecture: (.+)\nAuto-Installed: 1$", text, re.MULTILINE))
        for choices in map(parse_choices, (*self.step.install, *self.step.optional)):
            found = [(name, database.find(name) if database.has(name) else database.provider(name)) for name in choices]
            names = [Name(package.name, name.architecture) for name, package in found if package]
            if names and all((name.package, name.architecture or database.native) in marked for name in names):
                yield names[0].qualified

    def mark_wanted(self, names: Sequence[str]) -> None:
        self._must("apt-mark", "manual", *names)

    def unheld(self) -> Iterator[str]:
        for name in map(Name.parse, self.step.hold):
            package = self._database.find(name) or self._database.provider(name)
            if not package or not package.installed:
                raise Missing(f"{name} cannot be held, because it is not installed.", "Add it to `install`.")
            if package.status[0] != "h":
                yield Name(package.name, name.architecture).qualified

    def hold(self, names: Sequence[str]) -> None:
        self._must("apt-mark", "hold", *names)

    def clean(self) -> None:
        self.get("clean")

    def upgrading(self) -> Iterator[Change]:
        """New dependencies, such as a kernel, are installed. Nothing is removed."""
        command = ["upgrade", "--with-new-pkgs"]
        if self.step.upgrade is not True:
            found = map(Database(self.host).find, self.step.upgraded())
            if not (names := [each.qualified for each in found if each and each.installed and each.status[0] != "h"]):
                return
            command = ["install", "--only-upgrade", *names]
        command += [*self._install_options(), "--allow-downgrades"]  # which only a pin above 1000 asks for
        said = self.host.retry(partial(self._simulate, command))
        if kept_back := re.search(r"have been kept back:\n((?: .*\n)+)", said):
            self.host.note(f"not upgraded, as held or in need of a removal: {some(kept_back[1].split())}")
        if versions := dict(re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", said)):
            yield self._upgrade_change(versions, partial(self._upgrade, *command))

    def _upgrade(self, *command: str) -> Completed:
        """With each version that a step installs pinned, ahead of the host's own pins."""
        fixed = list(filter(Database(self.host).has, self._fixed_versions()))
        stanzas = [f"Package: {name.qualified}\nPin: version {name.version}\nPin-Priority: 1000\n" for name in fixed]
        with tempfile.NamedTemporaryFile("wb", dir="/run", prefix="hostagent-") as preferences:
            own = kernel.read("/etc/apt/preferences") or ""
            preferences.write(os.fsencode("\n".join([*stanzas, own])))
            preferences.flush()
            return self.get(*[f"-oDir::Etc::Preferences={preferences.name}"] * bool(fixed), *command)

    def _simulate(self, command: Sequence[str]) -> str:
        """What apt would do with today's lists. They are fetched into a copy, because `plan` changes nothing."""

        if self._has_todays_lists():
            return self._upgrade("--simulate", *command).stdout
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="hostagent-") as folder:
            os.chmod(folder, 0o755)  # apt fetches as a user of its own
            self.host.run(["cp", "-a", "--reflink=auto", "/var/lib/apt/lists", folder])
            Path(folder, "apt.conf").write_text(_ON_A_COPY.format(folder=folder))
            self._fetch_lists(options := f"--config-file={folder}/apt.conf")
            return self._upgrade(options, "--simulate", *command).stdout

    def _fetch_lists(self, *options: str) -> None:
        accepted = "--allow-releaseinfo-change" + ("" if self.step.accept_release_change else "-suite")
        self.get(*options, "update", "--error-on=any", accepted)

    def get(self, *arguments: str) -> Completed:
        return self._must("apt-get", *_OPTIONS, *arguments)

    def _must(self, *argv: str) -> Completed:
        result = self._run(argv)
        if result.ok:
            return result
        output = result.stdout + result.stderr
        raise_if_permanent(brief := replace(result, argv=[word for word in argv if word not in _OPTIONS]), _PERMANENT)
        if dated := re.search(r"Release file for \S+ is (not valid yet|expired)", output):
            # Just after a boot, the clock may be about to be set.
            raise Transient(f"{dated[0]}.", f"Check the host's clock, which says {time.ctime()}, or else that mirror.")
        if trouble := _MIRROR_TROUBLE.findall(output):
            raise self._mirror_trouble(" ".join(trouble[-1].split()))
        raise CommandFailed(brief)

    def _run(self, argv: Sequence[str]) -> Completed:
        """Run a program that takes dpkg's or apt's locks."""
        began = time.monotonic()
        while True:
            self._wait_for_locks(began)
            result = self.host.run(argv, check=False, env=_ENVIRONMENT, timeout=4 * 3600, stream=True)
            # Another process may take the lock between our look and the program's start.
            if result.ok or not _LOCKED.search(result.stderr) or time.monotonic() > began + self.step.lock_timeout:
                return result
            time.sleep(0.25)

    def _wait_for_locks(self, since: float) -> None:
        while holder := _lock_holder():
            self._wait_for(holder, since, 0.25)
