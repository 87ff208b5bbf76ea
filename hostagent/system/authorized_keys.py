"""Lines of authorized_keys."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

# The options, which may quote anything; the kind; and the key itself.
KEY = re.compile(r'\s*(?:((?:[^\s"#]|"(?:\\.|[^"\\])*")+)\s+)??((?:ssh|ecdsa|sk)-\S+)\s+([A-Za-z0-9+/]+=*)(?:\s|$)')
_NO_SHELL = re.compile(r"(?i)(^|,)(command=|expiry-time=)")


def by_key(lines: Iterable[str]) -> dict[str, dict[str | None, str]]:
    """For each key, its lines by their options. A comment changes nothing."""
    found: dict[str, dict[str | None, str]] = {}
    for line in lines:
        if match := KEY.match(line):
            found.setdefault(match[3], {})[match[1]] = line
    return found


def lines_of(text: str | None) -> list[str]:
    return re.findall(r".*\n|.+", text or "")


def fingerprint(key: str) -> str:
    blob = base64.b64decode(key.rstrip("=") + "A" * (len(key.rstrip("=")) % 4 == 1) + "==")
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def options_in(options: str | None) -> list[str]:
    return re.findall(r'(?:[^,"]|"(?:\\.|[^"\\])*")+', options or "")


def gives_a_shell(options: str | None, client: str) -> bool:
    sources = re.search(r'(?i)(?:^|,)from="([^"]*)"', options or "")
    return not _NO_SHELL.search(options or "") and (not sources or is_among(client, sources[1]))


def is_among(client: str, patterns: str) -> bool:
    """Whether an address is in one of sshd's lists of patterns."""

    def matches(pattern: str) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(client) in ipaddress.ip_network(pattern)
        return fnmatchcase(client, pattern)

    listed = patterns.split(",")
    is_barred = any(matches(pattern[1:]) for pattern in listed if pattern.startswith("!"))
    return not is_barred and any(map(matches, listed))
