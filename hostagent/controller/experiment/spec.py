"""The [experiment] table."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from hostagent.base.errors import Failure, failures_at
from hostagent.base.toml import table
from hostagent.base.values import ByteCount, convert, parameters, show

MOST_JOBS = 100_000
MIB = 1 << 20
_Table = TypeVar("_Table")
_OWN_VARIABLES = ("HOSTAGENT_", "AWS_BATCH")
# A matrix or machine key in upper case must not replace one of these.
_SYSTEM_VARIABLES = (
    "PATH",
    "HOME",
    "USER",
    "SHELL",
    "PWD",
    "IFS",
    "UID",
    "LANG",
    "TERM",
    "TMPDIR",
    "RANDOM",
    "SECONDS",
)
# What a machine row tells the back end, and not the job.
_PLACEMENT = ("resources", "hosts", "image", "queue", "price_per_hour")


def read_table(kind: type[_Table], written: object, name: str) -> _Table:
    """A dataclass from a TOML table, each value checked against its field's type."""
    hints = parameters(kind)
    given = table(written, name, hints)
    return kind(**{key: _converted(value, hints[key], f"{name} `{key}`") for key, value in given.items()})


def _converted(value: object, hint: Any, place: str) -> Any:
    with failures_at(place):
        return convert(value, hint)


def positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise Failure(f"`{name}` is {value:g}.", "Give a number above zero.")


@dataclass(frozen=True)
class Resources:
    vcpus: float | None = None
    memory: ByteCount | None = None
    shared_memory: ByteCount | None = None

    def __post_init__(self) -> None:
        positive("vcpus", self.vcpus)
        for name, size in ("memory", self.memory), ("shared_memory", self.shared_memory):
            if size is not None and size < 4 * MIB:
                raise Failure(f"`{name}` is {size} bytes.", f'Give it a unit, such as "{size}M".')


@dataclass(frozen=True)
class Machine:
    """One row of `machines`."""

    label: str
    row: Mapping[str, Any]
    resources: Resources
    instance_type: str | None = None
    processor: Literal["cpu", "gpu", "inf", "trn"] = "cpu"
    processor_count: int = 1
    price_per_hour: float | None = None
    hosts: Sequence[str] = ()
    partition: str | None = None
    constraint: str | None = None
    image: str | None = None
    queue: str | None = None

    @property
    def values(self) -> dict[str, Any]:
        return {key: value for key, value in self.row.items() if key not in _PLACEMENT}

    @property
    def gpus(self) -> int:
        return self.processor_count * (self.processor == "gpu")

    @property
    def neuron_devices(self) -> int:
        return self.processor_count * (self.processor in ("inf", "trn"))


@dataclass(frozen=True)
class Spec:
    name: str = "experiment"
    backend: Literal["local", "ssh", "slurm", "aws-batch"] = "local"
    command: str | Sequence[str] = ""
    cwd: str | None = None
    timeout: int | None = None
    parallel: int | None = None
    metric: str | None = None
    better: Literal["higher", "lower"] = "higher"
    hosts: Sequence[str] = ()
    env: Mapping[str, Any] = field(default_factory=dict)
    matrix: Mapping[str, Any] = field(default_factory=dict)
    resources: Mapping[str, Any] = field(default_factory=dict)
    machines: Sequence[Any] = ({},)
    slurm: Mapping[str, Any] = field(default_factory=dict)
    aws: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, written: Mapping[str, Any]) -> "Spec":
        spec = read_table(cls, written, "[experiment]")
        read_name(written)
        if not "".join(spec.command).strip() or "\0" in "".join(spec.command):
            raise Failure("[experiment] has no usable `command`.", 'Write command = "./benchmark.sh".')
        positive("timeout", spec.timeout)
        positive("parallel", spec.parallel)
        spec._check_size("matrix" in written)
        spec._check_variables()
        return dataclasses.replace(spec, machines=[_machine(spec, *each) for each in enumerate(spec.machines, 1)])

    def _check_size(self, has_matrix: bool) -> None:
        if has_matrix and not self.matrix:
            raise Failure("the matrix is empty.", "Give it a list, as in matrix = { size = [1, 2] }, or leave it out.")
        if not self.machines:
            raise Failure("`machines` is empty.", "Give it a row, or leave it out.")
        numbers: dict[str, int] = {}
        for number, row in enumerate(self.machines, 1):
            if numbers.setdefault(json.dumps(row, sort_keys=True), number) != number:
                raise Failure(f"machine row {number} repeats an earlier row.", "Remove it.")
        for key, values in self.matrix.items():
            if not isinstance(values, list):
                raise Failure(f"the matrix's `{key}` is {show(values)}, not a list.", "Write it in brackets.")
            if not values:
                raise Failure(f"the matrix's `{key}` is empty, so there are no jobs.", "Give it a value.")
        if (count := len(self.machines) * math.prod(map(len, self.matrix.values()))) > MOST_JOBS:
            raise Failure(f"the matrix makes {count:,} jobs, and the limit is {MOST_JOBS:,}.", "Split the experiment.")

    def _check_variables(self) -> None:
        for key, value in self.env.items():
            _check_variable(key, [value], "`env`")
        for key, values in self.matrix.items():
            _check_variable(key, values, "the matrix")
            if len(set(map(as_text, values))) < len(values):
                raise Failure(f"the matrix's `{key}` has a value twice.", "To repeat jobs, add repeat = [1, 2, 3].")


def read_name(written: Mapping[str, Any]) -> str:
    name = written.get("name", Spec.name)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise Failure(f"the experiment's name is {show(name)}.", "Use up to 40 letters, digits, - and _.")
    return name


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def finite(value: Any) -> Any:
    """TOML has inf and nan, and JSON has not."""
    return as_text(value) if isinstance(value, float) and not math.isfinite(value) else value


def variable(key: str) -> str:
    return key.upper().replace("-", "_")


def _check_variable(key: str, values: Sequence[object], place: str) -> None:
    name = key if place == "`env`" else variable(key)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or not key.isascii():
        raise Failure(f"{show(key)} in {place} cannot be a variable's name.", "Use letters, digits and _.")
    if name.startswith(_OWN_VARIABLES) or (place != "`env`" and name in _SYSTEM_VARIABLES):
        raise Failure(f"`{key}` in {place} would replace the variable {name}.", "Give it another name.")
    for value in values:
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise Failure(f"`{key}` in {place} holds {show(value)}.", "A variable takes text, a number, true or false.")


def _machine(spec: Spec, number: int, written: object) -> Machine:
    place = f"machine row {number}"
    row = table(written, place)
    known = {key: value for key, value in row.items() if key in parameters(Machine).keys() - {"label", "row"}}
    resources = {**spec.resources, **table(known.pop("resources", {}), f"`resources` of {place}")}
    typed = {key: _converted(value, parameters(Machine)[key], f"`{key}` of {place}") for key, value in known.items()}
    label = as_text(row.get("label") or row.get("instance_type") or row.get("partition") or f"row-{number}")
    machine = Machine(label, row, read_table(Resources, resources, "`resources`"), **typed)
    positive("price_per_hour", machine.price_per_hour)
    if machine.processor != "cpu" and not 0 < machine.processor_count <= 64:
        raise Failure(f"`processor_count` of {place} is {machine.processor_count}.", "Give a number from 1 to 64.")
    for key, value in machine.values.items():
        _check_variable(key, [value], place)
    every = [*spec.env, *map(variable, spec.matrix), *map(variable, machine.values)]
    if twice := next((name for name in every if every.count(name) > 1), None):
        raise Failure(f"{twice} is set twice among `env`, the matrix and {place}.", "Keep one.")
    return machine
