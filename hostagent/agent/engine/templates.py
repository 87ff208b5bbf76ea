"""Templates in a configuration. Jinja is slow to import, and the commands that only look render none."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hostagent.base.values import Number

_NUMBER = re.compile(r"\{\{ '([^']*)' \| _number \}\}")


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def holds_template(value: Any) -> bool:
    return any(map(is_template, strings_in(value)))


def with_numbers_as_typed(value: Any) -> Any:
    """A job is JSON, which would make 3.1 of 3.10. Such a number travels as a template that gives it back."""
    if isinstance(value, dict):
        return {key: with_numbers_as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers_as_typed(item) for item in value]
    return "{{ '" + value.text + "' | _number }}" if isinstance(value, Number) else value


def is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, str) and bool(_NUMBER.fullmatch(value)))


def as_template(condition: str) -> str:
    """A `when` expression as a template. People write it with and without braces."""
    return condition.strip() if is_template(condition) else "{{ " + condition + " }}"


def check_syntax(value: Any) -> set[str]:
    """Refuse bad templates anywhere in `value`, and return the variables that they name."""
    from . import jinja

    named: set[str] = set()
    for text in filter(is_template, strings_in(value)):
        named |= jinja.variables_of(text)
    return named


def render(text: str, names: Mapping[str, Any], *, typed: bool = True) -> Any:
    """Render one string. With `typed`, a string that is exactly one expression keeps that expression's type."""
    if not is_template(text):
        return text
    from . import jinja

    return jinja.render(text, names, typed)
