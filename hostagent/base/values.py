"""Turn TOML values into the types that roles declare. The controller and the host share this."""

import dataclasses
import json
import math
import posixpath
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Annotated, Any, Literal, Union, get_args, get_origin

from .errors import Failure, nearest

# Of `each`, and of a range in a template.
MOST_ITEMS = 20_000
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)\s*(?:(%)|([kmgtp])(?:i?b|i)?|b)?", re.IGNORECASE)
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Size:
    """An amount of memory: a number of bytes, or a percentage."""

    amount: int
    percent: bool = False

    @classmethod
    def parse(cls, value: object) -> "Size":
        match = _SIZE.fullmatch(str(value).strip())
        if match and not ("." in match[1] and not match[3]):
            unit = 1024 ** ("kmgtp".index(match[3].lower()) + 1) if match[3] else 1
            if amount := int(float(match[1]) * unit):
                return cls(amount, bool(match[2]))
        raise Failure(f"{show(value)} is not a size.", 'Write one above zero, such as "4G", "4096m" or "80%".')

    def of(self, whole: int) -> int:
        """The size in bytes, where 100% is `whole`."""
        return whole * self.amount // 100 if self.percent else self.amount

    def __str__(self) -> str:
        if self.percent:
            return f"{self.amount}%"
        for power, letter in (4, "T"), (3, "G"), (2, "M"), (1, "K"):
            if self.amount % 1024**power == 0:
                return f"{self.amount // 1024**power}{letter}"
        return str(self.amount)


def parse_bytes(value: object) -> int:
    size = Size.parse(value)
    if size.percent:
        raise Failure(f"{show(value)} is a percentage, which has no meaning here.", 'Write a size such as "4G".')
    return size.amount


def readable_bytes(count: float) -> str:
    for unit in "bytes", "KiB", "MiB", "GiB":
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


class Number(float):
    """A number with a fraction that prints as it was typed: 3.10, and not 3.1."""

    text: str

    def __new__(cls, text: str) -> "Number":
        number = super().__new__(cls, text)
        number.text = text.strip().removeprefix("+").replace("_", "")
        return number

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)

    def __repr__(self) -> str:
        return self.text


def as_typed(text: str) -> float:
    """A plain float wherever that prints the same."""
    return number if (number := Number(text)).text != repr(float(text)) and math.isfinite(number) else float(text)


def says_no(value: object) -> bool:
    """Text from a flag or a command says "no" or "0" and means it."""
    return not _TRUTH.get(value.strip().lower(), bool(value)) if isinstance(value, str) else not value


def _parse_mode(value: object) -> int:
    # TOML's 644 and 0o644 both arrive as plain numbers, so a number cannot be read safely.
    if not isinstance(value, str) or not re.fullmatch(r"(0o?)?[0-7]{3,4}", value):
        raise Failure(f"{show(value)} is not a mode.", 'Write octal digits in quotes, such as "0644".')
    return int(value, 8)


def _parse_path(value: object) -> str:
    if not isinstance(value, str) or not value.startswith("/") or "\0" in value:
        raise Failure(f"{show(value)} is not an absolute path.", "Write a path that starts with /.")
    if ".." in value.split("/"):
        raise Failure(f"{show(value)} holds `..`, whose meaning depends on links.", "Write the path without it.")
    return posixpath.normpath("/" + value.lstrip("/"))


@dataclass(frozen=True)
class Parsed:
    """Marks a parameter that has its own syntax."""

    name: str
    parse: Callable[[object], object]


@dataclass(frozen=True)
class Bundled:
    """Marks a parameter that names a file of the user's, which travels to the host. The role gets its path there."""

    template: bool = False
    # True for values that already mean something on the host, such as URLs.
    unless: Callable[[str], bool] | None = None
    # From the file's text, the other files that it needs, relative to it.
    companions: Callable[[str], Iterable[str]] | None = None
    # For a parameter that names a folder: writes the one file that travels in its place.
    pack: Callable[[Path, IO[bytes]], None] | None = None


AbsolutePath = Annotated[str, Parsed("path", _parse_path)]
Mode = Annotated[int, Parsed("mode", _parse_mode)]
ByteCount = Annotated[int, Parsed("size", parse_bytes)]
SourceFile = Annotated[str, Bundled()]
TemplateFile = Annotated[str, Bundled(template=True)]

Locate = Callable[[str, Bundled], str]


def unlocated(path: str, _: Bundled) -> str:
    return path


def show(value: object) -> str:
    """A value as the user would have typed it, cut short."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


def _parameters(role: type) -> dict[str, Any]:
    hints = typing.get_type_hints(role, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(role) if field.init}


# A role's parameter names and their types.
parameters: Callable[[type], dict[str, Any]] = cache(_parameters)


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.init and field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def alternatives(hint: Any) -> list[Any]:
    """The members of a union, less None; or the type itself."""
    members = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    return [member for member in members if member is not type(None)]


def is_list(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (list, tuple, Sequence)


def is_table(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (dict, Mapping)


def item_type(hint: Any) -> Any:
    arguments = get_args(hint)
    return arguments[1 if is_table(hint) else 0] if arguments else Any


def convert(value: Any, hint: Any, locate: Locate = unlocated, *, loose: bool = False) -> Any:
    """Check `value` against `hint`. Templates and flags give text, so with `loose` 4 and "4" stand for each other."""
    options = alternatives(hint)
    if value is None and type(None) in get_args(hint):
        return None
    if len(options) > 1:
        return _convert_union(value, options, locate, loose)
    hint = options[0]
    if hint is Any:
        return value
    if hint is Size:
        return Size.parse(value)
    if get_origin(hint) is Annotated:
        for marker in hint.__metadata__:
            if isinstance(marker, Parsed):
                return marker.parse(value)
            if isinstance(marker, Bundled):
                path = _convert_scalar(value, str, loose)
                return path if marker.unless and marker.unless(path) else locate(path, marker)
        return convert(value, get_args(hint)[0], locate, loose=loose)
    if get_origin(hint) is Literal:
        if value not in get_args(hint):
            raise Failure(f"{show(value)} is not a choice.", nearest(str(value), map(str, get_args(hint))))
        return value
    if is_list(hint):
        if not isinstance(value, list) and not (loose and isinstance(value, str)):
            meant = value.split(", ") if isinstance(value, str) else [value]
            raise Failure(f"{show(value)} is not a list.", f"Write it in brackets: [{', '.join(map(show, meant))}].")
        flat = value if is_list(item_type(hint)) else _flatten(value)
        items = [convert(item, item_type(hint), locate, loose=loose) for item in flat]
        return items if (get_origin(hint) or hint) is list else tuple(items)
    if is_table(hint):
        if not isinstance(value, dict):
            raise Failure(f"{show(value)} is not a table.", 'Write it as { name = "value" }.')
        return {key: convert(item, item_type(hint), locate, loose=True) for key, item in value.items()}
    return _convert_scalar(value, hint, loose)


def _convert_union(value: Any, options: list[Any], locate: Locate, loose: bool) -> Any:
    same_shape = [
        option
        for option in options
        if is_list(option) == isinstance(value, list) and is_table(option) == isinstance(value, dict)
    ]
    failures = []
    for lenient in sorted({False, loose}):
        for option in same_shape or options:
            try:
                return convert(value, option, locate, loose=lenient)
            except Failure as failure:
                failures.append(failure)
    raise failures[0]


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flatten(item)
    else:
        yield value


def _convert_scalar(value: Any, hint: Any, loose: bool) -> Any:
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}.get(hint)
    if wanted is None:
        raise Failure(f"the role declares the type {hint}, which TOML cannot give.", "Declare str, int, or a list.")
    if isinstance(value, str) and "\0" in value and hint is str:
        raise Failure(f"{show(value)} holds a NUL character.", "Remove it. Binary content belongs in a `source` file.")
    if type(value) is hint or (hint is float and type(value) in (int, Number)):
        return hint(value)
    if loose and isinstance(value, str | int | float):
        text = str(value).lower() if isinstance(value, bool) else str(value)
        try:
            return _TRUTH[text.strip().lower()] if hint is bool else hint(text)
        except (KeyError, ValueError):
            pass
    fix = "Write one value in quotes." if hint is str else f"Write {wanted}{'' if loose else ', without quotes'}."
    raise Failure(f"{show(value)} is not {wanted}.", fix)


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
