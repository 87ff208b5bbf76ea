"""Each is held beside the standard library's dataclass of the same fields."""

import copy
import pickle
from dataclasses import KW_ONLY, FrozenInstanceError, asdict, dataclass, field, replace

import pytest

from hostagent.base.structs import Frozen, Struct


class Base(Frozen):
    name: str
    size: int = 1
    _: KW_ONLY
    tags: tuple = field(default_factory=tuple)


class Disk(Base):
    spare: bool = False

    def __post_init__(self):
        if self.size < 0:
            raise ValueError(self.size)


@dataclass(frozen=True)
class Model:
    name: str
    size: int = 1
    tags: tuple = field(default_factory=tuple, kw_only=True)
    spare: bool = False


class Tally(Struct):
    seen: list = field(default_factory=list)


@pytest.mark.parametrize(
    ("values", "named"),
    [(("a",), {}), (("a", 2, True), {}), ((), {"spare": True, "name": "a"}), (("a",), {"tags": ("x",)})],
)
def test_it_holds_what_a_dataclass_would_in_the_same_order(values, named):
    ours, theirs = Disk(*values, **named), Model(*values, **named)
    assert list(vars(ours).items()) == list(vars(theirs).items())
    assert asdict(replace(ours, size=9)) == asdict(replace(theirs, size=9))
    assert repr(ours) == repr(theirs).replace("Model", "Disk")
    assert Disk.__match_args__ == Model.__match_args__


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), (("a", 2, True, ()), {}), (("a",), {"name": "b"}), (("a",), {"colour": "red"})]
)
@pytest.mark.parametrize("kind", [Disk, Model])
def test_it_refuses_what_a_dataclass_would(kind, values, named):
    with pytest.raises(TypeError):
        kind(*values, **named)


def test_its_own_checks_run_for_a_changed_copy_too():
    with pytest.raises(ValueError, match="-1"):
        replace(Disk("a"), size=-1)


def test_a_frozen_one_is_a_value():
    disk = Disk("a")
    assert len({disk, Disk("a"), copy.deepcopy(disk), pickle.loads(pickle.dumps(disk))}) == 1
    assert disk not in (Disk("b"), Base("a"), Model("a"))
    with pytest.raises(FrozenInstanceError):
        disk.size = 2


def test_a_struct_changes_alone_and_is_no_key():
    one, other = Tally(), Tally()
    assert one == other
    one.seen += ["a"]
    assert (one.seen, other.seen) == (["a"], [])
    with pytest.raises(TypeError):
        hash(one)
