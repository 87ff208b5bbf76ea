"""Versioned JSON files."""

import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .errors import Failure
from .files import Files

_LARGEST = 64 << 20


class Damaged(Failure):
    """The file is not what hostagent wrote."""


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def load(path: Path, schema: int) -> dict[str, Any] | None:
    """The document at `path`, or None if there is none."""
    try:
        with Files().open(str(path)) as file:
            document = json.loads(file.read(_LARGEST))
        newer = document["schema"] > schema
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Damaged(f"{path} is damaged: it is not JSON with a `schema` number.", "Remove it.") from None
    if newer:
        raise Failure(f"{path} has format {document['schema']}, from a newer hostagent.", "Upgrade hostagent.")
    return dict(document)


def save(path: Path, document: dict[str, Any], mode: int, indent: int | None = 1) -> None:
    Files().write(str(path), json.dumps(document, indent=indent) + "\n", mode=mode)
