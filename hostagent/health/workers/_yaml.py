"""As much YAML as kubeconfigs are written in. A host has no YAML library.

Numbers stay text, and the line breaks inside a value are not kept exactly.
"""

import json
import re
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

_QUOTED = r""" "(?:[^"\\]|\\.)*" | '(?:[^']|'')*' """
_ENTRY = re.compile(rf"""({_QUOTED} | [^\s"'\[{{].*?) \s* : (?: \s+ (.*) )?""", re.VERBOSE)
_QUOTED_VALUE = re.compile(rf"({_QUOTED}) (?: \s+ \#.* )?", re.VERBOSE)
_FLOW_TOKEN = re.compile(
    rf"""{_QUOTED} | \#.* | [\[\]{{}},:] | \S (?: [^\[\]{{}},:\n] | :(?=\S) )*""",
    re.VERBOSE,
)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class NotUnderstood(ValueError):
    """It names the line and never quotes it, since that may hold a key."""

    def __init__(self, number: int) -> None:
        super().__init__(f"line {number} is not plain YAML")


@dataclass(frozen=True)
class _Line:
    number: int
    indent: int
    text: str

    @property
    def is_item(self) -> bool:
        return self.text.split()[0] == "-"


def parse(text: str) -> Any:
    """JSON is YAML too."""
    lines: deque[_Line] = deque()
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() not in ("", "---", "...") and not line.lstrip().startswith("#"):
            lines.append(_Line(number, len(line) - len(line.lstrip()), line.strip()))
    document = _value(lines, -1)
    if lines:
        raise NotUnderstood(lines[0].number)
    return document


def _value(lines: deque[_Line], parent: int) -> Any:
    """Takes the lines that are indented further than `parent`."""
    if not lines or lines[0].indent <= parent:
        return None
    if lines[0].is_item:
        return _sequence(lines)
    if _ENTRY.fullmatch(lines[0].text):
        return _mapping(lines)
    return _inline(lines.popleft(), lines, parent)


def _sequence(lines: deque[_Line]) -> list[Any]:
    items, indent = [], lines[0].indent
    while lines and lines[0].indent == indent and lines[0].is_item:
        line = lines.popleft()
        rest = line.text[1:].lstrip()
        if _without_comment(rest):
            lines.appendleft(_Line(line.number, indent + len(line.text) - len(rest), rest))
        items.append(_value(lines, indent))
    return items


def _mapping(lines: deque[_Line]) -> dict[str, Any]:
    entries, indent = {}, lines[0].indent
    while lines and lines[0].indent == indent:
        line = lines.popleft()
        entry = _ENTRY.fullmatch(line.text)
        if not entry:
            raise NotUnderstood(line.number)
        key, rest = entry[1].strip("\"'"), entry[2] or ""
        if _without_comment(rest):
            entries[key] = _inline(replace(line, text=rest), lines, indent)
        elif lines and lines[0].indent == indent and lines[0].is_item:  # a list need not be indented
            entries[key] = _sequence(lines)
        else:
            entries[key] = _value(lines, indent)
    return entries


def _inline(first: _Line, lines: deque[_Line], parent: int) -> Any:
    """A scalar, or a collection in brackets. It goes on over the lines that are indented further than `parent`."""
    texts = [first.text]
    while lines and lines[0].indent > parent:
        texts.append(lines.popleft().text)
    if first.text[0] in "|>":
        return ("\n" if first.text[0] == "|" else " ").join(texts[1:])
    try:
        if first.text[0] in "[{":
            tokens = _FLOW_TOKEN.findall("\n".join(texts))
            return _flow(deque(token for token in tokens if not token.startswith("#")))
        return _scalar(" ".join(texts))
    except (ValueError, IndexError, TypeError):
        raise NotUnderstood(first.number) from None


def _flow(tokens: deque[str]) -> Any:
    opening = tokens.popleft()
    if opening not in ("[", "{"):
        return _scalar(opening.strip().replace("\n", " "))
    items = []
    while tokens[0] not in ("]", "}"):
        item = _flow(tokens)
        if tokens[0] == ":":
            tokens.popleft()
            item = item, _flow(tokens)
        items.append(item)
        if tokens[0] == ",":
            tokens.popleft()
    tokens.popleft()
    return items if opening == "[" else dict(items)


def _scalar(text: str) -> Any:
    if quoted := _QUOTED_VALUE.fullmatch(text):
        return json.loads(quoted[1]) if text[0] == '"' else quoted[1][1:-1].replace("''", "'")
    if text[0] in "\"'&*!":  # an open quote, an anchor, an alias or a tag
        raise ValueError
    text = _without_comment(text)
    return _WORDS.get(text.lower(), text)


def _without_comment(text: str) -> str:
    return re.sub(r"(^|\s+)#.*", "", text)
