"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Sequence

from .terminal import plain

_FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return str(value).lower() if isinstance(value, bool) else value
    written = plain(value)
    return f"'{written}" if written.lstrip().startswith(_FORMULA_STARTS) else written


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Pass numbers as numbers: text that could be a formula, such as "-1", gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_cell, headings))
    writer.writerows(map(_cell, row) for row in rows)
    return output.getvalue()
