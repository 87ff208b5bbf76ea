"""Result files: one run a file."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure, explain
from hostagent.system import stored

SCHEMA = 1
KEPT = 1000
IDENTIFYING = ("machine_id", "hostname", "kernel", "memory", "gpus")
# Numbers, unlike times, keep their order when the clock jumps.
_OWN_NAME = re.compile(r"[0-9]{6,}-[0-9]{8}T[0-9]{6}Z\.json")

Document = dict[str, Any]


def load(path: Path) -> Document:
    document = stored.load(path, SCHEMA)
    if document is None:
        raise Failure(f"there is no {path}.", "Check the path.")
    return checked(document, path)


def checked(document: Document, path: Path | str) -> Document:
    if not isinstance(document.get("results"), list) or not isinstance(document.get("host"), dict):
        raise stored.Damaged(f"{path} is not a result file: it lacks `host` or `results`.", "Move it elsewhere.")
    return document


def own_files(folder: Path) -> list[Path]:
    """Oldest first."""
    matches = map(_OWN_NAME.fullmatch, os.listdir(folder) if folder.is_dir() else ())
    return sorted((folder / match[0] for match in matches if match), key=_number)


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])


def newest_first(folder: Path, complain: Callable[[str], None]) -> Iterator[Document]:
    for path in reversed(own_files(folder)):
        try:
            yield load(path)
        except (Failure, OSError) as failure:
            complain(f"skipped: {explain(failure)}")


def save(document: Document, path: Path) -> Path:
    """Write to `path`, or to the next numbered file if it is a folder."""
    if path.is_dir():
        number = max(map(_number, own_files(path)), default=0) + 1
        path /= f"{number:06}-{re.sub('[-:]', '', document['started'])}.json"
    stored.save(path, document, 0o644)
    return path


def prune(folder: Path) -> None:
    for path in own_files(folder)[:-KEPT]:
        path.unlink()


def machine_identity(facts: Mapping[str, Any]) -> list[Any]:
    """A result baked into an image, or from before a new kernel or GPU, is of another machine."""
    *names, memory, gpus = map(facts.get, IDENTIFYING)
    # The kernel finds a little more or less memory at each boot.
    return [*names, round((memory or 0) / 2**30), [(gpu["uuid"], gpu["driver"]) for gpu in gpus or ()]]
