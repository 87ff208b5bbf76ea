"""What a benchmark is doing now: a spinner or a progress bar on a terminal, a line for each case in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hostagent.base.terminal import Terminal, plain


@dataclass
class Activity:
    total: int
    show: Callable[["Activity", bool], None]
    doing: str = "preparing"
    done: int = 0
    _began: float = field(default_factory=time.monotonic)

    def tell(self, doing: str) -> None:
        self.doing = plain(doing)
        self.show(self, False)

    def advance(self) -> None:
        self.done += 1
        self.show(self, True)

    def summary(self) -> str:
        if not self.total:
            return ""
        left = round((time.monotonic() - self._began) / max(self.done, 1) * (self.total - self.done))
        estimate = f", about {left // 60}:{left % 60:02} left" if 0 < self.done < self.total else ""
        return f"{self.done} of {self.total} cases{estimate}"


@contextmanager
def activity(terminal: Terminal, total: int) -> Iterator[Activity]:
    if not terminal.interactive:
        yield Activity(total, lambda now, advanced: terminal.say(now.summary()) if advanced and total else None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = [BarColumn() if total else SpinnerColumn(), TextColumn("{task.description}", markup=False)]
    # Seldom, because drawing takes CPU time from the measurement.
    with Progress(*columns, console=Console(file=terminal.stream), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("preparing", total=total or None)
        yield Activity(
            total, lambda now, _: bar.update(task, completed=now.done, description=f"{now.summary()}  {now.doing}")
        )
