"""The `packages` role on Amazon Linux and the RHEL family."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from hostagent import Change, CommandFailed, Completed, Failure, Host, Missing, Transient

from ..drivers import kernel
from ..files import unfinished
from . import upgrade_change, upgraded
from .dpkg import Name, no_candidate, parse_choices, sources_digest

if TYPE_CHECKING:
    from ...packages import Packages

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
_refreshed: WeakKeyDictionary[Host, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Rpm:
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


def parse_transaction(text: str) -> dict[str, str]:
    """The versions that dnf's table would bring in. A long name has a line to itself."""
    sections = re.findall(r"(?m)^(?:Upgrading|Installing|Downgrading).*:\n((?: .*\n)+)", text)
    return dict(re.findall(r"(?m)^ (\S+)\s+\S+\s+(\S+)", "".join(sections)))


@dataclass(frozen=True)
class Dnf:
    host: Host
    step: "Packages"

    def changes(self) -> Iterator[Change]:
        host, step = self.host, self.step
        if not host.which("dnf"):
            raise Failure(f"`packages` needs dnf, which {host.facts.os.name} lacks.", "Use a release that has it.")
        if unfinished.left_in(host, _WRITTEN_TO) is not None:
            yield Change("finish an interrupted dnf run", partial(host.retry, self._repair))
        installed = self.installed()
        lacking, optional = (self._lacking(installed, entries) for entries in (step.install, step.optional))
        if lacking or (optional and not self.lists_cover_sources()):
            yield Change("refresh the package lists", partial(host.retry, self.refresh))
        entries = [*lacking, *optional]
        # Before anything is removed, so that a misspelt name leaves the host as it was.
        if entries and self.lists_cover_sources():
            offers = self._resolve(lacking, optional)
            entries = [entry for entry in entries if entry in offers]
        if unwanted := [rpm for entry in step.remove for rpm in self._named(installed, Name.parse(entry))]:
            yield Change(f"remove {', '.join(rpm.name for rpm in unwanted)}", partial(self._remove, unwanted))
        if entries:
            yield Change(f"install {', '.join(entries)}", partial(host.retry, partial(self._install, entries)))
        if automatic := self._automatic(self.installed() if entries else installed):
            mark = partial(self.run, "mark", "install", "--disablerepo=*", *automatic)
            yield Change(f"mark {', '.join(automatic)} as wanted, and not only a dependency", mark)
        if unheld := self._unheld():
            yield Change(f"hold {', '.join(unheld)}", partial(host.retry, partial(self._hold, unheld)))
        if step.upgrade:
            yield from self._upgrading()
        if step.clean and any(Path("/var/cache").glob("*dnf*/*/packages/*.rpm")):
            yield Change("delete downloaded package files", partial(self.run, "clean", "packages"))

    def installed(self) -> list[Rpm]:
        query = ["rpm", "--query", "--all", "--nodigest", "--nosignature", f"--queryformat={_FORMAT}"]
        return parse_listing(self.host.run(query).stdout)

    def _named(self, rpms: Sequence[Rpm], name: Name) -> list[Rpm]:
        return [rpm for rpm in rpms if rpm.name == name.package and rpm.fits(name, self.host.facts.arch)]

    def _present(self, installed: Sequence[Rpm], name: Name) -> list[Rpm]:
        """As dnf sees it: the package, or one that provides its name."""
        if (found := self._named(installed, name)) or name.version:
            return found
        query = ["rpm", "--query", f"--queryformat={_FORMAT}", "--whatprovides", name.package]
        providers = parse_listing(self.host.run(query, check=False).stdout)
        return [rpm for rpm in providers if rpm.fits(name, self.host.facts.arch)]

    def _lacking(self, installed: Sequence[Rpm], entries: Sequence[str]) -> list[str]:
        choices = {entry: parse_choices(entry) for entry in entries}
        absent = [entry for entry, names in choices.items() if not any(self._named(installed, n) for n in names)]
        return [entry for entry in absent if not any(self._present(installed, name) for name in choices[entry])]

    def offered(self, *query: str) -> list[Rpm]:
        # Without plugins, or a held package would hide its other versions.
        options = "--cacheonly", "--quiet", "--disableplugin=versionlock", f"--queryformat={_FORMAT}"
        return parse_listing(self.run("repoquery", *options, *query, stream=False).stdout)

    def _resolve(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, str]:
        """For each entry that is on offer, what to tell dnf for the first of its choices that it can install."""
        entries = [*required, *optional]
        offered = self.offered(*{name.package for entry in entries for name in parse_choices(entry)})

        def first(choices: list[Name]) -> str | None:
            for name in choices:
                if fitting := self._named(offered, name):
                    newest = max(fitting, key=Rpm.order)
                    return str(newest) if name.version else f"{newest.name}.{newest.architecture}"
            virtual = (name for name in choices if not name.version and not name.architecture)
            return next((name.package for name in virtual if self.offered("--whatprovides", name.package)), None)

        offers = {entry: offer for entry in entries if (offer := first(parse_choices(entry)))}
        if unknown := [entry for entry in required if entry not in offers]:
            raise self._no_candidate(unknown)
        if skipped := [entry for entry in optional if entry not in offers]:
            self.host.note(f"optional, and not available on {self.host.facts.os.name}: {', '.join(skipped)}")
        return offers

    def _no_candidate(self, entries: Sequence[str]) -> Missing:
        name = parse_choices(entries[0])[0]
        others = sorted(self.offered(name.package), key=Rpm.order) if name.version else []
        return no_candidate(self.host, entries, list(dict.fromkeys(f"{rpm.version}-{rpm.release}" for rpm in others)))

    def lists_cover_sources(self) -> bool:
        fetched = any(Path("/var/cache").glob("*dnf*/*/repodata/repomd.xml"))
        return fetched and self.host.recall("dnf sources") == _sources()

    def refresh(self) -> None:
        if _refreshed.get(self.host) != (sources := _sources()):
            self.run("makecache", "--refresh")
            _refreshed[self.host] = sources
            self.host.remember("dnf sources", sources)

    def _install(self, entries: Sequence[str]) -> None:
        self.refresh()
        offers = self._resolve(entries)
        moving = {name.package for entry in entries for name in parse_choices(entry)}
        if held := moving & {Name.parse(entry).package for entry in self.step.hold} & _held():
            self.run("versionlock", "delete", *held)
        with unfinished.working_in(self.host, _WRITTEN_TO, list(map(str, self.installed()))):
            self.run("install", f"--setopt=install_weak_deps={self.step.recommends}", *offers.values())

    def _upgrading(self) -> Iterator[Change]:
        installed = self.installed()
        names = {rpm.name for name in upgraded(self.step.upgrade) for rpm in self._named(installed, name)} - _held()
        command = "upgrade", f"--setopt=install_weak_deps={self.step.recommends}", *sorted(names)

        def upgrade() -> None:
            self.refresh()
            with unfinished.working_in(self.host, _WRITTEN_TO, list(map(str, self.installed()))):
                self.run(*command)

        if (names or self.step.upgrade is True) and (versions := self.host.retry(partial(self._simulate, command))):
            yield upgrade_change(versions, partial(self.host.retry, upgrade))

    def _simulate(self, command: Sequence[str]) -> dict[str, str]:
        """With today's lists. They are fetched into a copy, because `plan` changes nothing."""
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="hostagent-") as folder:
            options = []
            if _refreshed.get(self.host) != _sources():
                for cache in filter(Path.is_dir, map(Path, _CACHES)):
                    shutil.copytree(
                        cache, folder, ignore=shutil.ignore_patterns("packages", "*.pid"), dirs_exist_ok=True
                    )
                options = [f"--setopt=cachedir={folder}", f"--setopt=system_cachedir={folder}"]
                self.run("makecache", "--refresh", *options)
            try:
                return parse_transaction(self.run(*command, *options, "--cacheonly", "--assumeno").stdout)
            except CommandFailed as failure:  # as it does whenever there is something to say no to
                if "Operation aborted" not in failure.result.stdout + failure.result.stderr:
                    raise
                return parse_transaction(failure.result.stdout)

    def _repair(self) -> None:
        """rpm lists a package before its scripts have run, and an old version until the new one is whole."""
        self.refresh()
        before = set(unfinished.left_in(self.host, _WRITTEN_TO))
        new = [rpm for rpm in self.installed() if str(rpm) not in before]
        if new and self.offered("--duplicates"):
            self.run("remove", "--duplicates")
        if again := new and set(new) & set(self.offered(*{rpm.name for rpm in new})):
            self.run("reinstall", *map(str, again))
        unfinished.flush(self.host, _WRITTEN_TO)
        unfinished.forget(self.host, _WRITTEN_TO)

    def _remove(self, unwanted: Sequence[Rpm]) -> None:
        before = set(self.installed())
        self.run("remove", "--disablerepo=*", *map(str, unwanted))
        if dependents := sorted(rpm.name for rpm in before - set(self.installed()) - set(unwanted)):
            self.host.note(f"these depended on what was removed, and went too: {', '.join(dependents)}")

    def _automatic(self, installed: Sequence[Rpm]) -> list[str]:
        """What the step asks for, and `dnf autoremove` may take."""
        marked, automatic = _automatically_installed(), []
        for choices in map(parse_choices, (*self.step.install, *self.step.optional)):
            found = [f"{rpm.name}.{rpm.architecture}" for name in choices for rpm in self._named(installed, name)]
            automatic += found[:1] if marked.issuperset(found) else []
        return list(dict.fromkeys(automatic))

    def _unheld(self) -> list[str]:
        installed, names = self.installed() if self.step.hold else [], []
        for name in map(Name.parse, self.step.hold):
            if not (found := self._present(installed, name)):
                raise Missing(f"{name} cannot be held, because it is not installed.", "Add it to `install`.")
            names.append(found[0].name)
        return sorted(set(names) - _held())

    def _hold(self, names: Sequence[str]) -> None:
        if not self.host.run(["dnf", "versionlock", "--help"], check=False).stdout.count("versionlock ["):
            self.run("install", "dnf-command(versionlock)")
        self.run("versionlock", "add", *names)

    def run(self, *arguments: str, stream: bool = True) -> Completed:
        deadline = time.monotonic() + self.step.lock_timeout
        while True:
            result = self.host.run(["dnf", *_OPTIONS, *arguments], check=False, timeout=4 * 3600, stream=stream)
            output = result.stdout + result.stderr
            if result.ok:
                return result
            if not (locked := _LOCKED.search(output)):
                break
            holder = f"{kernel.read(f'/proc/{locked[1]}/comm')} (process {locked[1]})" if locked[1] else "rpm"
            if time.monotonic() > deadline:
                cause = f"waited {self.step.lock_timeout:g} s for {holder}, which holds dnf's lock."
                raise Failure(cause, "Let it finish, or raise `lock_timeout`.")
            self.host.note(f"waiting for {holder}, which holds dnf's lock")
            time.sleep(1)
        brief = Completed(["dnf", *arguments], result.code, result.stdout, result.stderr)
        for pattern, fix in _PERMANENT.items():
            if re.search(pattern, output):
                raise CommandFailed(brief, fix=fix)
        if trouble := _MIRROR_TROUBLE.findall(output):
            _refreshed.pop(self.host, None)  # the mirror may have moved on since the lists were fetched
            raise Transient(trouble[0].strip(" -"), "Check that repository, and the host's network.")
        raise CommandFailed(brief)


def _automatically_installed() -> set[str]:
    """From dnf 4's history, where a package's newest entry says why it is there. Asking dnf would take a second."""
    import sqlite3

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


def _sources() -> str:
    folders = "/etc/yum.repos.d", "/etc/dnf/vars", "/etc/dnf/modules.d"
    return sources_digest([Path("/etc/dnf/dnf.conf"), *(p for name in folders for p in sorted(Path(name).glob("*")))])
