"""Apply one configuration with nobody watching, and say how that went."""

import json
import os
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostagent.agent import recipe
from hostagent.agent.engine.events import Change, Event, Events, Note, StepEnded
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Provision, Session, run_job
from hostagent.base.errors import failures_at, headline
from hostagent.base.retry import retry
from hostagent.cloud import instance_settings
from hostagent.system import stored

from . import outcome

Request = Mapping[str, Any]


@dataclass(frozen=True)
class Ending:
    code: int
    error: str | None
    # After either, the next run does the rest.
    is_interrupted: bool
    is_rebooting: bool


def written_recipe(bundle: Path) -> dict[str, Any]:
    return stored.load(bundle / recipe.FILE, recipe.SCHEMA) or {}


def own_config(request: Request, bundle: Path) -> HostConfig:
    written = written_recipe(bundle)
    with failures_at("the instance's metadata cannot be read"):
        settings = retry(lambda: instance_settings(recipe.METADATA_PREFIX), 5, outcome.say)
    config, commit = recipe.config_from(written, request["identity"], settings), str(request.get("commit"))
    config.revision["commit"] = commit if re.fullmatch(r"[0-9a-f]{40,64}", commit) else None
    return config


def apply(
    config: HostConfig,
    by: str,
    bundle: Path,
    warning: str | None = None,
    listeners: Sequence[Callable[[Event], None]] = (),
) -> Ending:
    began, result, stopping = time.monotonic(), HostOutcome(), threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    outcome.publish(status="running")
    job = Provision(config, unattended=True, by=by, warning=warning)
    run_job(job, Session(Events(result.hear, show, *listeners), bundle, stopping.is_set))
    error = result.error
    status = "rebooting" if "rebooting" in result.answers and not error else result.status
    if status == "rebooting":
        amend_last_run(status=status)
    counts = Counter(step.status for step in result.steps.values())
    steps = ", ".join(f"{count} {word}" for word, count in counts.items())
    detail = f"{config.config} on {os.uname().nodename} in {time.monotonic() - began:.1f} s ({steps})."
    if error and "\n" in error:
        outcome.say(error)  # the rest is a command's output, which is not for the whole project to read
    code = outcome.report(status, " ".join(filter(None, (detail, error and headline(error), warning))))
    signal.signal(signal.SIGTERM, before)
    return Ending(code, error, stopping.is_set(), status == "rebooting")


def amend_last_run(**changes: Any) -> None:
    summary = json.loads(Path(outcome.LAST_RUN).read_text())
    if summary["status"] != "running":  # or the next run has begun
        outcome.save_last_run(summary | changes)


def show(event: Event) -> None:
    about = f"{event.step}: " if event.step else ""
    match event:
        case Change():
            outcome.say(f"changed  {about}{event.description}")
        case Note():
            outcome.say(f"note     {about}{event.text}")
        case StepEnded(status="warned") if event.error:
            outcome.say(f"warned   {about}{event.error}")
