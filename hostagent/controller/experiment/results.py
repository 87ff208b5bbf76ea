"""What a job wrote, JSON or CSV, as rows."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.values import readable_bytes

from .backend import LARGEST_RESULT

Row = dict[str, Any]
# 007 and 1_000 stay text. bc writes 0.5 as .5, and NumPy 12.0 as 12.
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17}|(?=\.[0-9]))(?P<fraction>(\.[0-9]*)?([eE][-+]?[0-9]+)?)")
_WITHIN_A_HEADING = re.compile(r'"[^"]*"|\([^()]*\)|\[[^][]*\]|, ')
_OF_A_BENCHMARK = ("case", "engine", "status", "mib_per_s", "iops", "latency_us", "source", "data_path", "verified")


def parse_result(data: bytes) -> list[Row]:
    if len(data) > LARGEST_RESULT:
        raise Failure(f"its result is larger than {readable_bytes(LARGEST_RESULT)}.", "Write a summary.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Failure("its result is not UTF-8 text.", "Write JSON or CSV, as UTF-8.") from None
    if not text.strip():
        raise Failure("its result is empty.", "Write JSON or CSV.")
    try:
        return _from_json(text) if text.lstrip()[0] in "{[" else _from_csv(text)
    except (ValueError, RecursionError, csv.Error) as error:
        raise Failure(f"its result cannot be read: {error}.", "Write JSON or CSV.") from None


def _documents(text: str) -> Iterator[Any]:
    """One, or one after another as in JSON Lines."""
    decoder, position, gap = json.JSONDecoder(), 0, re.compile(r"\S")
    while start := gap.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


def _from_json(text: str) -> list[Row]:
    rows = [row for it in _documents(text) for row in (it if isinstance(it, list) else [it])]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("it is not an object or a list of objects")
    return [dict(_flat(row)) for document in rows for row in _benchmark_rows(document) or [document]]


def _benchmark_rows(document: Row) -> list[Row]:
    """hostagent's own result format gives a row for each case."""
    host, results = document.get("host"), document.get("results")
    if "schema" not in document or not isinstance(host, dict) or not isinstance(results, list):
        return []
    gpus = ", ".join(str(gpu.get("name")) for gpu in host.get("gpus") or () if isinstance(gpu, dict))
    about = {"hostname": host.get("hostname"), "cpu_model": host.get("cpu_model"), "gpus": gpus or None}
    return [{key: it.get(key) for key in _OF_A_BENCHMARK} | about for it in results if isinstance(it, dict)]


def _flat(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list) or (isinstance(value, float) and not math.isfinite(value)):
            yield prefix + key, json.dumps(value, ensure_ascii=False)
        else:
            yield prefix + key, value


def typed(cell: str) -> Any:
    if match := _NUMBER.fullmatch(cell.strip()):
        number = float(cell) if match["fraction"] else int(cell)
        return number if math.isfinite(number) else cell
    return cell.strip() or None


def _from_csv(text: str) -> list[Row]:
    delimiter = max(",;\t", key=_WITHIN_A_HEADING.sub("", text.lstrip().partition("\n")[0]).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = [(reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells)]
    if len(lines) < 2:
        raise ValueError("as CSV it needs a line of headings, and a row")
    headings = [cell.strip() for cell in lines[0][1]]
    # pandas leaves the first column without a heading. Any other gap means a title above the real headings.
    if any(
        not name and cell.strip() for _, cells in lines[1:] for name, cell in zip(headings[1:], cells[1:], strict=False)
    ):
        raise ValueError("its first line does not name every column")
    if any(_NUMBER.fullmatch(heading) for heading in headings):
        raise ValueError("its first line holds a number, so it is not a line of headings")
    if twice := next((heading for heading, count in Counter(headings).items() if heading and count > 1), None):
        raise ValueError(f"it has two columns named `{twice}`")
    rows = []
    for number, cells in lines[1:]:
        if len(cells) < len(headings) or any(cell.strip() for cell in cells[len(headings) :]):
            raise ValueError(f"line {number} has {len(cells)} cells under {len(headings)} headings")
        if [cell.strip() for cell in cells] != headings:  # each run of a script that appends writes them again
            named = enumerate(zip(headings, cells, strict=False), 1)
            rows.append({name or f"column_{n}": typed(cell) for n, (name, cell) in named if name or cell.strip()})
    return rows
