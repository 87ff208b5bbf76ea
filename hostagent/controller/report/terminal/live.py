"""On a terminal, what each host is doing now, kept below the lines that scroll."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from hostagent.agent.engine.events import Event, Note, Output, Progress, StepStarted
from hostagent.agent.engine.outcome import HostEnded
from hostagent.base.terminal import Terminal, plain

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

# A run that is over sooner does not pay for importing rich.
_DELAY_SECONDS = 0.6
_MOST_ROWS = 12
_View = TypeVar("_View", bound="LiveView")


class LiveView:
    def __init__(self, terminal: Terminal, total: int) -> None:
        self._terminal = terminal
        self._total = total
        self._ended: Counter[str] = Counter()
        # For each busy host: its step, its latest word, and when the step began.
        self._busy: dict[str, tuple[str, str, float]] = {}
        self._live: Live | None = None
        self._screen = threading.RLock()
        self._timer = threading.Timer(_DELAY_SECONDS, self._show)

    def __enter__(self: _View) -> _View:
        if self._terminal.interactive:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._screen:
            self._timer.cancel()
            self._total = 0
            if self._live:
                self._live.stop()
                self._live = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._screen:
            if self._live:
                self._live.stop()
            try:
                yield
            finally:
                if self._live:
                    self._show()

    def write(self, painted: str) -> None:
        with self._screen:
            if self._live:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(painted), soft_wrap=True)
            else:
                self._terminal.write(painted)

    def hear(self, host: str, event: Event) -> None:
        step, _, since = self._busy.get(host, ("", "", time.monotonic()))
        match event:
            case StepStarted():
                self._busy[host] = str(event.step)[:500], "", time.monotonic()
            case Progress(text) | Note(text):
                self._busy[host] = step, text[:500], since
            case Output():
                self._busy[host] = step, event.line.rpartition("\n")[2][:500], since
            case HostEnded():
                self._busy.pop(host, None)
                self._ended[event.outcome.status] += 1

    def _show(self) -> None:
        from rich.console import Console
        from rich.live import Live

        with self._screen:
            if self._total:
                console = Console(file=self._terminal.stream)
                self._live = Live(
                    console=console,
                    get_renderable=self._table,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start(refresh=True)

    def _table(self) -> "Table":
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2), expand=True)
        for ratio in None, None, 1:
            table.add_column(no_wrap=True, ratio=ratio)
        # The slowest first: those are the ones to watch.
        for host, (step, word, since) in sorted(self._busy.copy().items(), key=lambda item: item[1][2])[:_MOST_ROWS]:
            doing = Text.assemble(plain(step), " " if step else "", (" ".join(plain(word).split()), "dim"))
            table.add_row(Text(plain(host), "bold"), Text(f"{time.monotonic() - since:5.0f} s", "cyan"), doing)
        if self._total > 1:
            ended = self._ended.copy()
            counts = [f"{ended.total()} of {self._total} hosts done", f"{len(self._busy)} at work"]
            counts += [f"{count} {status}" for status, count in ended.items()]
            table.add_row("", "", Text(", ".join(counts), "dim"))
        return table
