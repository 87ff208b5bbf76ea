"""The roles' documentation, read from the roles."""

import ast
import dataclasses
import inspect
import itertools
from typing import Annotated, Any, Literal, get_args, get_origin

from hostagent.agent.engine.loader import RoleLoader
from hostagent.agent.engine.role import Role
from hostagent.base.values import (
    Bundled,
    Parsed,
    Size,
    alternatives,
    is_list,
    is_required,
    is_table,
    item_type,
    parameters,
)

_TYPE_NAMES = {str: "text", int: "integer", float: "number", bool: "boolean", Size: "size"}


def describe(name: str, role: type[Role]) -> dict[str, Any]:
    helps = _attribute_docstrings(role)
    return {
        "name": name,
        "help": inspect.cleandoc(role.__doc__ or ""),
        "parameters": [
            {
                "name": field.name,
                "type": _type_name(parameters(role)[field.name]),
                "required": is_required(field) or "or" in field.metadata,
                # The parameter that may stand in for a required one.
                **{key: field.metadata[key] for key in field.metadata.keys() & {"or"}},
                "default": _default(field.default),
                "help": helps.get(field.name, ""),
            }
            for field in dataclasses.fields(role)
            if field.init
        ],
    }


def _default(value: object) -> object:
    if isinstance(value, Size):
        return str(value)
    return value if isinstance(value, str | int | float) else None


def describe_all(roles: RoleLoader) -> list[dict[str, Any]]:
    return [describe(name, roles.load(name)) for name in roles.names()]


def _attribute_docstrings(role: type[Role]) -> dict[str, str]:
    helps = {}
    for base in reversed(role.__mro__[: role.__mro__.index(Role)]):
        definition = ast.parse(inspect.getsource(base)).body[0]
        for field, following in itertools.pairwise(getattr(definition, "body", [])):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                helps[ast.unparse(field.target)] = " ".join(str(ast.literal_eval(following.value)).split())
    return helps


def _type_name(hint: Any) -> str:
    options = alternatives(hint)
    if len(options) > 1:
        return " or ".join(map(_type_name, options))
    hint = options[0]
    if get_origin(hint) is Annotated:
        for marker in hint.__metadata__:
            if isinstance(marker, Parsed | Bundled):
                return marker.name if isinstance(marker, Parsed) else "folder" if marker.pack else "file"
        return _type_name(get_args(hint)[0])
    if get_origin(hint) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(hint))
    if is_list(hint) or is_table(hint):
        return f"{'list' if is_list(hint) else 'table'} of {_type_name(item_type(hint))}"
    return _TYPE_NAMES.get(hint, "anything")
