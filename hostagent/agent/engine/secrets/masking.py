"""Take secrets out of text."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

HIDDEN = "***"
# A shorter text also occurs by chance, so it counts only as a whole word.
_DISTINCTIVE = 10
SHORTEST_PART = 4
# Messages cut long text short, and end it with dots or with the line.
_CUT = re.compile(r"\.\.\.|$", re.MULTILINE)


class Mask:
    def __init__(self) -> None:
        self._values: set[str] = set()
        self._forms: list[str] = []
        # Whether a secret has been used since the engine last cleared this.
        self.used = False

    def add(self, value: str) -> None:
        self.used = True
        if value not in self._values:
            self._values.add(value)
            self._forms = sorted({*self._forms, *_forms(value)} - {""}, key=len, reverse=True)

    def add_part(self, part: Any) -> Any:
        """Of a secret, as a filter gave it. Use what this returns in its place."""
        if isinstance(part, dict):
            (table := _Table(part)).mask = self
            return table
        if isinstance(part, list | tuple):
            return [self.add_part(each) for each in part]
        if isinstance(part, str) and len(part.strip()) >= SHORTEST_PART:
            self.add(part)
        return part

    @property
    def values(self) -> frozenset[str]:
        return frozenset(self._values)

    def knows(self, value: object) -> bool:
        return isinstance(value, str) and value in self._values

    def surely_in(self, text: str) -> bool:
        return any(form in text for form in self._forms if len(form) >= _DISTINCTIVE)

    def __call__(self, text: str) -> str:
        for form in self._forms:
            if len(form) >= _DISTINCTIVE:
                text = text.replace(form, HIDDEN)
            else:
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", HIDDEN, text)
        for form in self._forms:
            text = _without_cut_copies(text, form)
        return text

    def within(self, value: Any) -> Any:
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {key: self.within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item) for item in value]
        return self(value) if isinstance(value, str) else value


def _inside_base64(value: str) -> list[str]:
    """As part of a longer text, such as `user:password`. What comes before it shifts it by up to two bytes."""
    data, forms = value.encode(errors="replace"), []
    for shift in range(3):
        whole_groups = data[shift : len(data) - (len(data) - shift) % 3]
        forms.append(base64.b64encode(whole_groups).decode())
    return [form for form in forms if len(form) >= _DISTINCTIVE]


def _forms(value: str) -> set[str]:
    """The value as programs commonly print it. Output comes a line at a time, so its lines count too."""
    return {
        value,
        *_inside_base64(value),
        " ".join(value.split()),
        value.replace("'", "'\"'\"'"),
        repr(value)[1:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(value),
        quote(value, safe=""),
        base64.b64encode(value.encode()).decode().rstrip("="),
        *(line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_PART),
    }


def _without_cut_copies(text: str, form: str) -> str:
    start = text.find(form[:4])
    while start >= 0:
        same = 0
        while same < len(form) and text[start + same : start + same + 1] == form[same]:
            same += 1
        cut = _CUT.match(text, start + same)
        if cut and (4 if cut[0] else _DISTINCTIVE) <= same < len(form):
            text = text[:start] + HIDDEN + text[start + same :]
        start = text.find(form[:4], start + 1)
    return text


class _Table(dict[str, Any]):
    """Only the entries that are used count as secrets, or every user's or project's name in it would."""

    mask: Mask
    get, items, values = Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]

    def __getitem__(self, key: str) -> Any:
        return self.mask.add_part(super().__getitem__(key))

    def __repr__(self) -> str:
        return repr(dict(self.items()))
