"""Addresses in parameters."""

import re

from hostagent import Failure


def check(url: str) -> None:
    if not re.fullmatch(r"https?://[^/\s]+(/.*)?|(gs|s3)://[\w.-]+/.+", url):
        raise Failure(f"`{shown(url)}` is not an address.", "Start it with https://, http://, gs:// or s3://.")


def shown(url: str) -> str:
    """Without its login or query, either of which may be a credential."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)
