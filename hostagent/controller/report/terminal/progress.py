"""Turn hosts' events into lines as they come."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hostagent.agent.engine.events import Change, Event, Note, Output, StepEnded, StepStarted
from hostagent.agent.engine.outcome import HostEnded
from hostagent.base.terminal import STATUS_COLOURS, Terminal

from .live import LiveView

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class ProgressView(LiveView):
    """One host shows every step; several show only the steps that are not ok."""

    def __init__(self, terminal: Terminal, hosts: Sequence[str], *, planning: bool, verbose: bool) -> None:
        super().__init__(terminal, len(hosts))
        self._width = max(map(len, hosts))
        self._planning = planning
        self._verbose = verbose
        self._every_step = verbose or len(hosts) == 1
        self._depth: Counter[str] = Counter()

    def say(self, text: str) -> None:
        self.write(self._terminal.paint(text, "bold"))

    def __call__(self, host: str, event: Event) -> None:
        with self._screen:
            self.hear(host, event)
            if lines := list(self._lines(host, event)):
                self.write("\n".join(lines))

    def _lines(self, host: str, event: Event) -> Iterator[str]:
        about = f"{event.step}: " if event.step else ""
        match event:
            case StepStarted():
                self._depth[host] += 1
            case Change():
                yield self._line(host, "differs" if self._planning else "changed", about + event.description)
                for line in (event.diff or "").splitlines() if self._planning or self._verbose else ():
                    yield "    " + self._terminal.paint(line, _DIFF_COLOURS.get(line[:1]))
            case Note():
                yield self._line(host, "note", about + event.text)
            case Output() if self._verbose:
                yield from (self._line(host, "", line) for line in event.line.split("\n") if line)
            case StepEnded():
                self._depth[host] -= 1
                if event.status == "warned" and event.error:
                    yield self._line(host, "warned", about + event.error)
                elif event.status in ("ok", "skipped") and self._every_step and not self._depth[host]:
                    yield self._line(host, event.status, event.step or "")
            case HostEnded(outcome) if outcome.error and not outcome.answers.get("checks"):
                if self._every_step:
                    yield self._line(host, outcome.status, outcome.error)
                elif outcome.status != "skipped":  # the summary has the rest, once for all hosts that failed alike
                    yield self._line(host, outcome.status, outcome.error.partition("\n")[0])

    def _line(self, host: str, status: str, text: str) -> str:
        paint = self._terminal.paint
        indented = paint(text, None).replace("\n", "\n    ")
        name, word = paint(host.ljust(self._width), "bold"), paint(status.ljust(7), STATUS_COLOURS.get(status))
        return f"{name}  {word}  {indented}"
