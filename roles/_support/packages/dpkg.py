"""What dpkg has installed, and how a step names a package."""

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from hostagent import Failure, Host

_NAME = re.compile(r"([A-Za-z0-9][\w+.-]*)(?::([a-z0-9_-]+))?(?:=([\w.+:~^*-]+))?", re.ASCII)
_FORMAT = r"${Package}\t${Architecture}\t${Version}\t${db:Status-Abbrev}\t${Provides}\n"


class Name(NamedTuple):
    """`name`, `name:i386`, `name=1.2-3` or `name=1.2*`."""

    package: str
    architecture: str | None = None
    version: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Name":
        match = _NAME.fullmatch(text.strip())
        if not match:
            fix = "Write one name in each entry: `name`, `name=version` or `name:i386`."
            raise Failure(f"`{text.strip()}` is not a package name.", fix)
        return cls(*match.groups())

    @property
    def qualified(self) -> str:
        return f"{self.package}:{self.architecture}" if self.architecture else self.package

    def accepts(self, version: str) -> bool:
        return self.version is None or fnmatchcase(version, self.version)

    def __str__(self) -> str:
        return f"{self.qualified}={self.version}" if self.version else self.qualified


def parse_choices(entry: str) -> list[Name]:
    """`libaio1t64 | libaio1` gives both."""
    return [Name.parse(choice) for choice in entry.split("|")]


class Package(NamedTuple):
    name: str
    architecture: str
    version: str
    # dpkg's three letters: what is wanted, what is there, and whether it needs reinstalling.
    status: str
    provides: tuple[str, ...]

    @property
    def qualified(self) -> str:
        return f"{self.name}:{self.architecture}"

    @property
    def installed(self) -> bool:
        return self.status[1] not in "nc"

    @property
    def unfinished(self) -> bool:
        return self.status[1] not in "nci" or self.damaged

    @property
    def damaged(self) -> bool:
        return self.status[1] == "H" or "R" in self.status


class Database:
    def __init__(self, host: Host) -> None:
        if not host.which("dpkg-query"):
            fix = "Use Debian, Ubuntu, Amazon Linux or the RHEL family."
            raise Failure(f"`packages` needs apt or dnf, which {host.facts.os.name} lacks.", fix)
        listing = host.run(["dpkg-query", "--show", f"--showformat={_FORMAT}"]).stdout
        self.packages = [
            Package(name, architecture, version, status, tuple(re.findall(r"(?:^|, )([^ ,]+)", provides)))
            for name, architecture, version, status, provides in (line.split("\t") for line in listing.splitlines())
            if status[1] != "n"
        ]
        self.native = next((package.architecture for package in self.packages if package.name == "dpkg"), "")

    def find(self, name: Name) -> Package | None:
        """The package, even if only its configuration files are left."""
        return next((p for p in self.packages if p.name == name.package and self._same_architecture(p, name)), None)

    def has(self, name: Name) -> bool:
        package = self.find(name)
        return bool(package and package.installed and name.accepts(package.version))

    def provider(self, name: Name) -> Package | None:
        providers = (p for p in self.packages if p.installed and name.package in p.provides)
        return None if name.version else next((p for p in providers if self._same_architecture(p, name)), None)

    def interrupted(self) -> bool:
        journal = os.listdir("/var/lib/dpkg/updates")
        return any(name.isdecimal() for name in journal) or any(package.unfinished for package in self.packages)

    def _same_architecture(self, package: Package, name: Name) -> bool:
        wanted = name.architecture or self.native
        return package.architecture == wanted or (package.architecture == "all" and wanted == self.native)
