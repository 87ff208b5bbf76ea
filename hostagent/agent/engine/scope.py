"""The names that a step's templates see."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name
from hostagent.base.values import MOST_ITEMS, says_no, show

from . import templates
from .host_config import HostConfig


class _Layer(NamedTuple):
    variables: Mapping[str, Any]
    # The `item` of the step that set these variables, which an inner `each` must not replace.
    bound: Mapping[str, Any]


class Scope(NamedTuple):
    """Layers of variables, weakest first, and the other names of a template."""

    names: Mapping[str, Any]
    layers: tuple[_Layer, ...] = ()
    rendering: frozenset[tuple[int, str]] = frozenset()

    def with_variables(self, variables: Mapping[str, Any], **names: Any) -> "Scope":
        names = {**self.names, **names}
        return Scope(names, (*self.layers, _Layer(variables, names)), self.rendering)

    def render(self, value: Any) -> Any:
        if isinstance(value, str):
            return templates.render(value, self._context())
        if isinstance(value, list):
            return [self.render(item) for item in value]
        if isinstance(value, dict):
            return {key: self.render(item) for key, item in value.items()}
        return value

    def render_text(self, text: str) -> str:
        return str(templates.render(text, self._context(), typed=False))

    def holds(self, condition: str | bool) -> bool:
        if isinstance(condition, bool):
            return condition
        return not says_no(self.render(templates.as_template(condition)))

    def rounds(self, step: Mapping[str, Any]) -> list["Scope"]:
        """One scope for each time that `step` runs, before its `when` is asked."""
        variables = step.get("vars", {})
        whole = self.with_variables(variables)
        if "each" not in step:
            return [whole]
        try:
            items = whole.render(step["each"])
        except Failure:
            # `when` may be there to guard the list itself.
            if "when" in step and "item" not in str(step["when"]) and not whole.holds(step["when"]):
                return []
            raise
        if not isinstance(items, list):
            raise Failure(f"`each` is {show(items)}, not a list.", "Give it a list, or one expression that makes one.")
        if len(items) > MOST_ITEMS:
            raise Failure(f"`each` has more than {MOST_ITEMS:,} items.", "Split the list.")
        return [self.with_variables(variables, item=item) for item in items]

    def variable(self, name: str) -> Any:
        """The strongest definition. One that names itself sees the next weaker one, so a host can extend a list."""
        for depth, layer in reversed(list(enumerate(self.layers))):
            if name in layer.variables and (depth, name) not in self.rendering:
                inner = Scope({**self.names, **layer.bound}, self.layers, self.rendering | {(depth, name)})
                value = layer.variables[name]
                # A captured value is a function, so that a command's output is never taken for a template.
                return value() if callable(value) else inner.render(value)
        raise Failure(f"`vars.{name}` is defined in terms of itself.", "Give it a value that does not need it.")

    def _context(self) -> dict[str, Any]:
        return {**self.names, "vars": _Variables(self)}


class _Variables(Mapping[str, Any]):
    """`vars`: each one is rendered when it is used, so that it sees the facts of that moment."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __contains__(self, name: object) -> bool:
        return any(name in layer.variables for layer in self._scope.layers)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._scope.variable(name)

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for layer in self._scope.layers for name in layer.variables})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def host_scope(
    config: HostConfig, captured: Mapping[str, Callable[[], Any]] = MappingProxyType({}), **names: Any
) -> Scope:
    """`captured` fills up as the steps run."""
    names["inventory_hostname"] = config.identity.get("name") or names.get("inventory_hostname", host_name())
    scope = Scope({"groups": config.groups, **names})
    for variables in *config.vars, captured:
        scope = scope.with_variables(variables)
    return scope
