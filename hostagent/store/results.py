"""A host's newest result files, in one document, so that a report needs one request for each host."""

import json
from contextlib import suppress
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.system import stored
from hostagent.system.files import Files

from . import documents, records
from .stores import Store

_MOST_FILES, _MOST_BYTES = 30, 1 << 20


def newest_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]*.json"))[-_MOST_FILES:]


def send(store: Store, host: str, paths: list[Path]) -> None:
    """Those of earlier machines of that name stay, until newer ones push them out."""
    key, found = records.RESULTS.key(host), []
    with suppress(stored.Damaged):
        found = results_in(documents.load(store, key, records.SCHEMA) or {})
    for path in paths:
        # `open` follows no link, which the benchmark's user could make.
        with suppress(Failure, OSError), Files().open(str(path)) as file:
            found.append(stored.parse(file.read(_MOST_BYTES), path, records.SCHEMA))
    by_start = {str(result.get("started")): result for result in found}
    kept = [by_start[started] for started in sorted(by_start)][-_MOST_FILES:]
    while len(json.dumps(kept)) > _MOST_BYTES:
        del kept[0]
    documents.save(store, key, records.SCHEMA, {"results": kept})


def results_in(document: documents.Document) -> list[documents.Document]:
    listed = document.get("results")
    return [each for each in listed if isinstance(each, dict)][-_MOST_FILES:] if isinstance(listed, list) else []
