"""Read a TOML file, and check the shape of its tables."""

import datetime
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .errors import Failure, nearest
from .values import as_typed, readable_bytes, show

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LARGEST = 8 << 20
_DEEPEST = 50


def read_text(path: Path) -> str:
    """A text file that a user wrote."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise Failure(
                f"{path} is larger than {readable_bytes(_LARGEST)}.", "Move long content into `source` files."
            )
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path} is not UTF-8 text (line {line}).", "Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return parse_toml(text)
    except RecursionError:
        raise Failure(f"{path} has brackets or tables nested more than {_DEEPEST} deep.", "Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path} is not valid TOML: {error}.", _hint(text, str(error))) from None


def parse_toml(text: str) -> dict[str, Any]:
    document: dict[str, Any] = _without_dates(tomllib.loads(text, parse_float=as_typed))
    return document


def _hint(text: str, error: str) -> str:
    number = error.partition("at line ")[2].partition(",")[0]
    line = text.split("\n")[int(number) - 1].strip() if number.isdecimal() else ""
    if "\r" in line:
        return "Its lines end in a carriage return alone: save it with Unix or Windows line ends."
    if odd := next((character for character in line if character in "\u201c\u201d\u2018\u2019\u00a0\0"), None):
        return f"That line holds U+{ord(odd):04X}: type plain quotes and spaces, and save the file as UTF-8."
    if "\\" in line:
        return "Inside double quotes a backslash starts an escape: use 'single quotes' to keep it."
    if line.replace(" ", "") == "[step]":
        return "Start each step with [[step]], in double brackets."
    # The value may be a password.
    return f"Mend the line that starts `{line.partition('=')[0].strip()[:40]}`." if line else "Close what is left open."


def _without_dates(value: Any, depth: int = 0) -> Any:
    """A job is JSON, which has no dates."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return {key: _without_dates(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dates(item, depth + 1) for item in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def table(value: Any, name: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    """`value`, which must be a table and, if `keys` are given, have no others."""
    if not isinstance(value, dict):
        raise Failure(f"{name} is {show(value)}, not a table.", 'Write it as { name = "value" }.')
    for key in value:
        if keys is not None and key not in keys:
            raise Failure(f"{name} has no key `{key}`.", nearest(key, keys))
    return value


def names(value: Any, name: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise Failure(f"{name} is {show(value)}, not a list of names.", 'Write it as ["name"].')
    return value
