"""--var name=value."""

from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.errors import Failure, failures_at
from hostagent.base.values import as_typed, convert, show

from .engine.templates import check_syntax, is_number, with_numbers_as_typed


def split_assignments(assignments: Sequence[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment[1:]:
            raise Failure(f"--var {show(assignment)} has no name or no value.", "Write --var name=value.")
    return {name.strip(): text for name, _, text in (assignment.partition("=") for assignment in assignments)}


def typed(overrides: Mapping[str, str], layers: Sequence[Mapping[str, Any]], source: str = "--var ") -> dict[str, Any]:
    """Each value, read as the type of its weakest definition."""
    values = {}
    for name, text in overrides.items():
        with failures_at(source + name):
            check_syntax(text)
            default = next((layer[name] for layer in layers if layer.get(name) is not None), "")
            values[name] = with_numbers_as_typed(_like(default, text))
    return values


def _like(default: Any, text: str) -> Any:
    if isinstance(default, list) and not text.lstrip().startswith("["):
        return [_like(default[0] if default else "", item.strip()) for item in text.split(",") if item.strip()]
    if is_number(default):
        convert(text, float, loose=True)
        return as_typed(text)
    if not isinstance(default, list | dict):
        return convert(text, type(default), loose=True)
    try:
        from hostagent.base.toml import parse_toml

        value = parse_toml(f"value = {text}")["value"]
    except ImportError:  # a host reads its own metadata, with the standard library alone
        raise Failure("brackets and braces need Python 3.11 on the host.", "Write a list as a,b.") from None
    except (ValueError, RecursionError):
        value = None
    if type(value) is not type(default):
        kind, example = ("list", 'a,b or ["a", "b"]') if isinstance(default, list) else ("table", "{ name = 1 }")
        raise Failure(f"{show(text)} is not a {kind}.", f"Write it as {example}.")
    return value
