"""Write to a terminal or a log. What a host sends is only ever text."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"green": 32, "yellow": 33, "red": 31, "cyan": 36, "dim": 2, "bold": 1}
STATUS_COLOURS = {
    **dict.fromkeys(["ok", "fit"], "green"),
    **dict.fromkeys(["changed", "differs", "warned", "warn", "unavailable", "running", "unknown"], "yellow"),
    **dict.fromkeys(["failed", "fail", "unreachable", "unfit"], "red"),
    **dict.fromkeys(["skipped", "note"], "dim"),
}


def plain(text: object) -> str:
    return _CONTROLS.sub("?", _ESCAPES.sub("", str(text)).replace("\r\n", "\n"))


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.interactive = stream.isatty() and os.environ.get("TERM") != "dumb"

    def paint(self, text: object, colour: str | None) -> str:
        coloured = colour and self.interactive and not os.environ.get("NO_COLOR")
        return f"\x1b[{_COLOURS[colour or '']}m{plain(text)}\x1b[0m" if coloured else plain(text)

    def say(self, text: object = "", colour: str | None = None) -> None:
        self.write(self.paint(text, colour))

    def write(self, painted: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        print(painted.encode(encoding, "replace").decode(encoding), file=self.stream, flush=True)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        columns = [
            Column(Text(plain(name)), justify="right" if name in right else "left", overflow="fold")
            for name in headings
        ]
        table = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
        for row in rows:
            table.add_row(*(Text(plain(cell), STATUS_COLOURS.get(str(cell), "")) for cell in row))
        console = Console(file=self.stream, width=None if self.interactive else 400)
        with console.capture() as captured:
            console.print(table)
        self.write("\n".join(line.rstrip() for line in captured.get().splitlines()))
