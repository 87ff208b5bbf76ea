"""An experiment's folder: what was asked for, a journal of its jobs, and their results."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.system import stored

from .backend import Attempt, Hopeless

SCHEMA = 1


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Each job's latest attempt, also for jobs that the matrix no longer has.
        self.attempts: dict[str, Attempt] = {}
        # Every attempt that a back end was given, by its id.
        self.sent: dict[str, Attempt] = {}
        self._journal = folder / "jobs.jsonl"
        self._read_up_to = self._lines = 0

    def load(self) -> dict[str, Any] | None:
        saved = stored.load(path := self.folder / "experiment.json", SCHEMA)
        for key, kind in ("experiment", dict), ("token", str), ("memory", dict):
            if saved and not isinstance(saved.get(key), kind):
                fix = "Restore it, or give the experiment another `name`. Its results are still in that folder."
                raise stored.Damaged(f"{path} is damaged: it lacks `{key}`.", fix)
        return saved

    def make(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / ".gitignore").write_text("*\n")

    def save(self, document: dict[str, Any]) -> None:
        stored.save(self.folder / "experiment.json", {**document, "schema": SCHEMA}, 0o600)

    def refresh(self) -> None:
        """Take in what another command has added. A line that a crash cut short was never acted on."""
        if self._read_up_to and not self._journal.exists():
            raise Hopeless(f"{self._journal} was removed meanwhile.", "Jobs that were sent elsewhere may be going on.")
        with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as journal:
            journal.seek(self._read_up_to)
            for line in journal:
                if not line.endswith(b"\n"):
                    break
                if line.strip():
                    self._take_in(line)
                self._read_up_to += len(line)
                self._lines += 1

    def _take_in(self, line: bytes) -> None:
        try:
            attempt = Attempt(**json.loads(line))
        except (ValueError, TypeError):
            cause = f"{self._journal} is damaged at line {self._lines + 1}."
            raise stored.Damaged(cause, "Remove that line; its job may then run again.") from None
        self.attempts[attempt.job] = attempt
        if attempt.handle:
            self.sent[attempt.id] = attempt

    def of(self, job: str) -> Attempt:
        return self.attempts.get(job) or Attempt(job)

    def record(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        """Those that changed, which are on the disk when this returns. Call it during a `turn`."""
        changed = [attempt for attempt in attempts if attempt != self.attempts.get(attempt.job)]
        if changed:
            with self._journal.open("ab") as journal:
                journal.truncate(self._read_up_to)
                journal.writelines(json.dumps(vars(attempt)).encode() + b"\n" for attempt in changed)
                journal.flush()
                os.fsync(journal.fileno())
            self.refresh()
        return changed

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """`stop` and `status` may run beside `run`, so each step of any of them has the journal to itself."""
        try:
            with (self.folder / "turn.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.refresh()
                yield
        except FileNotFoundError:
            self.refresh()  # which names the cause, if the folder was removed
            raise

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with (self.folder / "run.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                fix = "Wait for it, watch it with experiment.status, or end its jobs with experiment.stop."
                raise Failure("another command is running this experiment.", fix) from None
            yield

    def result(self, attempt: Attempt) -> Path:
        return self.folder / "results" / attempt.id

    def log(self, attempt: Attempt) -> Path:
        return self.folder / "logs" / f"{attempt.id}.log"
