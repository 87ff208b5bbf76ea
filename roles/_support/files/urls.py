"""Addresses in parameters."""

import re
from urllib.parse import urlsplit

from hostagent import Failure
from hostagent.cloud import is_address


def is_on_host(location: str) -> bool:
    """As against a file of the user's, which must travel."""
    return location.startswith("/") or "://" in location


def check(url: str) -> None:
    check_login(url)
    if not is_address(url):
        raise Failure(f"`{shown(url)}` is not an address.", "Start it with https://, http://, gs:// or s3://.")


def check_login(url: str) -> None:
    """A password's first part would be read as a port. Messages would show it, since only a whole secret is masked."""
    try:
        _ = url.startswith(("http://", "https://")) and urlsplit(url).port
    except ValueError:
        fix = "In a password, write `/` as %2F, `?` as %3F, `#` as %23 and `[` as %5B."
        raise Failure(
            "`url` has a port that is no number, or a login that cannot be told from its host.", fix
        ) from None


def shown(url: str) -> str:
    """Without its login or query, either of which may be a credential."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


def is_open_to_the_network(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" and not re.fullmatch(r"localhost|127(\.\d+){3}|::1", parts.hostname or "")
