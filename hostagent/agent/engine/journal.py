"""The host's record of its runs: every event for root, and a summary of the last run for everyone."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostagent.base.errors import explain, headline
from hostagent.base.sysfs import process_identity
from hostagent.base.version import __version__
from hostagent.system import stored

from . import history
from .events import Event, Output, RunEnded
from .outcome import HostOutcome

SCHEMA = 1
KILLED = "the run was killed, or the host went down."
_KEPT_RUNS = 50
_LONGEST_ERROR_IN_PLACE = 500
_OUTPUT_BYTES_PER_RUN = 2 << 20


class Journal:
    """An event listener that writes journal/N.jsonl and last-run.json."""

    def __init__(self, folder: Path, config: str, who: str, **about: Any) -> None:
        self._summary_path = folder / "last-run.json"
        self._outcome = HostOutcome()
        self._began = time.monotonic()
        self._output_left = _OUTPUT_BYTES_PER_RUN
        self.error: str | None = None
        runs = folder / "journal"
        runs.mkdir(mode=0o700, exist_ok=True)
        earlier = [path for path in runs.glob("*.jsonl") if path.stem.isdecimal()]
        earlier.sort(key=lambda path: int(path.stem))
        for path in earlier[: 1 - _KEPT_RUNS]:
            path.unlink()
        self._number = int(earlier[-1].stem) + 1 if earlier else 1
        path = runs / f"{self._number:08}.jsonl"
        self._file = path.open("xb", buffering=0)
        self._header = {"schema": SCHEMA, "version": __version__, "started": stored.now(), "config": config, "by": who}
        self._header |= {key: value for key, value in about.items() if value}
        self._write(self._header)
        self._header["journal"] = str(path)
        self._summarise("running", None, process=process_identity(os.getpid()))

    def __call__(self, event: Event) -> None:
        self._outcome.hear(event)
        if not isinstance(event, Output):
            # A diff may show a private file, and results have files of their own.
            self._write({key: value for key, value in event.as_json().items() if key not in ("diff", "data")})
        elif self._output_left > 0:
            self._write(*(event.as_json() | {"line": line} for line in self._fitting(event.line)))

    def _fitting(self, lines: str) -> Iterator[str]:
        for line in filter(None, lines.split("\n")):
            self._output_left -= len(line) + 100
            if self._output_left < 0:
                return
            yield line

    @property
    def rebooting(self) -> bool:
        return "rebooting" in self._outcome.answers

    def close(self, ending: RunEnded, *, is_news: bool = False) -> None:
        """A run that changed nothing outlasts the journal only if it `is_news`."""
        self._write(ending.as_json())
        self._file.close()
        if is_news or ending.status != "ok":
            self._outcome.hear(ending)
            with suppress(OSError):  # the summary names a full disk
                entry = history.entry(self._number, self._header, self._outcome, self._seconds())
                history.append(self._summary_path.parent, entry)
        more = {"rebooting": True} if self.rebooting and not ending.error else {}
        # The lines after the first are a command's output, which only root may read.
        self._summarise(ending.status, ending.error and headline(ending.error), **more)

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def _write(self, *entries: dict[str, Any]) -> None:
        at = self._seconds()
        try:
            data = "".join(f"{json.dumps({**entry, 'at': at})}\n" for entry in entries).encode()
            while data:  # a disk that fills takes a part first
                written = self._file.write(data)
                data = data[written:]
        except OSError as error:  # raising here would stop a command half-way
            error.filename = self._file.name
            self.error = explain(error)

    def _summarise(self, status: str, error: str | None, **more: Any) -> None:
        counts = Counter(step.status for step in self._outcome.steps.values())
        summary = self._header | {"status": status, "seconds": self._seconds(), "error": error, "counts": counts} | more
        try:
            stored.save(self._summary_path, summary, 0o644)
        except OSError as write_error:
            if status == "running":
                raise
            # Or the run would look killed. The block that the file already has needs no new room.
            summary.update(status="failed", error=(error or explain(write_error))[:_LONGEST_ERROR_IN_PLACE])
            with self._summary_path.open("r+") as file:
                json.dump(summary, file)
                file.truncate()
            raise


def with_output(summary: dict[str, Any] | None) -> dict[str, Any] | None:
    """For root, the whole error, which only the journal has."""
    if summary and summary.get("error"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            ending = json.loads(Path(summary["journal"]).read_bytes().splitlines()[-1])
            if ending["event"] == "run-ended" and ending["error"]:
                return summary | {"error": ending["error"]}
    return summary


def last_run(folder: Path) -> dict[str, Any] | None:
    summary = stored.load(folder / "last-run.json", SCHEMA)
    if not summary:
        return summary
    process = summary.pop("process", None)
    if process and process_identity(process[0]) != process:
        summary.update(status="failed", error=f"{KILLED} Run `provision` again.")
    return history.with_revision(summary) if "revision" in summary else summary
