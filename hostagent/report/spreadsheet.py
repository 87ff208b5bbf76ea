"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache

from .terminal import plain

_FORMULA_STARTS = ("=", "+", "-", "@")


@lru_cache(maxsize=4096)  # most cells repeat those of the rows above
def _text(value: str) -> str:
    written = plain(value)
    return f"'{written}" if written.lstrip().startswith(_FORMULA_STARTS) else written


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    return str(value).lower() if isinstance(value, bool) else _text(str(value))


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Pass numbers as numbers: text that could be a formula, such as "-1", gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_cell, headings))
    writer.writerows(map(_cell, row) for row in rows)
    return output.getvalue()
