"""Versioned JSON files."""

import json
import pwd
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure

from .files import Files

LARGEST = 64 << 20
MEND = "Mend it, or move it elsewhere."


class Damaged(Failure):
    """The file is not what hostagent wrote."""


def now() -> str:
    return when(time.time())


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def seconds(when: str) -> float:
    """The Unix time of what `now` gave."""
    return datetime.fromisoformat(when.replace("Z", "+00:00")).timestamp()


def load(path: Path, schema: int) -> dict[str, Any] | None:
    """The document at `path`, or None if there is none."""
    try:
        with Files().open(str(path)) as file:
            return parse(file.read(LARGEST), path, schema)
    except FileNotFoundError:
        return None


def parse(content: bytes, path: Path | str, schema: int) -> dict[str, Any]:
    try:
        document = json.loads(content)
        newer = document["schema"] > schema
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {damage(error)}.", MEND) from None
    if newer:
        raise Failure(f"{path} has format {document['schema']}, from a newer hostagent.", "Upgrade hostagent.")
    return dict(document)


def damage(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg})"
    return "it is not JSON with a `schema` number"


def save(path: Path, document: dict[str, Any], mode: int, indent: int | None = 1, owner: int | None = None) -> None:
    uid, gid = (None, None) if owner is None else (owner, pwd.getpwuid(owner).pw_gid)
    Files().write(str(path), json.dumps(document, indent=indent) + "\n", uid=uid, gid=gid, mode=mode)
