import contextlib
import io
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote, urlsplit

from hostagent import Bundled, Change, Failure, Host, Missing, Role

from ._support.files import edit, urls
from ._support.packages import openpgp, pins
from ._support.packages.apt import Apt
from .packages import Packages

_SOURCES = "/etc/apt/sources.list.d"
_TRIAL = "/var/lib/hostagent/apt-trial"
_NO_CACHE = "-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="
_LARGEST_KEY = 4 << 20
_HEAD = "# Written by hostagent's `apt_repo` role.\n"


@dataclass(frozen=True, kw_only=True)
class AptRepo(Role):
    """Keep an apt repository, trusted through its own key alone, and its pins.

    apt fetches from it in a trial folder first. A repository that is unreachable, wrongly signed or in conflict with
    another never reaches /etc/apt, so apt keeps working as it did.
    """

    name: str
    """Names its files under /etc/apt."""
    url: str = ""
    """Where it is. A password belongs in /etc/apt/auth.conf.d."""
    suites: str | tuple[str, ...] = ()
    """Such as `"stable"`, or `"./"` for a flat repository. Default: this release's codename."""
    components: tuple[str, ...] = ()
    """Default: `main`, or none for a flat repository."""
    architectures: tuple[str, ...] = ()
    """Default: all that the host has."""
    key: Annotated[str, Bundled(unless=urls.is_on_host)] | None = None
    """The signing key, armoured or binary: a file of yours, a path on the host, or a URL. A URL is read again only
    when the fingerprints change or /etc/apt/keyrings/NAME.gpg is removed."""
    fingerprint: str | tuple[str, ...] = ()
    """The key's whole fingerprint, or several. Other keys in the file are left out."""
    pins: Mapping[str, int] = field(default_factory=dict)
    """Priorities: `{ "*" = 100, "clang*" = 600 }` for this repository's packages, `{ "cuda=12.8*" = 1001 }` for a
    version."""
    sources: bool = False
    """Also its source packages."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes its files, and no package."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if "state" not in given and not {"url", "key", "fingerprint"} <= set(given):
            raise Failure(
                "a repository needs `url`, `key` and `fingerprint`.", "`gpg --show-keys KEY` prints the last."
            )

    def __post_init__(self) -> None:
        edit.check_name(self.name, "_-.")
        if self.state == "absent":
            return
        if not (self.url and self.key and self._fingerprints()):
            self.check_given([])
        if not re.fullmatch(r"[a-z][a-z0-9+]*:(//[^\s/@\[\]]*|//\[[0-9a-f:]+\][0-9:]*)?(/(?!/).*)?", self.url):
            raise Failure("`url` is not a plain URL.", "Write https://host/path, with any password in auth.conf.d.")
        if "://" in (self.key or ""):
            urls.check(self.key or "")
        for word in (*self._listed_suites(), *self.components, *self.architectures):
            if not re.fullmatch(r"[\w.+~:*?/=()$-]+", word, re.ASCII):
                raise Failure(f"{word!r} is not a suite, component or architecture.", "Write one word an entry.")
        pins.check(self.pins)

    def changes(self, host: Host) -> Iterator[Change]:
        if not host.which("apt-get"):
            raise Failure(f"{host.facts.os.name} has no apt.", "For dnf, put a .repo file in place with `file`.")
        keyring, source = f"/etc/apt/keyrings/{self.name}.gpg", f"{_SOURCES}/{self.name}.sources"
        preferences = f"/etc/apt/preferences.d/{self.name}.pref"
        if self.state == "absent":
            for path in filter(host.files.stat, (source, preferences, keyring)):
                yield Change(f"remove {path}", partial(host.files.remove, path))
            return
        old, text = host.files.read_text(source), self._source(host, keyring)
        by_release = pins.need_repository(self.pins) and self._shares_server(source)
        if old != text or not self._has_key(host, keyring) or (by_release and host.recall(self._memory) is None):
            action = partial(self._put_in_place, host, keyring, source)
            yield edit.replacing(f"{'update' if old else 'add'} the repository {self.name}", source, old, text, action)
        yield from edit.whole_file(host, preferences, self._preferences(host, by_release) if self.pins else None)

    def _listed_suites(self) -> list[str]:
        return self.suites.split() if isinstance(self.suites, str) else list(self.suites)

    def _fingerprints(self) -> set[str]:
        written = [self.fingerprint] if isinstance(self.fingerprint, str) else self.fingerprint
        plain = {re.sub(r"^0X|[\s:]", "", text.upper()) for text in written}
        for text in plain:
            if not re.fullmatch(r"[0-9A-F]{40}|[0-9A-F]{64}", text):
                raise Failure(f"{text!r} is not a whole fingerprint.", "Give all 40 digits: a short id can be forged.")
        return plain

    def _source(self, host: Host, keyring: str) -> str:
        suites = self._listed_suites() or [host.facts.os.codename]
        fields = {
            "Types": "deb deb-src" if self.sources else "deb",
            "URIs": quote(self.url, safe="%/:[]~+=&?$(),;@!*'"),
            "Suites": " ".join(suites),
            "Components": " ".join(self.components or ([] if suites[0].endswith("/") else ["main"])),
            "Architectures": " ".join(self.architectures),
            "Signed-By": keyring,
        }
        return _HEAD + "".join(f"{name}: {value}\n" for name, value in fields.items() if value)

    @property
    def _server(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def _memory(self) -> str:
        return f"apt releases of {self.name}"

    def _shares_server(self, source: str) -> bool:
        """apt's `origin` is a server, not a repository: a pin on Debian's backports would catch all of Debian."""
        lists = [Path("/etc/apt/sources.list"), *Path(_SOURCES).glob("*.list"), *Path(_SOURCES).glob("*.sources")]
        others = (path for path in lists if str(path) != source and path.is_file())
        return any(pins.is_on_server(path.read_text(errors="replace"), self._server) for path in others)

    def _preferences(self, host: Host, by_release: bool) -> str:
        repository = host.recall(self._memory) if by_release else [f'origin "{self._server}"']
        if not repository:
            cause = "a pin cannot tell this repository from another on its server: its Release file gives it no name."
            raise Missing(cause, 'Pin versions, as in "cuda=12.8*".')
        return _HEAD + pins.preferences(self.pins, repository)

    def _has_key(self, host: Host, keyring: str) -> bool:
        if not (found := host.files.stat(keyring)) or not found.st_mode & 0o004:
            return False
        installed = Path(keyring).read_bytes()
        if "://" not in (self.key or ""):
            return installed == self._key(host)
        with contextlib.suppress(Failure):
            return set(openpgp.keys(installed)) == self._fingerprints()
        return False

    def _key(self, host: Host) -> bytes:
        location = self.key or ""
        if "://" in location:
            data = host.retry(partial(_fetch, host, location))
        elif not Path(location).is_file():
            raise Missing(f"the key {location} does not exist.", "Make it in an earlier step.")
        else:
            data = Path(location).read_bytes()
        try:
            offered = openpgp.keys(data)
        except Failure as failure:
            raise failure.at("`key`") from None
        if lacking := self._fingerprints() - set(offered):
            raise Failure(
                f"`key` has the fingerprint {', '.join(offered)}, not {', '.join(sorted(lacking))}.",
                "Nothing was changed. Ask the repository's owners which is right.",
            )
        return b"".join(offered[fingerprint] for fingerprint in sorted(self._fingerprints()))

    def _put_in_place(self, host: Host, keyring: str, source: str) -> None:
        key = self._key(host)
        shutil.rmtree(_TRIAL, ignore_errors=True)
        try:
            self._try_beside_the_others(host, keyring)
            self._try_fetching(host, key)
            host.remember(self._memory, pins.releases(f"{_TRIAL}/lists"))
        except Failure as failure:
            fix = f"{failure.fix} apt's own sources are as they were.".strip()
            raise Failure(failure.cause.replace(f"{_TRIAL}/all", _SOURCES), fix) from None
        finally:
            shutil.rmtree(_TRIAL, ignore_errors=True)
        host.files.write(keyring, io.BytesIO(key), uid=0, mode=0o644)
        host.files.write(source, self._source(host, keyring), uid=0, mode=0o644)

    def _try_beside_the_others(self, host: Host, keyring: str) -> None:
        for other in Path(_SOURCES).glob("*"):
            host.files.link(f"{_TRIAL}/all/{other.name}", str(other))
        host.files.remove(f"{_TRIAL}/all/{self.name}.sources")
        host.files.write(f"{_TRIAL}/all/{self.name}.sources", self._source(host, keyring))
        read = host.run(["apt-get", "indextargets", f"-oDir::Etc::SourceParts={_TRIAL}/all", *_NO_CACHE], check=False)
        if not read.ok:
            fix = "Mend the step, or remove the host's other entry for this repository."
            raise Failure(f"apt cannot read its sources with this one among them:\n{read.stderr.strip()}", fix)

    def _try_fetching(self, host: Host, key: bytes) -> None:
        host.files.write(f"{_TRIAL}/key.gpg", io.BytesIO(key))
        host.files.write(f"{_TRIAL}/one/{self.name}.sources", self._source(host, f"{_TRIAL}/key.gpg"))
        host.files.make_folder(f"{_TRIAL}/lists/partial")
        places = "Etc::SourceList=/dev/null", f"Etc::SourceParts={_TRIAL}/one", f"State::Lists={_TRIAL}/lists"
        update = partial(Apt(host, Packages()).get, "update", "--error-on=any", *_NO_CACHE)
        fetched = host.retry(partial(update, *(f"-oDir::{place}" for place in places)))
        if misspelt := re.search(r"doesn't have the component '.*?'", fetched.stderr):
            raise Failure(f"the repository {misspelt[0]}.", "Check `components`.")


def _fetch(host: Host, url: str) -> bytes:
    with host.open_url(url) as body:
        return body.read(_LARGEST_KEY)
