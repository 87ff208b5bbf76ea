"""What apt and dnf have in common: lists that are fetched once a run, from mirrors that may fail."""

import hashlib
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from hostagent import Change, CommandFailed, Completed, Failure, Host, Transient

from ..wording import some
from .dpkg import Name

if TYPE_CHECKING:
    from ...packages import Packages

_VERSION_CLAIM = "package "
# The sources that each run has already fetched the lists of.
_refreshed: WeakKeyDictionary[Host, str] = WeakKeyDictionary()


class Manager:
    tool: str
    # Wildcards under /.
    sources: Sequence[str]
    lists: str
    downloads: str

    def __init__(self, host: Host, step: "Packages") -> None:
        self.host, self.step = host, step

    def _fetch_lists(self) -> None:
        raise NotImplementedError

    def refreshing(self) -> Change:
        return Change("refresh the package lists", partial(self.with_lists, lambda: None))

    def with_lists(self, action: Callable[[], object]) -> None:
        """Fetch the lists first, once a run unless the sources change. Both are tried again if a mirror fails."""

        def attempt() -> None:
            if _refreshed.get(self.host) != (sources := self._sources_digest()):
                self._fetch_lists()
                _refreshed[self.host] = sources
                self.host.remember(f"{self.tool} sources", sources)
            action()

        self.host.retry(attempt)

    def _has_todays_lists(self) -> bool:
        return _refreshed.get(self.host) == self._sources_digest()

    def lists_cover_sources(self) -> bool:
        """Whether a name that the lists lack is really not on offer."""
        return any(Path("/").glob(self.lists)) and self.host.recall(f"{self.tool} sources") == self._sources_digest()

    def _sources_digest(self) -> str:
        files = (path for pattern in self.sources for path in sorted(Path("/").glob(pattern)))
        return hashlib.sha256(b"\0".join(path.read_bytes() for path in files if path.is_file())).hexdigest()

    def fix_versions(self, names: Iterable[Name]) -> None:
        """So that no step's `upgrade` undoes them."""
        for name in names:
            if name.version:
                self.host.claim(f"{_VERSION_CLAIM}{name}")

    def _fixed_versions(self) -> list[Name]:
        claims = sorted(claim for claim in self.host.claims() if claim.startswith(_VERSION_CLAIM))
        return [Name.parse(claim.removeprefix(_VERSION_CLAIM)) for claim in claims]

    def _owners(self, path: str) -> set[str]:
        """The packages that hold a file."""
        raise NotImplementedError

    def _removal(self, verb: str, named: Sequence[str], going: Collection[str], action: Callable[[], object]) -> Change:
        """`going` has every package that would go, less its architecture."""
        dependents = sorted(set(going) - {name.partition(":")[0] for name in named})
        needed = self.host.login.programs()
        for path in dict.fromkeys([*needed, *filter(None, map(self.host.which, ("sshd", "sudo")))]):
            # With no login to go by, a way in may go only if the step names it.
            if lost := sorted(self._owners(path) & set(going if path in needed else dependents)):
                use = f"{needed[path]}, which the login in use needs" if path in needed else path
                cause = f"removing {', '.join(named)} would take {lost[0]} away, and with it {use}."
                raise Failure(cause, "Take it off `remove`.")
        also = f", and with that {', '.join(dependents)}" if dependents else ""
        return Change(f"{verb} {', '.join(named)}{also}", action)

    def _upgrade_change(self, versions: Mapping[str, str], action: Callable[[], object]) -> Change:
        diff = "".join(f"+{name} {versions[name]}\n" for name in sorted(versions))
        return Change(f"upgrade {some(sorted(versions))}", partial(self.with_lists, action), diff)

    def _wait_for(self, holder: str, since: float, pause: float) -> None:
        if time.monotonic() > since + self.step.lock_timeout:
            cause = f"waited {self.step.lock_timeout:g} s for {holder}."
            raise Failure(cause, "Let it finish, or raise `lock_timeout`.")
        self.host.note(f"waiting for {holder}")
        time.sleep(pause)

    def _mirror_trouble(self, cause: str) -> Failure:
        _refreshed.pop(self.host, None)  # the mirror may have moved on since the lists were fetched
        return Transient(cause, "Check that repository, and the host's network.")


def raise_if_permanent(result: Completed, fixes: Mapping[str, str]) -> None:
    for pattern, fix in fixes.items():
        if re.search(pattern, result.stdout + result.stderr):
            raise CommandFailed(result, fix=fix)
