"""Dataclasses that share their methods. hostagent's private types are these.

`@dataclass` compiles up to six methods for each class, which would be a quarter of a run that changes nothing.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable[[type], type]:  # Python 3.10 has none
        return lambda kind: kind


class _Shared:
    __fields: ClassVar[tuple[Field[Any], ...]]
    _compared: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made, slowly
        cls.__fields = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls._compared = attrgetter("__class__", *(each.name for each in cls.__fields))

    def __init__(self, /, *values: Any, **given: Any) -> None:
        count, state = len(values) + len(given), vars(self)
        given.update(zip(self.__match_args__, values, strict=False))  # type: ignore[attr-defined]
        for each in self.__fields:
            if each.name in given:
                state[each.name], count = given[each.name], count - 1
            elif each.default is not MISSING:
                state[each.name] = each.default
            elif each.default_factory is not MISSING:
                state[each.name] = each.default_factory()
            else:
                raise TypeError(f"{type(self).__name__} needs `{each.name}`")
        if count:
            raise TypeError(f"{type(self).__name__} takes {', '.join(state)}, each once, and nothing else")
        self.__post_init__()

    def __post_init__(self) -> None:
        """For checks."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and self._compared(self) == other._compared(other)

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self.__fields)
        return f"{type(self).__qualname__}({', '.join(shown)})"


@dataclass_transform(field_specifiers=(field,))
class Struct(_Shared):
    """A subclass is as if it had `@dataclass`."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen(_Shared):
    """A subclass is as if it had `@dataclass(frozen=True)`."""

    def __hash__(self) -> int:
        return hash(self._compared(self))

    def __setattr__(self, name: str, _: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
