"""One self-contained HTML page of tables. Whatever is not `Markup` stays text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from hostagent.base.terminal import plain

# A longer table gets a filter box, and shows this many rows until it is asked for all.
_FIRST_ROWS = 50


@dataclass(frozen=True)
class Cell:
    """A cell with more than its text. `tone` is "good", "bad", "warn" or "dim"; `value` is what it sorts by."""

    content: object
    value: float | None = None
    tone: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Section:
    """A heading, and under it `table`s, other Markup, and strings, which become paragraphs."""

    title: str
    blocks: Sequence[str]


def text(content: object) -> Markup:
    return content if isinstance(content, Markup) else escape("" if content is None else plain(content))


def joined(pieces: Iterable[str]) -> Markup:
    return Markup().join(pieces)


def folded(title: str, content: Iterable[str], opened: bool = False) -> Markup:
    form = Markup("<details{}><summary>{}</summary>{}</details>")
    return form.format(" open" if opened else "", text(title), joined(content))


def _cell(cell: object) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        cell = Cell(f"{cell:,}" if isinstance(cell, int) else f"{cell:,.6g}" if cell < 1e5 else f"{cell:,.0f}", cell)
    if not isinstance(cell, Cell):
        return f"<td>{text(cell)}"
    attributes = {"data-value": cell.value, "class": cell.tone or None, "title": cell.hint or None}
    written = "".join(f' {name}="{text(value)}"' for name, value in attributes.items() if value is not None)
    return f"<td{written}>{text(cell.content)}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Sorted by a click on a heading. A cell is text, a number, None, Markup or a `Cell`."""
    lines = [
        f"<tr{' hidden' if number >= _FIRST_ROWS else ''}>{''.join(map(_cell, row))}" for number, row in enumerate(rows)
    ]
    head = "".join(f'<th scope="col"><button>{text(heading)}</button>' for heading in headings)
    long = len(lines) > _FIRST_ROWS
    search = '<input type="search" placeholder="Filter" aria-label="Filter the rows">' if long else ""
    more = f'<button class="more">Show all {len(lines):,} rows</button>' if long else ""
    body = "\n".join(lines)
    return Markup(
        f'<div class="table" data-rows="{_FIRST_ROWS}">{search}<div class="scroll">'
        f"<table><thead><tr>{head}<tbody>{body}</table></div>{more}</div>"
    )


def page(title: str, summary: str, sections: Sequence[Section], lead: str = "") -> str:
    """It loads nothing from anywhere, so it can be mailed or kept as a build's artefact."""
    source = Path(__file__).with_name("page.html.j2").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, finalize=text).from_string(source)
    return template.render(title=title, summary=summary, sections=sections, lead=lead)
