"""Jinja as configurations use it: strict names, typed single expressions, no comments."""

import ast
import glob
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes

from hostagent.base.errors import Failure, LeftForFirstBoot, nearest
from hostagent.base.values import MOST_ITEMS, Number, show

from . import filters

# Jinja rewrites line ends, so a carriage return that the user asked for hides as a Unicode noncharacter.
_HIDDEN_RETURN = "\ufdd0"
_MOST_TURNS = 1_000_000
_ANSIBLE = re.compile(r"\{% *ansible *%\}")
_ANSIBLE_HEADER = re.compile(r"(?:\{##\}\r?\n)?#jinja2:(.*)\n")
_MISTAKES = jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError, re.error
_Including = nodes.Include | nodes.Import | nodes.FromImport | nodes.Extends


class _Undefined(jinja2.StrictUndefined):
    __slots__ = ()
    __repr__ = jinja2.StrictUndefined._fail_with_undefined_error  # or a list would print "Undefined"

    def __getattr__(self, name: str) -> "_Undefined":
        """So that `a.b.c | default(1)` needs no `b`."""
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __getitem__(self, _: object) -> "_Undefined":  # type: ignore[override]
        return self

    @property
    def _undefined_message(self) -> str:
        owner: Any = self._undefined_obj
        name = str(self._undefined_name)
        if self._undefined_hint:
            return self._undefined_hint
        if owner is jinja2.utils.missing:
            return (
                f"`{name}` is not defined. Names start with vars., facts. or secrets.; `item` needs `each`. "
                "A template that starts with {% ansible %} may leave out vars."
            )
        known = owner if isinstance(owner, Mapping) else [key for key in dir(owner) if not key.startswith("_")]
        return f"`{name}` is not defined. {nearest(name, map(str, known))}"


class _Context(jinja2.runtime.Context):
    def resolve_or_missing(self, key: str) -> Any:
        found = super().resolve_or_missing(key)
        if isinstance(found, LeftForFirstBoot):
            raise found
        if found is jinja2.utils.missing and self.parent.get("_ansible") and key in self.parent.get("vars", ()):
            return self.parent["vars"][key]
        return found


class _Environment(jinja2.Environment):
    context_class = _Context

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `vars.keys` and `item.values` are the user's own names, not a dictionary's methods.
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, Mapping) and not isinstance(obj, dict):
            return self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def _quote(value: object) -> str:
    if value is None:
        return "''"
    return shlex.join(map(str, value)) if isinstance(value, list | tuple) else shlex.quote(str(value))


def _range(*limits: int) -> range:
    if (numbers := range(*limits))[MOST_ITEMS:]:
        raise ValueError(f"a range may have {MOST_ITEMS:,} numbers")
    return numbers


@jinja2.pass_context
def _counted(context: jinja2.runtime.Context, items: Iterable[Any]) -> list[Any]:
    turns, listed = context.get("_turns"), list(items)
    turns[0] += len(listed) + 1
    if turns[0] > _MOST_TURNS:
        raise ValueError(f"its loops may turn {_MOST_TURNS:,} times in all")
    return listed


@jinja2.pass_context
def _included(context: jinja2.runtime.Context, names: str | list[str]) -> jinja2.Template:
    """The first of these files that is in the outermost template's folder."""
    if (folder := context.get("_folder")) is None:
        raise ValueError("only a template file can include another")
    for name in (choices := names if isinstance(names, list | tuple) else [names]):
        if (path := Path(os.path.normpath(f"{folder}/{name}"))).is_file():
            return _compile(path.read_text("utf-8-sig"), False, context["_ansible"])[0]
    raise jinja2.TemplateNotFound(choices[0], f"there is no file {choices[0]} to include")


def _keeping_secrets(function: Callable[..., Any]) -> Callable[..., Any]:
    @jinja2.pass_context
    def apply(context: jinja2.runtime.Context, value: object, /, *arguments: Any, **options: Any) -> Any:
        result, filtered = function(value, *arguments, **options), getattr(context.get("secrets"), "filtered", None)
        return filtered(value, result) if filtered else result

    return apply


def _listed(value: object) -> object:
    """Or `map` and `select` would print as "<generator object>"."""
    return list(value) if isinstance(value, Iterator) else value


_ENVIRONMENT = _Environment(
    undefined=_Undefined,
    finalize=_listed,
    keep_trailing_newline=True,
    comment_start_string="\0{#",
    comment_end_string="#}\0",
)
_ENVIRONMENT.filters.update(filters.FILTERS, quote=_quote, _number=Number, _counted=_counted, _included=_included)
_ENVIRONMENT.filters.update({name: _keeping_secrets(filters.FILTERS[name]) for name in filters.EXTRACTING})
_ENVIRONMENT.filters["_printed"] = lambda value: "" if value is None else value  # as Ansible prints it
_ENVIRONMENT.tests.update(filters.TESTS)
_ENVIRONMENT.globals["range"] = _range
_AS_ANSIBLE = _ENVIRONMENT.overlay(trim_blocks=True, comment_start_string="{#", comment_end_string="#}")


def is_for_ansible(text: str) -> bool:
    return bool(_ANSIBLE.match(text))


def _settings_in(header: str) -> dict[str, Any]:
    """Such as `lstrip_blocks: True, trim_blocks: False`."""
    try:
        pairs = (pair.split(":", 1) for pair in header.split(","))
        settings = {name.strip(): ast.literal_eval(value.strip()) for name, value in pairs}
    except (ValueError, SyntaxError):
        raise jinja2.TemplateSyntaxError("its #jinja2: line is not `name: value, ...`", 1) from None
    for name in settings:
        if not re.fullmatch(r"(trim|lstrip)_blocks|(block|variable|comment)_(start|end)_string", name):
            raise jinja2.TemplateSyntaxError(f"its #jinja2: line sets `{name}`, which has no effect here", 1)
    return settings


def _parse(text: str, ansible: bool) -> nodes.Template:
    if ansible or is_for_ansible(text):  # as a comment, the mark keeps the lines' numbers
        text = _ANSIBLE.sub("{##}", text, count=1) if is_for_ansible(text) else text
        if not (header := _ANSIBLE_HEADER.match(text)):
            return _AS_ANSIBLE.parse(text)
        return _AS_ANSIBLE.overlay(**_settings_in(header[1])).parse(text[header.end() :])
    return _ENVIRONMENT.parse(text.replace("\r", _HIDDEN_RETURN))


@lru_cache(maxsize=4096)
def _compile(text: str, typed: bool, ansible: bool = False) -> tuple[jinja2.Template, bool, frozenset[str]]:
    """The template, whether it gives a value rather than text, and the variables that it names."""
    try:
        tree = _parse(text, ansible)
        bare = [node.name for node in tree.find_all(nodes.Name)] if ansible or is_for_ansible(text) else []
        names = frozenset([*_variables_in(tree), *bare])
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        for node in _includes_in(tree):
            node.template = nodes.Filter(node.template, "_included", [], [], None, None, lineno=node.lineno)
            if not isinstance(node, nodes.Extends):
                node.with_context = True
        output = tree.body[0].nodes if len(tree.body) == 1 and isinstance(tree.body[0], nodes.Output) else []
        single = typed and len(output) == 1 and not isinstance(output[0], nodes.TemplateData)
        if not single and (ansible or is_for_ansible(text)):
            for printed in tree.find_all(nodes.Output):
                printed.nodes = [
                    nodes.Filter(it, "_printed", [], [], None, None, lineno=it.lineno) for it in printed.nodes
                ]
        if single:
            tree = nodes.Template([nodes.Assign(nodes.Name("value", "store"), output[0], lineno=1)], lineno=1)
        return _ENVIRONMENT.from_string(tree), single, names
    except jinja2.TemplateSyntaxError as error:
        raise Failure(
            f"bad template on line {error.lineno} of {show(text)}: {str(error.message).rstrip('.')}.",
            "Mend it, or put text that is not a template between {% raw %} and {% endraw %}.",
        ) from None
    except (RecursionError, SyntaxError):  # the second is Python's own limit
        raise Failure(f"{show(text)} is nested too deeply.", "Use fewer brackets or blocks.") from None


def _variables_in(tree: nodes.Template) -> Iterator[str]:
    lookups: Iterator[nodes.Getattr | nodes.Getitem] = tree.find_all((nodes.Getattr, nodes.Getitem))
    for node in lookups:
        if isinstance(node.node, nodes.Name) and node.node.name == "vars":
            if isinstance(node, nodes.Getattr):
                yield node.attr
            elif isinstance(node.arg, nodes.Const):
                yield node.arg.value


def variables_of(text: str, ansible: bool = False) -> frozenset[str]:
    return _compile(text, True, ansible)[2]


def _includes_in(tree: nodes.Template) -> list[_Including]:
    return [node for node in tree.find_all(nodes.Stmt) if isinstance(node, _Including)]


@lru_cache(maxsize=4096)
def included_files(text: str, ansible: bool) -> list[tuple[list[str], bool]]:
    """For each include of a sound template: globs of the files that it could name, and whether one must exist."""
    includes = _includes_in(_parse(text, ansible))
    return [(_globs(node.template), not getattr(node, "ignore_missing", False)) for node in includes]


def _globs(node: nodes.Node | None) -> list[str]:
    match node:
        case nodes.Const():
            return [glob.escape(str(node.value))]
        case nodes.List() | nodes.Tuple():
            return [pattern for item in node.items for pattern in _globs(item)]
        case nodes.CondExpr():
            return _globs(node.expr1) + _globs(node.expr2)
        case nodes.Concat() | nodes.Add():
            return list(map("".join, itertools.product(*map(_globs, node.iter_child_nodes()))))
    return ["*"]


def _with_line_ends_of(template: str, rendered: str) -> str:
    """Ansible gives back the line ends that a template's last tag trimmed."""
    wanted = len(template) - len(template.rstrip("\n"))
    kept = len(rendered) - len(rendered.rstrip("\n"))
    return rendered + "\n" * (wanted - kept)


def render(text: str, names: Mapping[str, Any], typed: bool) -> Any:
    template, single, _ = _compile(text, typed)
    names = {**names, "_turns": [0], "_ansible": is_for_ansible(text)}
    try:
        if single:
            return filters.plain(vars(template.make_module(names))["value"])
        rendered = template.render(names).replace(_HIDDEN_RETURN, "\r")
        return _with_line_ends_of(text, rendered) if is_for_ansible(text) else rendered
    except jinja2.UndefinedError as error:
        raise Failure(f"in {show(text)}, {error.message}") from None
    except _MISTAKES as error:
        raise Failure(f"{show(text)} cannot be rendered: {error}.", "Mend the template.") from None
