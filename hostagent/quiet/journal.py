"""What `quiet` has changed, written down before each change. So it can be put back, even after a kill -9."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from hostagent.base.errors import Failure, explain
from hostagent.base.paths import PACKAGE, RUN
from hostagent.system import commands, stored, units
from hostagent.system.lock import lock_file, wait_for_lock

from .undoing import Action, Step

SCHEMA = 1


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.steps = [
            Step(Action(each["action"]), each["subject"], each["value"])
            for each in (stored.load(path, SCHEMA) or {"steps": []})["steps"]
        ]

    def note(self, *steps: Step) -> None:
        self.steps += steps
        stored.save(self._path, {"schema": SCHEMA, "steps": list(map(asdict, self.steps))}, 0o600)

    @contextmanager
    def unless_it_ends_well(self, step: Step) -> Iterator[None]:
        self.note(step)
        yield
        self.steps.remove(step)
        self.note()

    def undo(self) -> None:
        """The last change first. One that cannot be undone holds up no other."""
        errors = []
        while self.steps:
            try:
                self.steps.pop().take()
            except (Failure, OSError) as error:
                errors.append(explain(error))
        self._path.unlink(missing_ok=True)
        if errors:
            raise Failure(f"not everything could be put back: {' '.join(errors)}")


def lock_of(name: str) -> Path:
    return RUN / f"quiet-{name}.lock"


@contextmanager
def journal_of(name: str, tell: Callable[[str], None]) -> Iterator[Journal]:
    """One run at a time has it. All that it notes is undone at the end."""
    path = RUN / f"quiet-{name}.json"
    with lock_file(lock_of(name)) as lock:
        wait_for_lock(lock.fileno(), lambda: tell("Waiting for another `quiet` on this host to end."))
        journal = Journal(path)
        journal.undo()  # that of a run which was killed just now
        _start_undoer(lock_of(name), path)
        try:
            yield journal
        finally:
            journal.undo()


def _start_undoer(lock: Path, path: Path) -> None:
    """It gets the lock when this process ends, however it ends. As a unit it outlives a job that is cancelled."""
    undo = shlex.join([sys.executable, "-Es", "-m", __name__, str(path)])
    undoer = ["flock", str(lock), "sh", "-c", f"test ! -e {path} || exec {undo}"]
    if units.systemd_is_running():
        options = ["--quiet", "--collect", "--property=Restart=on-failure", f"--working-directory={PACKAGE.parent}"]
        commands.run(["systemd-run", *options, "--description=Put back what `hostagent quiet` changes", *undoer])
    else:
        commands.run(["setsid", "--fork", *undoer], cwd=str(PACKAGE.parent))


if __name__ == "__main__":
    Journal(Path(sys.argv[1])).undo()
