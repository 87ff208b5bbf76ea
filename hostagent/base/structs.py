"""Dataclasses that share their methods, for hostagent's private types.

`@dataclass` compiles up to six methods for each class, which would be a quarter of a run that changes nothing.
Its instances are quicker to make and to hash, so it stays for data that comes by the million, and for public types.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable[[type], type]:  # Python 3.10 has none
        return lambda kind: kind


class _Shared:
    __defaults: ClassVar[dict[str, Any]]
    __factories: ClassVar[dict[str, Callable[[], Any]]]
    __required: ClassVar[set[str]]
    _compared: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made, slowly
        own = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls.__defaults = {each.name: each.default for each in own}
        cls.__factories = {each.name: each.default_factory for each in own if each.default_factory is not MISSING}
        cls.__required = {each.name for each in own if each.default is each.default_factory is MISSING}
        cls._compared = attrgetter("__class__", *cls.__defaults)

    def __init__(self, /, *values: Any, **given: Any) -> None:
        count = len(values) + len(given)
        given.update(zip(self.__match_args__, values))  # type: ignore[attr-defined]  # noqa: B905
        state = self.__defaults | given
        if len(given) != count or len(state) != len(self.__defaults) or not self.__required.issubset(given):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self.__defaults)}, and got {', '.join(given)}")
        for name, make in self.__factories.items():
            if name not in given:
                state[name] = make()
        object.__setattr__(self, "__dict__", state)
        self.__post_init__()

    def __post_init__(self) -> None:
        """For checks."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and self._compared(self) == other._compared(other)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__defaults)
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
