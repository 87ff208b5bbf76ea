"""The `packages` role on Amazon Linux and the RHEL family."""

import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from hostagent import Change, CommandFailed, Completed, Failure, Missing

from ..drivers import kernel
from ..files import unfinished
from .dpkg import Name, parse_choices
from .manager import Manager, raise_if_permanent

_OPTIONS = (
    *("--assumeyes", "--setopt=exit_on_lock=True", "--setopt=timeout=30", "--setopt=retries=1"),
    # Or a repository that is down looks as if it had no packages. Its own file may still allow that.
    "--setopt=skip_if_unavailable=False",
    "--setopt=clean_requirements_on_remove=False",
)
_FORMAT = "%{name} %{arch} %{epoch} %{version} %{release}\n"
_ARCHITECTURES = {"i386": "i686", "amd64": "x86_64", "arm64": "aarch64"}
_LOCKED = re.compile(r"already locked by (\d+)|Could not run transaction.*lock|can't create transaction lock")
_MIRROR_TROUBLE = re.compile(r"^.*(?:Curl error|Status code: |Failed to download|Error downloading).*", re.MULTILINE)
_PERMANENT = {
    r"GPG check FAILED|GPG signature verification error": "Install that repository's current signing key.",
    r"--allowerasing": "List what dnf would remove under `remove`, if it may go.",
    r"more space needed|needs \S+ more space|No space left": "The disk is full: free some space and run again.",
}
_LOCK_LISTS = "/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml"
_WRITTEN_TO = "/usr"
_CACHES = "/var/cache/dnf", "/var/cache/libdnf5"
_HISTORY, _AS_A_DEPENDENCY = "/var/lib/dnf/history.sqlite", (1, 4)


class Rpm(NamedTuple):
    name: str
    architecture: str
    epoch: str
    version: str
    release: str

    def fits(self, name: Name, native: str) -> bool:
        """In all but its name, which a provider does not share."""
        wanted = _ARCHITECTURES.get(name.architecture or "", name.architecture or native)
        full = f"{self.version}-{self.release}"
        right_version = any(map(name.accepts, (self.version, full, f"{self.epoch}:{full}")))
        return right_version and self.architecture in (wanted, "noarch" if wanted == native else wanted)

    def order(self) -> list[list[int]]:
        return [[int(n) for n in re.findall(r"[0-9]+", part)] for part in (self.epoch, self.version, self.release)]

    def __str__(self) -> str:
        return f"{self.name}-{self.epoch}:{self.version}-{self.release}.{self.architecture}"


def parse_listing(text: str) -> list[Rpm]:
    rows = (line.replace("(none)", "0").split(" ") for line in text.splitlines())
    return [Rpm(*row) for row in rows if len(row) == 5 and row[2].isdecimal()]


def parse_transaction(text: str, verbs: str = "Upgrading|Installing|Downgrading") -> dict[str, str]:
    """The versions in those sections of dnf's table. A long name has a line to itself."""
    sections = re.findall(rf"(?m)^(?:{verbs}).*:\n((?: .*\n)+)", text)
    return dict(re.findall(r"(?m)^ (\S+)\s+\S+\s+(\S+)", "".join(sections)))


class Dnf(Manager):
    tool = "dnf"
    sources = "etc/dnf/dnf.conf", "etc/yum.repos.d/*", "etc/dnf/vars/*", "etc/dnf/modules.d/*"
    lists, downloads = "var/cache/*dnf*/*/repodata/repomd.xml", "var/cache/*dnf*/*/packages/*.rpm"

    @cached_property
    def _database(self) -> list[Rpm]:
        return self._rpms()

    def _rpms(self) -> list[Rpm]:
        query = ["rpm", "--query", "--all", "--nodigest", "--nosignature", f"--queryformat={_FORMAT}"]
        return parse_listing(self.host.run(query).stdout)

    def installed(self, pattern: str) -> set[str]:
        return {rpm.name for rpm in self._rpms() if fnmatch(rpm.name, pattern)}

    def offered(self, pattern: str) -> dict[str, Sequence[str]]:
        rpms = [rpm for rpm in self._query(pattern) if fnmatch(rpm.name, pattern)]
        return {rpm.name: [each.version for each in rpms if each.name == rpm.name] for rpm in rpms}

    def preparing(self) -> Iterator[Change]:
        if not self.host.which("dnf"):
            raise Failure(f"`packages` needs dnf, which {self.host.facts.os.name} lacks.", "Use a release that has it.")
        if unfinished.left_in(self.host, _WRITTEN_TO) is not None:
            yield Change("finish an interrupted dnf run", partial(self.with_lists, self._repair))

    def _named(self, rpms: Sequence[Rpm], name: Name) -> list[Rpm]:
        return [rpm for rpm in rpms if rpm.name == name.package and rpm.fits(name, self.host.facts.arch)]

    def _present(self, name: Name) -> list[Rpm]:
        """As dnf sees it: the package, or one that provides its name."""
        if (found := self._named(self._database, name)) or name.version:
            return found
        query = ["rpm", "--query", f"--queryformat={_FORMAT}", "--whatprovides", name.package]
        providers = parse_listing(self.host.run(query, check=False).stdout)
        return [rpm for rpm in providers if rpm.fits(name, self.host.facts.arch)]

    def lacking(self, entries: Sequence[str]) -> list[str]:
        choices = {entry: parse_choices(entry) for entry in entries}
        absent = [entry for entry, names in choices.items() if not any(self._named(self._database, n) for n in names)]
        return [entry for entry in absent if not any(map(self._present, choices[entry]))]

    def _query(self, *query: str) -> list[Rpm]:
        # Without plugins, or a held package would hide its other versions.
        options = "--cacheonly", "--quiet", "--disableplugin=versionlock", f"--queryformat={_FORMAT}"
        return parse_listing(self.run("repoquery", *options, *query, stream=False).stdout)

    def installable(self, entries: Sequence[str]) -> dict[str, str | None]:
        offered = self._query(*{name.package for entry in entries for name in parse_choices(entry)})

        def first(choices: list[Name]) -> str | None:
            for name in choices:
                if fitting := self._named(offered, name):
                    newest = max(fitting, key=Rpm.order)
                    return str(newest) if name.version else f"{newest.name}.{newest.architecture}"
            virtual = (name for name in choices if not name.version and not name.architecture)
            return next((name.package for name in virtual if self._query("--whatprovides", name.package)), None)

        return {entry: first(parse_choices(entry)) for entry in entries}

    def instead_of(self, name: Name) -> Sequence[str]:
        others = sorted(self._query(name.package), key=Rpm.order) if name.version else []
        return list(dict.fromkeys(f"{rpm.version}-{rpm.release}" for rpm in others))

    def _fetch_lists(self, *options: str) -> None:
        self.run("makecache", "--refresh", *options)

    def install(self, offers: Mapping[str, str]) -> None:
        moving = {name.package for entry in offers for name in parse_choices(entry)}
        if held := moving & {Name.parse(entry).package for entry in self.step.hold} & _held():
            self.run("versionlock", "delete", *held)
        self._transact("install", f"--setopt=install_weak_deps={self.step.recommends}", *offers.values())

    def _transact(self, *command: str) -> None:
        with unfinished.working_in(self.host, _WRITTEN_TO, list(map(str, self._rpms()))):
            self.run(*command)

    def upgrading(self) -> Iterator[Change]:
        names = {rpm.name for name in self.step.upgraded() for rpm in self._named(self._database, name)} - _held()
        fixed = {name.package for name in self._fixed_versions() if self._named(self._database, name)}
        names -= fixed
        options = [
            f"--setopt=install_weak_deps={self.step.recommends}",
            *(f"--exclude={name}" for name in sorted(fixed)),
        ]
        command = "upgrade", *options, *sorted(names)
        if (names or self.step.upgrade is True) and (versions := self.host.retry(partial(self._simulate, command))):
            yield self._upgrade_change(versions, partial(self._transact, *command))

    def _simulate(self, command: Sequence[str]) -> dict[str, str]:
        """With today's lists. They are fetched into a copy, because `plan` changes nothing."""
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="hostagent-") as folder:
            options = []
            if not self._has_todays_lists():
                for cache in filter(Path.is_dir, map(Path, _CACHES)):
                    shutil.copytree(
                        cache, folder, ignore=shutil.ignore_patterns("packages", "*.pid"), dirs_exist_ok=True
                    )
                options = [f"--setopt=cachedir={folder}", f"--setopt=system_cachedir={folder}"]
                self._fetch_lists(*options)
            return parse_transaction(self._declined(*command, *options, "--cacheonly"))

    def _declined(self, *command: str) -> str:
        """What dnf would do."""
        try:
            return self.run(*command, "--assumeno").stdout
        except CommandFailed as failure:  # as it does whenever there is something to say no to
            if "Operation aborted" not in failure.result.stdout + failure.result.stderr:
                raise
            return failure.result.stdout

    def _repair(self) -> None:
        """rpm lists a package before its scripts have run, and an old version until the new one is whole."""
        before = set(unfinished.left_in(self.host, _WRITTEN_TO))
        new = [rpm for rpm in self._rpms() if str(rpm) not in before]
        if new and self._query("--duplicates"):
            self.run("remove", "--duplicates")
        if again := new and set(new) & set(self._query(*{rpm.name for rpm in new})):
            self.run("reinstall", *map(str, again))
        unfinished.flush(self.host, _WRITTEN_TO)
        unfinished.forget(self.host, _WRITTEN_TO)

    def removal(self) -> Change | None:
        unwanted = [rpm for entry in self.step.remove for rpm in self._named(self._database, Name.parse(entry))]

        if not unwanted:
            return None
        command = "remove", "--disablerepo=*", *map(str, unwanted)
        going = parse_transaction(self._declined(*command), "Removing")
        return self._removal("remove", [rpm.name for rpm in unwanted], going, partial(self.run, *command))

    def _owners(self, path: str) -> set[str]:
        found = self.host.run(["rpm", "--query", f"--queryformat={_FORMAT}", "--file", path], check=False).stdout
        return {rpm.name for rpm in parse_listing(found)}

    def automatic(self) -> Iterator[str]:
        """What the step asks for, and `dnf autoremove` may take."""
        marked = _automatically_installed()
        for choices in map(parse_choices, (*self.step.install, *self.step.optional)):
            found = [f"{rpm.name}.{rpm.architecture}" for name in choices for rpm in self._named(self._database, name)]
            if found and marked.issuperset(found):
                yield found[0]

    def mark_wanted(self, names: Sequence[str]) -> None:
        self.run("mark", "install", "--disablerepo=*", *names)

    def unheld(self) -> list[str]:
        names = set()
        for name in map(Name.parse, self.step.hold):
            if not (found := self._present(name)):
                raise Missing(f"{name} cannot be held, because it is not installed.", "Add it to `install`.")
            names.add(found[0].name)
        return sorted(names - _held())

    def hold(self, names: Sequence[str]) -> None:
        # A plug-in of dnf 4, and part of dnf 5.
        if not self.host.run(["dnf", *_OPTIONS, "--disablerepo=*", "versionlock", "list"], check=False).ok:
            self.run("install", "dnf-command(versionlock)")
        self.run("versionlock", "add", *names)

    def clean(self) -> None:
        self.run("clean", "packages")

    def run(self, *arguments: str, stream: bool = True) -> Completed:
        began = time.monotonic()
        while True:
            result = self.host.run(["dnf", *_OPTIONS, *arguments], check=False, timeout=4 * 3600, stream=stream)
            output = result.stdout + result.stderr
            if result.ok:
                return result
            if not (locked := _LOCKED.search(output)):
                break
            holder = f"{kernel.read(f'/proc/{locked[1]}/comm')} (process {locked[1]})" if locked[1] else "rpm"
            self._wait_for(f"{holder}, which holds dnf's lock", began, 1)
        raise_if_permanent(brief := replace(result, argv=["dnf", *arguments]), _PERMANENT)
        if trouble := _MIRROR_TROUBLE.findall(output):
            raise self._mirror_trouble(trouble[0].strip(" -"))
        raise CommandFailed(brief)


def _automatically_installed() -> set[str]:
    """From dnf 4's history, where a package's newest entry says why it is there. Asking dnf would take a second."""
    query = (
        "SELECT name || '.' || arch, reason FROM trans_item JOIN rpm USING (item_id) JOIN trans ON trans.id = trans_id "
        "WHERE trans.state = 1 AND action NOT IN (3, 5, 7, 10) ORDER BY trans_item.id"  # not the versions that left
    )
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{_HISTORY}?mode=ro", uri=True)) as history:
        return {name for name, reason in dict(history.execute(query)).items() if reason in _AS_A_DEPENDENCY}
    return set()


def _held() -> set[str]:
    lines = "\n".join(kernel.read(path) or "" for path in _LOCK_LISTS)
    return {old or new for old, new in re.findall(r'^(?:(\w\S*)-[0-9]+:\S+|name = "(.+)")$', lines, re.MULTILINE)}
