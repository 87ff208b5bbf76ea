"""Give a verdict, and change nothing."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from hostagent.agent.engine.step_ids import roles_in
from hostagent.base.errors import failures_at
from hostagent.base.paths import STATE
from hostagent.health.gate import record
from hostagent.health.gate.checking import check_only
from hostagent.health.gate.observe import Observer
from hostagent.health.gate.status import worker_rows
from hostagent.health.settings import Settings
from hostagent.system.facts import Facts

from ..engine.host_config import HostConfig
from ..engine.loader import RoleLoader, build_role
from ..engine.scope import Scope, host_scope
from ..engine.secrets.references import secret_files
from . import HealthCheck, Session


def run(job: HealthCheck, session: Session) -> None:
    own, state = Settings.installed(), record.load()
    given = _settings_in(job.config) if job.config and (job.config_wins or not own) else None
    settings = given or own or Settings()
    files = secret_files(job.config) if job.config else []
    # With other floors, the host's stored results are judged anew.
    quick = partial(check_only, settings, state, with_results=bool(own), secret_files=files)
    if job.level == "full":
        from hostagent.health.full import full_level  # it brings the whole benchmark

        if job.over_ssh and os.geteuid() == 0:  # so that `collect` finds the results, also on a new host
            STATE.mkdir(exist_ok=True)
        health = full_level(settings, quick, session.progress, state.memory)
    else:
        health = quick()
    health.workers = worker_rows(Observer(own), state)
    asked = {"expected": [*settings.expect, *settings.limits], "ignored": settings.ignore}
    session.attach("health", health.as_json() | asked)


def _settings_in(config: HostConfig) -> Settings | None:
    for step, scope in list(_health_steps(config.steps, host_scope(config, facts=Facts())))[-1:]:
        with failures_at(step["place"]):
            role: Any = build_role(RoleLoader().load("health"), step["params"], scope)
        return role.settings() if role.enabled else None
    return None


def _health_steps(steps: Sequence[dict[str, Any]], outer: Scope) -> Iterator[tuple[dict[str, Any], Scope]]:
    for step in (step for step in steps if "health" in roles_in([step])):
        for scope in (scope for scope in outer.rounds(step) if scope.holds(step.get("when", True))):
            yield from _health_steps(step["steps"], scope) if "steps" in step else [(step, scope)]
