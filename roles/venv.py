import csv
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from hostagent import AbsolutePath, Bundled, Change, CommandFailed, Failure, Host, Missing, Role, Transient

from ._support.files import unfinished, urls
from ._support.files.folder_user import folder_user, handover

_BUNDLES = ("/var/lib/hostagent/bundles/", "/var/lib/hostagent/bootstrap/")
_PLAIN = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*)\s*(?:==\s*([0-9]+(?:\.[0-9]+)*))?")
_NETWORK_TROUBLE = re.compile(
    r"Retrying \(|ConnectionError|timed out|IncompleteRead|ProtocolError"
    r"|too many \d+ error|\b(429|5\d\d) (Client|Server) Error"
)


def _nested_files(requirements: str) -> list[str]:
    named = re.findall(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[= ]\s*)(\S+)", requirements, re.MULTILINE)
    return [name for name in named if not urls.is_on_host(name)]


def _with_nested(requirements: Iterable[str]) -> list[str]:
    files = [location for location in requirements if "://" not in location]
    for path in files:  # grows as nested files are found
        if not os.path.isfile(path):
            raise Missing(f"the requirements file {path} does not exist.", "Make it in an earlier step.")
        for name in _nested_files(Path(path).read_text("utf-8-sig", errors="replace")):
            if (nested := os.path.normpath(os.path.join(os.path.dirname(path), name))) not in files:
                files.append(nested)
    return files


@dataclass(frozen=True, kw_only=True)
class Venv(Role):
    """Keep a Python virtual environment with these packages. Others in it are left alone.

    pip runs only when a package is missing, or when the list or a requirements file has changed. A URL is read then,
    and not on every run. pip keeps no cache. The host needs `python3-venv`.
    """

    path: AbsolutePath
    """The environment's folder."""
    python: str | None = None
    """The interpreter that it is made from. Default for a new one: `python3`."""
    packages: tuple[str, ...] = ()
    """What pip should install, such as `"buildbot-worker==4.3.0"`."""
    requirements: tuple[Annotated[str, Bundled(unless=urls.is_on_host, companions=_nested_files)], ...] = ()
    """Requirements files: a relative path is yours, an absolute one is on the host, or a URL."""
    owner: str | None = None
    """Who owns the environment and runs pip. Default: whoever owns the folder now. For a new one, the user whose
    folder it is in, or root."""

    def __post_init__(self) -> None:
        for package in self.packages:
            if package.lstrip().startswith("-") or not package.strip():
                raise Failure(f"`{package}` is not a package.", "pip's options belong in a requirements file.")

    def changes(self, host: Host) -> Iterator[Change]:
        found = host.files.stat_folder(self.path)
        config = host.files.read_text(f"{self.path}/pyvenv.cfg")
        if found and config is None and os.listdir(self.path):
            raise Failure(f"{self.path} has files in it, and is not a virtual environment.", "Choose another `path`.")
        if found and config is not None:
            yield from handover(host, self.path, self._user(host))
        elif found:
            self._user(host)  # so that `plan` refuses it too
        interrupted = config is not None and unfinished.left_in(host, self.path) is not None
        if interrupted:
            yield Change(f"clear what an interrupted pip left in {self.path}", partial(self._clear, host))
        interpreter = os.path.realpath(f"{self.path}/bin/python")
        usable = config is not None and os.path.exists(interpreter) and "pip" in self._installed(host)
        if usable and self.python and not self._same_version(host, self._base_python(host)):
            fix = "Remove it with an `absent` step, or choose another `path`."
            raise Failure(f"{self.path} was made from {interpreter}, not from {self.python}.", fix)
        if not usable:
            yield Change(
                f"make the virtual environment {self.path}", partial(self._create, host, self._base_python(host))
            )
        if (self.packages or self.requirements) and (interrupted or not self._satisfied(host)):
            names = [*self.packages, *map(os.path.basename, self.requirements)]
            yield Change(f"pip install {', '.join(names)}", partial(self._install, host))

    def _base_python(self, host: Host) -> str:
        name = self.python or "python3"
        if not (python := host.which(name)):
            raise Missing(f"{name} is not installed.", "Install it in an earlier step.")
        return python

    def _same_version(self, host: Host, python: str) -> bool:
        if os.path.samefile(python, f"{self.path}/bin/python"):
            return True
        version = host.run([python, "-ISc", "import sys; print(*sys.version_info[:2], sep='.')"]).stdout.strip()
        return os.path.isdir(f"{self.path}/lib/python{version}")

    def _user(self, host: Host) -> str:
        return folder_user(host, self.path, self.owner)

    def _installed(self, host: Host) -> dict[str, str]:
        config = host.files.read_text(f"{self.path}/pyvenv.cfg") or ""
        minor = re.search(r"python(3\.\d+)$", os.path.realpath(f"{self.path}/bin/python"))
        minor = minor or re.search(r"^version(?:_info)? = (\d+\.\d+)", config, re.MULTILINE)
        folders = Path(self.path).glob(f"lib/python{minor[1] if minor else '*'}/site-packages/*.dist-info")
        return {_canonical(name): version for name, _, version in (f.stem.partition("-") for f in folders)}

    def _satisfied(self, host: Host) -> bool:
        """Plain names and pins are read from the environment. For the rest, pip's word holds while nothing is lost."""
        installed = self._installed(host)
        matches = [_PLAIN.fullmatch(package.strip()) for package in self.packages]
        for match in filter(None, matches):
            version = installed.get(_canonical(match[1]))
            if version is None or (match[2] and _release(version) != _release(match[2])):
                return False
        record = host.recall(f"venv {self.path}") or {"installed": {}, "requests": []}
        intact = record["installed"].items() <= installed.items()
        return intact and ((all(matches) and not self.requirements) or self._request() in record["requests"])

    def _request(self) -> str:
        parts = [*self.packages, *(location for location in self.requirements if "://" in location)]
        parts += [Path(path).read_text(errors="replace") for path in _with_nested(self.requirements)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _create(self, host: Host, python: str) -> None:
        if not host.run([python, "-Ic", "import ensurepip"], check=False).ok:
            raise Missing(f"{python} cannot make a virtual environment.", "Install python3-venv in an earlier step.")
        host.files.make_folder(self.path, uid=host.uid(self._user(host)))
        if not host.files.stat(f"{self.path}/pyvenv.cfg"):
            # First, so that the next run knows a half-made environment for what it is.
            host.files.write(f"{self.path}/pyvenv.cfg", "", uid=host.uid(self._user(host)))
        for link in Path(self.path).glob("bin/python*"):
            if not link.exists():  # its interpreter is gone, and venv would keep the dead link
                host.files.remove(str(link))
        with unfinished.working_in(host, self.path, self._records()):
            host.run([python, "-Im", "venv", self.path], user=self._user(host), stream=True)

    def _records(self) -> list[str]:
        return [str(path) for path in Path(self.path).glob("lib/*/site-packages/*.dist-info")]

    def _clear(self, host: Host) -> None:
        """Without its record a package counts as missing, and pip writes its files again."""
        for record in set(self._records()) - set(unfinished.left_in(host, self.path)):
            if not _is_whole(host, record):
                host.files.remove(record, recursive=True)
        if not (self.packages or self.requirements):
            unfinished.forget(host, self.path)

    def _install(self, host: Host) -> None:
        # The bundle is root's alone, so pip gets copies of its files; but of none that a file on the host names.
        staging = f"/run/hostagent/requirements-{os.getpid()}"
        try:
            host.files.make_folder(staging, mode=0o700)
            for path in _with_nested(path for path in self.requirements if path.startswith(_BUNDLES)):
                if path.startswith(_BUNDLES):
                    with open(path, "rb") as original:
                        host.files.write(staging + path, original)
            host.files.make_folder(staging, uid=host.uid(self._user(host)))
            copies = [staging + path if path.startswith(_BUNDLES) else path for path in self.requirements]
            files = [f"--requirement={path}" for path in copies]
            with unfinished.working_in(host, self.path, self._records()):
                host.retry(partial(self._pip_install, host, [*files, *self.packages]))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        before, installed = host.recall(f"venv {self.path}"), self._installed(host)
        still_met = before["requests"] if before and before["installed"].items() <= installed.items() else []
        requests = [*still_met[-20:], self._request()]
        host.remember(f"venv {self.path}", {"installed": installed, "requests": requests})

    def _pip_install(self, host: Host, arguments: list[str]) -> None:
        pip = [f"{self.path}/bin/python", "-Im", "pip", "install"]
        options = "--disable-pip-version-check", "--no-input", "--retries=2", "--no-cache-dir"
        try:
            host.run([*pip, *options, *arguments], user=self._user(host), timeout=4 * 3600, stream=True)
        except CommandFailed as failure:
            if _NETWORK_TROUBLE.search(failure.result.stderr):
                raise Transient(failure.cause, "Check the package index, and the host's network.") from None
            raise CommandFailed(failure.result, fix=failure.fix or "Check the names and versions.") from None


def _is_whole(host: Host, record: str) -> bool:
    """pip lists INSTALLER as its last act."""
    rows = list(csv.reader((host.files.read_text(f"{record}/RECORD") or "").replace("\0", "").splitlines()))
    sizes = {Path(record, "..", row[0]): row[2] for row in rows if len(row) == 3}
    return any(path.name == "INSTALLER" for path in sizes) and all(
        path.is_file() and str(path.stat().st_size) == size for path, size in sizes.items() if size
    )


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _release(version: str) -> str:
    """So that 4.3 equals 4.3.0, and 2.1+cpu equals 2.1."""
    return re.sub(r"(\.0+)+$", "", version.partition("+")[0])
