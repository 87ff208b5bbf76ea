"""Machine rows crossed with the matrix."""

import hashlib
import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .spec import Machine, Spec, as_text, finite, variable

_READABLE_LENGTH = 50


@dataclass(frozen=True)
class Job:
    name: str
    machine: Machine
    cell: Mapping[str, Any]
    env: Mapping[str, str]

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "machine": {key: finite(it) for key, it in self.machine.row.items()},
            "env": self.env,
        }


def digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:length]


def slug(value: object) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", as_text(value)).strip("-")


def command_line(spec: Spec) -> list[str]:
    """Small images have no bash."""
    choose = 'command -v bash >/dev/null && exec bash -eo pipefail -c "$0"; exec sh -ec "$0"'
    return ["sh", "-c", choose, spec.command] if isinstance(spec.command, str) else list(spec.command)


def placement(machine: Machine) -> dict[str, Any]:
    return {key: value for key, value in machine.row.items() if key != "price_per_hour"}


def limits(written: Mapping[str, Any]) -> list[Any]:
    return [written.get("resources") or {}, written.get("timeout")]


def plan_jobs(spec: Spec, changes: Sequence[Any] = ()) -> list[Job]:
    """A job's name ends in a digest of what it runs: a longer matrix adds jobs, and a new command renews all."""
    axes = [[(key, it, variable(key), as_text(it), slug(it)) for it in values] for key, values in spec.matrix.items()]
    jobs = []
    for machine in spec.machines:
        fixed = {key: as_text(value) for key, value in spec.env.items()}
        fixed |= {variable(key): as_text(value) for key, value in machine.values.items()}
        image = spec.aws.get("image") if spec.backend == "aws-batch" else None
        kind = digest([spec.backend, spec.command, spec.cwd, image, fixed, placement(machine), *changes], 16)
        label = [slug(machine.label)] if machine.row else []
        for cell in itertools.product(*axes):
            own = {name: text for _, _, name, text, _ in cell}
            readable = "-".join([*label, *(each[4] for each in cell)])[:_READABLE_LENGTH].strip("-")
            name = "-".join(filter(None, [spec.name, readable, digest([kind, own], 10)]))
            jobs.append(Job(name, machine, {key: value for key, value, *_ in cell}, fixed | own))
    return jobs


def under_earlier_names(jobs: Sequence[Job], known: Collection[str]) -> list[Job]:
    """The words of a name follow the order of the rows and keys. A job whose digest is known has only moved."""
    planned = {job.name for job in jobs}
    moved = {name.rpartition("-")[2]: name for name in known if name not in planned}
    return [
        replace(job, name=earlier)
        if job.name not in known and (earlier := moved.pop(job.name.rpartition("-")[2], None))
        else job
        for job in jobs
    ]
