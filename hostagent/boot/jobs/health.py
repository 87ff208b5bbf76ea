"""Give a verdict, and change nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...base.errors import failures_at
from ...engine.host_config import HostConfig
from ...engine.scope import Scope, host_scope
from ...engine.secrets.masking import Mask
from ...engine.secrets.references import Secrets
from ...health.look import look
from ...health.record import Record
from ...health.settings import Settings
from ...health.steering import Steering
from ...health.verdict import Health as Verdict
from ...system.facts import Facts
from . import Health, Session


def run(job: Health, session: Session) -> None:
    own, record = Settings.installed(), Record.load()
    given = _settings_in(job.config) if job.config and (job.config_wins or not own) else None
    settings = given or own or Settings()
    secret_files = _secret_files(job.config) if job.config else []

    def quick() -> Verdict:
        # With other floors, the host's stored figures are judged anew.
        own_record = record if own else replace(record, due={})
        return look(settings, own_record, with_figures=bool(own), secret_files=secret_files)[0]

    if job.level == "full":
        from ...health.full import full_look

        health = full_look(settings, quick, session.progress, record.memory)
    else:
        health = quick()
    health.workers = Steering(record).describe()
    session.attach(
        "health", health.as_json() | {"expected": [*settings.expect, *settings.floor], "ignored": settings.ignore}
    )


def _secret_files(config: HostConfig) -> list[str]:
    return Secrets(config, host_scope(config, facts=Facts()).render_text, Mask(), lambda _: None).files()


def _settings_in(config: HostConfig) -> Settings | None:
    from ...engine.loader import RoleLoader, build_role

    for step, scope in list(_health_steps(config.steps, host_scope(config, facts=Facts())))[-1:]:
        with failures_at(step["place"]):
            role: Any = build_role(RoleLoader().load("health"), step["params"], scope)
        return role.settings() if role.enabled else None
    return None


def _health_steps(steps: Sequence[dict[str, Any]], outer: Scope) -> Iterator[tuple[dict[str, Any], Scope]]:
    from ...config.preflight import roles_in

    for step in (step for step in steps if "health" in roles_in([step])):
        for scope in (scope for scope in outer.rounds(step) if scope.holds(step.get("when", True))):
            yield from _health_steps(step["steps"], scope) if "steps" in step else [(step, scope)]
