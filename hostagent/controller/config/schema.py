"""The JSON Schema of hostagent.toml, for editors."""

import functools
import operator
from typing import Annotated, Any, get_args, get_origin

from pydantic import StringConstraints, TypeAdapter

from hostagent.agent.engine.loader import RoleLoader
from hostagent.base.values import Parsed, Size, alternatives, is_list, is_table, item_type, parameters

from .reference import describe

_Template = Annotated[str, StringConstraints(pattern=r"\{[{%]")]
_TEXT, _TABLE = {"type": "string"}, {"type": "object"}
_STEP_KEYS = {
    "id": _TEXT,
    "when": {"type": ["string", "boolean"]},
    "each": {"type": ["array", "string"]},
    "vars": _TABLE,
    "on_failure": {"enum": ["warn", "stop"]},
}


def json_schema(roles: RoleLoader) -> dict[str, Any]:
    step = {
        "type": "object",
        "properties": {"role": {"enum": roles.names()}},
        "if": {"required": ["role"]},
        "then": {"allOf": [_role_schema(name, roles) for name in roles.names()]},
        "else": _closed({"include": _TEXT, **_STEP_KEYS}, required=["include"]),
    }
    names = {"type": "array", "items": _TEXT}
    host = _closed({"address": _TEXT, "user": _TEXT, "port": {"type": "integer"}, "groups": names, "vars": _TABLE})
    tables = {
        "inventory": _TEXT,
        "vars": _TABLE,
        "secrets": {"type": "object", "additionalProperties": _TEXT},
        "fleet": _closed({"name": _TEXT, "store": _TEXT, "max_out": {"type": ["string", "integer"], "minimum": 1}}),
        "pod": _TABLE,
        "experiment": _TABLE,
        "groups": {"type": "object", "additionalProperties": _closed({"vars": _TABLE})},
        "hosts": {"type": "object", "additionalProperties": host},
        "step": {"type": "array", "items": step},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "hostagent.toml", **_closed(tables)}


def _closed(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _role_schema(name: str, roles: RoleLoader) -> dict[str, Any]:
    role = roles.load(name)
    described = describe(name, role)
    properties = {
        each["name"]: TypeAdapter(_as_written(parameters(role)[each["name"]])).json_schema()
        | {"description": each["help"]}
        for each in described["parameters"]
    }
    required = [each["name"] for each in described["parameters"] if each["required"] and "or" not in each]
    then = _closed({"role": _TEXT, **_STEP_KEYS, **properties}, required=required, description=described["help"])
    return {"if": {"properties": {"role": {"const": name}}}, "then": then}


def _as_written(hint: Any) -> Any:
    """The type that TOML may give for a parameter: any value can also be a template."""
    options = alternatives(hint)
    if len(options) > 1:
        return functools.reduce(operator.or_, map(_as_written, options))
    hint = options[0]
    if get_origin(hint) is Annotated:
        kinds = [marker.name for marker in hint.__metadata__ if isinstance(marker, Parsed)]
        return _as_written(Size if "size" in kinds else str if kinds and "table" not in kinds else get_args(hint)[0])
    if hint is Size:
        return int | str
    if is_list(hint):
        item = _as_written(item_type(hint))
        return list[item | list[item]] | _Template  # type: ignore[valid-type]
    if is_table(hint):
        return dict[str, _as_written(item_type(hint)) | str | float | bool] | _Template  # type: ignore[misc]
    return hint if hint in (str, Any) else hint | _Template
