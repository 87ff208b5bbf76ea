"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from hostagent.base.terminal import plain

_FORMULA_STARTS = ("=", "+", "-", "@")
_HARMLESS = re.compile(r"[\w/.][\w/.:-]*", re.ASCII)


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    written = str(value).lower() if isinstance(value, bool) else plain(value)
    return f"'{written}" if written.lstrip().startswith(_FORMULA_STARTS) else written


def csv_cells(cells: Iterable[object]) -> str:
    """Pass numbers as numbers: text that could be a formula, such as "-1", gets a leading apostrophe."""
    csv.writer(output := io.StringIO(), lineterminator="\n").writerow(map(_cell, cells))
    return output.getvalue()[:-1]


def csv_word(text: str) -> str:
    """One cell, quickly."""
    return text if _HARMLESS.fullmatch(text) else csv_cells([text])


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"{csv_cells(row)}\n" for row in (headings, *rows))
