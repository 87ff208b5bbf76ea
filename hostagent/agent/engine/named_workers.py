"""The units that a configuration's `worker` steps name, before those steps have run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hostagent.base.errors import Failure, LeftForFirstBoot
from hostagent.system import units
from hostagent.system.facts import Facts

from .host_config import HostConfig
from .scope import Scope, host_scope
from .step_ids import Step, is_built_in


def named_workers(steps: Sequence[Step], scope: Scope) -> Iterator[str]:
    """Whatever their `when` says. A name that `scope` cannot render is left out."""
    for step in steps:
        if "steps" in step or is_built_in(step, "worker"):
            with suppress(Failure, LeftForFirstBoot):
                for inner in scope.rounds(step):
                    if "steps" in step:
                        yield from named_workers(step["steps"], inner)
                    elif re.fullmatch(r"[\w:.@\\-]+", unit := inner.render_text(str(step["params"]["unit"]))):
                        yield f"{unit.removesuffix('.service')}.service"


def running_named_workers(config: HostConfig) -> list[str]:
    named = named_workers(config.steps, host_scope(config, facts=Facts()))
    return [unit for unit in named if not units.is_down(units.show(unit, "ActiveState"))]
