"""Run apt so that it waits for locks, retries a weak mirror, and never asks a question."""

import fcntl
import os
import re
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from hostagent import CommandFailed, Completed, Failure, Host, Transient

from .dpkg import Name, sources_digest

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
KEEP_EDITS = "--force-confdef", "--force-confold"
_EXACT_NAMES = "-oAPT::Cmd::Pattern-Only=true"
_OPTIONS = (
    *("--yes", "--quiet", _EXACT_NAMES, "-oDpkg::Use-Pty=0", "-oAcquire::Retries=0"),
    *("-oAcquire::http::Timeout=30", "-oAcquire::https::Timeout=30"),
    *(f"-oDpkg::Options::={option}" for option in KEEP_EDITS),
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
# The sources that each run has already fetched the lists of.
_refreshed: WeakKeyDictionary[Host, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Offer:
    candidate: str | None
    versions: tuple[str, ...]


def parse_policy(text: str) -> dict[str, Offer]:
    offers = {}
    for name, body in re.findall(r"^(\S+):\n((?:[ \t].*\n?)*)", text, re.MULTILINE):
        candidate = re.search(r"^  Candidate: ([^(\s]\S*)", body, re.MULTILINE)
        versions = re.findall(r"^ (?:\*\*\*|   ) (\S+) -?\d+", body, re.MULTILINE)
        offers[name] = Offer(candidate[1] if candidate else None, tuple(versions))
    return offers


def automatically_installed() -> set[tuple[str, str]]:
    """Names and architectures. `apt-mark showauto` would take half a second."""
    states = Path("/var/lib/apt/extended_states")
    text = states.read_text(errors="replace") if states.exists() else ""
    return set(re.findall(r"^Package: (.+)\nArchitecture: (.+)\nAuto-Installed: 1$", text, re.MULTILINE))


def lock_holder() -> str | None:
    for path in filter(os.path.exists, _LOCKS):
        with open(path, "rb") as lock:
            kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
        if kind != fcntl.F_UNLCK:
            try:
                return f"{Path(f'/proc/{pid}/comm').read_text().strip()} (process {pid}), which holds {path}"
            except OSError:
                return f"another process, which holds {path}"
    return None


@dataclass(frozen=True)
class Apt:
    host: Host
    native: str
    lock_timeout: float
    accept_release_change: bool

    def wait_for_locks(self, since: float | None = None) -> None:
        deadline = (since or time.monotonic()) + self.lock_timeout
        while holder := lock_holder():
            if time.monotonic() > deadline:
                fix = "Let it finish, or raise `lock_timeout`."
                raise Failure(f"waited {self.lock_timeout:g} s for {holder}.", fix)
            self.host.note(f"waiting for {holder}")
            time.sleep(0.25)

    def run(self, argv: Sequence[str]) -> Completed:
        """Run a program that takes dpkg's or apt's locks."""
        began = time.monotonic()
        while True:
            self.wait_for_locks(began)
            result = self.host.run(argv, check=False, env=_ENVIRONMENT, timeout=4 * 3600, stream=True)
            # Another process may take the lock between our look and the program's start.
            if result.ok or not _LOCKED.search(result.stderr) or time.monotonic() > began + self.lock_timeout:
                return result
            time.sleep(0.25)

    def must(self, *argv: str) -> Completed:
        result = self.run(argv)
        if result.ok:
            return result
        output = result.stdout + result.stderr
        brief = replace(result, argv=[word for word in argv if word not in _OPTIONS])
        for pattern, fix in _PERMANENT.items():
            if re.search(pattern, output):
                raise CommandFailed(brief, fix=fix)
        if dated := re.search(r"Release file for \S+ is (not valid yet|expired)", output):
            # Just after a boot, the clock may be about to be set.
            raise Transient(f"{dated[0]}.", f"Check the host's clock, which says {time.ctime()}, or else that mirror.")
        if trouble := _MIRROR_TROUBLE.findall(output):
            _refreshed.pop(self.host, None)  # the mirror may have moved on since the lists were fetched
            raise Transient(" ".join(trouble[-1].split()), "Check that repository, and the host's network.")
        raise CommandFailed(brief)

    def get(self, *arguments: str) -> Completed:
        return self.must("apt-get", *_OPTIONS, *arguments)

    def refresh(self) -> None:
        """Fetch the package lists, once a run unless the sources change."""
        if _refreshed.get(self.host) != (sources := _sources_digest()):
            self._update()
            _refreshed[self.host] = sources
            self.host.remember("apt sources", sources)

    def _update(self, *options: str) -> None:
        accepted = "--allow-releaseinfo-change" + ("" if self.accept_release_change else "-suite")
        self.get(*options, "update", "--error-on=any", accepted)

    def simulate(self, *arguments: str) -> str:
        """What apt would do with today's lists. They are fetched into a copy, because `plan` changes nothing."""
        import tempfile

        if _refreshed.get(self.host) == _sources_digest():
            return self.get("--simulate", *arguments).stdout
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="hostagent-") as folder:
            os.chmod(folder, 0o755)  # apt fetches as a user of its own
            self.host.run(["cp", "-a", "--reflink=auto", "/var/lib/apt/lists", folder])
            Path(folder, "apt.conf").write_text(_ON_A_COPY.format(folder=folder))
            self._update(options := f"--config-file={folder}/apt.conf")
            return self.get(options, "--simulate", *arguments).stdout

    def lists_cover_sources(self) -> bool:
        """Whether a name that the lists lack is really not on offer."""
        fetched = any(Path("/var/lib/apt/lists").glob("*Packages*"))
        return fetched and self.host.recall("apt sources") == _sources_digest()

    def offers(self, names: Sequence[Name]) -> dict[Name, Offer]:
        """What the lists have for each name that they know."""
        if not names:
            return {}
        found = parse_policy(self._query("policy", *(name.qualified for name in names)))
        keys = {name: name.qualified.removesuffix(f":{self.native}") for name in names}
        return {name: found[key] for name, key in keys.items() if key in found}

    def providers(self, name: Name) -> list[str]:
        listing = self._query("showpkg", name.qualified).partition("Reverse Provides:")[2]
        return sorted({line.split()[0] for line in listing.splitlines() if line.strip()})

    def _query(self, *arguments: str) -> str:
        return self.host.run(["apt-cache", _EXACT_NAMES, *arguments]).stdout


def _sources_digest() -> str:
    files = [
        Path("/etc/apt/sources.list"),
        Path("/var/lib/dpkg/arch"),
        *sorted(Path("/etc/apt/sources.list.d").glob("*")),
    ]
    return sources_digest(files)
