"""The filters and tests that Ansible's users know, with the same arguments."""

import base64
import json
import operator as operators
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2

from hostagent.base.values import convert

# Jinja reads '\1' and '\b' as control characters, where Ansible's playbooks keep the backslash.
_EATEN_ESCAPES = {number: f"\\{number}" for number in range(1, 8)} | {8: "\\b"}
_OPERATORS = {"==": "eq", "=": "eq", "!=": "ne", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_LIST_MERGES: dict[str, Callable[[list[Any], list[Any]], list[Any]]] = {
    "replace": lambda old, new: new,
    "keep": lambda old, new: old,
    "append": lambda old, new: old + new,
    "prepend": lambda old, new: new + old,
    "append_rp": lambda old, new: [item for item in old if item not in new] + new,
    "prepend_rp": lambda old, new: new + [item for item in old if item not in new],
}


def plain(value: Any) -> Any:
    """The value in TOML's own types, with no undefined name hiding in it."""
    if isinstance(value, jinja2.Undefined):
        return str(value)
    if isinstance(value, Mapping):
        return {key: plain(value[key]) for key in value}
    if isinstance(value, list | tuple | range | Iterator) or type(value).__name__.startswith("dict_"):
        return [plain(item) for item in value]
    return value


def _pattern(text: str, ignorecase: bool, multiline: bool) -> re.Pattern[str]:
    return re.compile(str(text).translate(_EATEN_ESCAPES), re.IGNORECASE * ignorecase | re.MULTILINE * multiline)


def _regex_replace(
    value: object,
    pattern: str,
    replacement: str = "",
    ignorecase: bool = False,
    multiline: bool = False,
    count: int = 0,
) -> str:
    return _pattern(pattern, ignorecase, multiline).sub(str(replacement).translate(_EATEN_ESCAPES), str(value), count)


def _regex_search(value: object, regex: str, *groups: str, ignorecase: bool = False, multiline: bool = False) -> Any:
    match = _pattern(regex, ignorecase, multiline).search(str(value))
    return match and ([match.expand(group.translate(_EATEN_ESCAPES)) for group in groups] or match[0])


def _regex_findall(value: object, regex: str, multiline: bool = False, ignorecase: bool = False) -> list[Any]:
    return _pattern(regex, ignorecase, multiline).findall(str(value))


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(plain(value), **{"default": vars, **options})


def _bool(value: object) -> bool:
    """Ansible takes a misspelt `ture` for false."""
    return bool(value not in (None, "") and convert(str(value), bool, loose=True))


def _combine(*terms: Any, recursive: bool = False, list_merge: str = "replace") -> dict[str, Any]:
    if list_merge not in _LIST_MERGES:
        raise ValueError(f"`list_merge` must be one of {', '.join(_LIST_MERGES)}")
    whole: dict[str, Any] = {}
    for table in (each for term in plain(terms) for each in (term if isinstance(term, list) else [term])):
        if not isinstance(table, dict):
            raise TypeError(f"`combine` takes tables, not a {type(table).__name__}")
        for key, new in table.items():
            old = whole.get(key)
            if recursive and isinstance(old, dict) and isinstance(new, dict):
                new = _combine(old, new, recursive=True, list_merge=list_merge)
            elif isinstance(old, list) and isinstance(new, list):
                new = _LIST_MERGES[list_merge](old, new)
            whole[key] = new
    return whole


def _mandatory(value: object, msg: str | None = None) -> object:
    if msg and isinstance(value, jinja2.Undefined):
        raise ValueError(msg)
    return plain(value)


def _ternary(value: object, true_val: object, false_val: object, none_val: object = None) -> object:
    if value is None and none_val is not None:
        return none_val
    return true_val if value else false_val


def _version(value: object, version: object, operator: str = "eq") -> bool:
    """Numbers count as numbers. One also sorts after a word, where Ansible gives an error."""

    def parts(written: object) -> list[tuple[bool, int | str]]:
        if not (found := re.findall(r"[0-9]+|[a-z]+|[^0-9a-z.]+", "" if written is None else str(written))):
            raise ValueError("a version is empty")
        return [(True, int(part)) if part.isdecimal() else (False, part) for part in found]

    if (name := _OPERATORS.get(operator, operator)) not in _OPERATORS.values():
        raise ValueError(f"`version` has no operator `{operator}`: use one of {' '.join(_OPERATORS)}")
    return bool(getattr(operators, name)(parts(value), parts(version)))


FILTERS: dict[str, Callable[..., Any]] = {
    "regex_replace": _regex_replace,
    "regex_search": _regex_search,
    "regex_findall": _regex_findall,
    "from_json": lambda text: json.loads(str(text)),
    "to_json": _to_json,
    "to_nice_json": lambda value, **options: _to_json(value, **{"indent": 4, "sort_keys": True, **options}),
    "basename": lambda path: posixpath.basename(str(path)),
    "dirname": lambda path: posixpath.dirname(str(path)),
    "bool": _bool,
    "b64encode": lambda text, encoding="utf-8": base64.b64encode(str(text).encode(encoding)).decode(),
    "b64decode": lambda text, encoding="utf-8": base64.b64decode("".join(str(text).split()), validate=True).decode(
        encoding
    ),
    "combine": _combine,
    "mandatory": _mandatory,
    "split": lambda text, *how: str(text).split(*how),
    "ternary": _ternary,
    "dict2items": lambda table: [{"key": key, "value": table[key]} for key in table],
    "comment": lambda text: "\n".join(f"# {line}".rstrip() for line in ["", *str(text).split("\n"), ""]),
}
# These take a part out of a text, or decode it.
EXTRACTING = "from_json", "b64decode", "regex_replace", "regex_search", "regex_findall", "split"
TESTS: dict[str, Callable[..., bool]] = {
    "version": _version,
    "match": lambda value, regex, ignorecase=False: bool(_pattern(regex, ignorecase, False).match(str(value))),
    "search": lambda value, regex, ignorecase=False: bool(_pattern(regex, ignorecase, False).search(str(value))),
}
