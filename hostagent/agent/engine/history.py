"""Past runs. The journal has the latest; history.jsonl keeps, for far longer, a line for each that mattered."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostagent.system.files import Files

from .events import Event
from .outcome import HostOutcome

SCHEMA = 1
_FILE = "history.jsonl"
_LARGEST = 4 << 20
_MOST_CHANGES, _LONGEST_TEXT = 200, 1000


def with_revision(header: Mapping[str, Any]) -> dict[str, Any]:
    """A run's header as users get it. On disk `config` is only the name, as older releases expect."""
    revision = {"name": header.get("config"), "digest": None, "commit": None, **header.get("revision", {})}
    return {key: value for key, value in header.items() if key != "revision"} | {"config": revision}


def entry(number: int, header: Mapping[str, Any], outcome: HostOutcome, seconds: float) -> dict[str, Any]:
    changes = [
        {"step": step.id, "description": text[:_LONGEST_TEXT]}
        for step in outcome.steps.values()
        for text in step.changes
    ]
    return {
        "number": number,
        **{key: value for key, value in with_revision(header).items() if key not in ("at", "schema", "journal")},
        "status": outcome.status,
        "seconds": seconds,
        "error": outcome.error and outcome.error[:_LONGEST_TEXT],
        "counts": Counter(step.status for step in outcome.steps.values()),
        "changes": changes[:_MOST_CHANGES],
        "changes_left_out": len(changes[_MOST_CHANGES:]),
    }


def append(folder: Path, run: Mapping[str, Any]) -> None:
    with open(os.open(path := folder / _FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as file:
        # The line end comes first, so that a line that was cut short spoils no other.
        file.write("\n" + json.dumps({"schema": SCHEMA, **run}))
    if path.stat().st_size > _LARGEST:
        Files().write(str(path), path.read_text(errors="replace")[-_LARGEST * 3 // 4 :].partition("\n")[2])


def past_runs(folder: Path, most: int, tell: Callable[[str], None]) -> list[dict[str, Any]]:
    """Newest first. One that never ended is `running`."""
    runs = []
    journals = {int(path.stem): path for path in (folder / "journal").glob("*.jsonl") if path.stem.isdecimal()}
    for number in sorted(journals, reverse=True)[:most]:
        lines, outcome = list(_documents(journals[number])), HostOutcome()
        if not (lines and "started" in lines[0]):
            tell(f"{journals[number]} is damaged, and is left out")
            continue
        for line in lines[1:]:
            with suppress(ValueError):
                outcome.hear(Event.from_json(line))
        runs.append(entry(number, lines[0], outcome, lines[-1].get("at", 0)))
    known = {(run["number"], run["started"]) for run in runs}
    older = (run for run in _documents(folder / _FILE) if run.pop("schema", None) == SCHEMA)
    return [*runs, *reversed([run for run in older if (run["number"], run["started"]) not in known])][:most]


def _documents(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):
                yield dict(json.loads(line))
