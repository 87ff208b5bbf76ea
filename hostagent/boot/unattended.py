"""A run that a startup script or `bootstrap` starts, with nobody watching."""

import json
import os
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hostagent.agent import recipe
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, KeptConfig
from hostagent.agent.engine.events import Change, Event, Events, Note, StepEnded
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.journal import last_run
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Provision, Session, run_job
from hostagent.agent.jobs.plan import walk
from hostagent.agent.metrics import write_metrics
from hostagent.base.errors import Failure, explain, failures_at, headline
from hostagent.base.paths import STATE
from hostagent.base.retry import retry
from hostagent.base.store import hold
from hostagent.cloud import instance_settings
from hostagent.health import holds
from hostagent.health.holds import HoldKind
from hostagent.system import stored
from hostagent.system.lock import run_lock

from . import outcome
from .fetch import hand_over, run_newest
from .signatures import adopt_signers, vet

Request = Mapping[str, Any]


def main(request: Request, bundle: str) -> int:
    """A request has `by`. With an `identity` it is for this bundle's recipe; without, for the kept configuration."""
    copy = BootstrapCopy(STATE)
    try:
        if "signers" in request:
            adopt_signers(request["signers"])
        if "step" in request:
            return _apply_one_step(request, Path(bundle))
        if "previous" in request:
            return _apply_pulled(request, Path(bundle), copy)
        if "identity" in request and not _has_moved_on(request, copy):
            return _apply(own_config(request, Path(bundle)), request, Path(bundle), request.get("warning"))
        return _bootstrap(request, Path(bundle), copy)
    except Exception as error:
        code = outcome.fail_early(request, explain(error))
        write_metrics(outcome.say)
        return code


def _has_moved_on(request: Request, copy: BootstrapCopy) -> bool:
    """Whether the script's own copy of the configuration is older than the one that is kept.

    It is if this very script set the host up to pull. So is its last good bundle once the host pulls or was pushed to,
    and that one could bring back a signer who has been dropped.
    """
    try:
        kept = copy.load()
    except stored.Damaged:
        return False
    if not kept:
        return False
    is_ours = kept.config.identity == request["identity"]
    return bool(kept.url or not is_ours) if "warning" in request else bool(kept.url and is_ours)


def own_config(request: Request, bundle: Path) -> HostConfig:
    written = stored.load(bundle / recipe.FILE, recipe.SCHEMA) or {}
    with failures_at("the instance's metadata cannot be read"):
        settings = retry(lambda: instance_settings(recipe.METADATA_PREFIX), 5, outcome.say)
    config, commit = recipe.config_from(written, request["identity"], settings), str(request.get("commit"))
    config.revision["commit"] = commit if re.fullmatch(r"[0-9a-f]{40,64}", commit) else None
    return config


def _bootstrap(request: Request, bundle: Path, copy: BootstrapCopy) -> int:
    with run_lock(STATE, request["by"], outcome.say, lambda: False):  # a push may be replacing what is kept
        kept, chosen, code = copy.load(), copy.chosen(), (copy.current / "code").resolve()
        if not kept:
            cause = "no configuration is kept on this host."
            raise Failure(cause, "Run `hostagent provision` with a `bootstrap` step.")
        hold(str(code.parent))
    warning = request.get("warning")
    if code != bundle:
        floor = {key: request[key] for key in ("written", "pins") if "written" in request}
        return hand_over(str(code), {"by": request["by"], "warning": warning, **floor})
    if kept.url and "stay" not in request:
        try:
            asked = {"by": request["by"], "identity": kept.config.identity, "previous": chosen}
            return run_newest(kept.url, asked, partial(vet, {**request, "fleet": kept.config.fleet}))[0]
        except (Failure, OSError) as error:
            warning = outcome.FELL_BACK + explain(error)
    return _apply(kept.config, request, bundle, warning)


def _apply_pulled(request: Request, bundle: Path, copy: BootstrapCopy) -> int:
    """Only a bundle whose run succeeds becomes the one to fall back on."""
    kept, (pulled, its_digest) = copy.load(), copy.last_pulled()
    if kept and pulled == bundle.name and kept.config.revision["digest"] != its_digest:
        # The push is the newer word. This bundle would undo it, and put back a key that it revoked.
        warning = "The pushed configuration was used, since no new bundle has been published after it."
        return hand_over(
            str((copy.current / "code").resolve()), {"by": request["by"], "warning": warning, "stay": True}
        )
    try:
        config = own_config(request, bundle)
    except Failure as failure:
        outcome.say(str(failure))
        return 1  # not reported, so the caller falls back
    code = _apply(config, request, bundle)
    with run_lock(STATE, request["by"], outcome.say, lambda: False):
        kept, pushed_since = copy.load(), (last_run(STATE) or {}).get("by") != request["by"]
        if kept and not pushed_since:
            if code:
                copy.choose(request["previous"])
            else:
                if not copy.holds(newest := KeptConfig(config, kept.url), bundle):
                    copy.keep(newest, bundle)
                copy.note_pulled(bundle.name, config.revision["digest"])
    return code


def _apply(config: HostConfig, request: Request, bundle: Path, warning: str | None = None) -> int:
    began, result, stopping = time.monotonic(), HostOutcome(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    outcome.publish(status="running")
    job = Provision(config, unattended=True, by=request["by"], warning=warning)
    run_job(job, Session(Events(result.hear, _show), bundle, stopping.is_set))
    error = result.error
    status = "rebooting" if "rebooting" in result.answers and not error else result.status
    if status == "rebooting":
        _amend_last_run(status=status)
    counts = Counter(step.status for step in result.steps.values())
    steps = ", ".join(f"{count} {word}" for word, count in counts.items())
    detail = f"{config.config} on {os.uname().nodename} in {time.monotonic() - began:.1f} s ({steps})."
    if error and "\n" in error:
        outcome.say(error)  # the rest is a command's output, which is not for the whole project to read
    return outcome.report(status, " ".join(filter(None, (detail, error and headline(error), warning))))


def _apply_one_step(request: Request, bundle: Path) -> int:
    """What a role must do again early in each boot. While that fails, the workers stay out."""
    step, reason = request["step"], f"{holds.PROVISION_BY}{request['by']} failed at boot"
    config, result = HostConfig(request["config"], [], [], [step], {}, {"overrides": {}}), HostOutcome()
    only = {"only": [], "skip": [], "candidates": [step["place"]], "captures": []}
    session = Session(Events(result.hear, _show), bundle, lambda: False)
    with run_lock(STATE, request["by"], outcome.say, lambda: False):
        ending = walk(Provision(config, unattended=True, selection=only), session)
    if ending.error:
        holds.place(HoldKind.BOOT, f"{reason}: {headline(ending.error)}")
        return outcome.report("failed", headline(ending.error))
    if holds.placed().get(HoldKind.BOOT, "").startswith(reason):
        holds.lift(HoldKind.BOOT)
    return 0


def _amend_last_run(**changes: Any) -> None:
    summary = json.loads(Path(outcome.LAST_RUN).read_text())
    if summary["status"] != "running":  # or the next run has begun
        outcome.save_last_run(summary | changes)


def _show(event: Event) -> None:
    about = f"{event.step}: " if event.step else ""
    match event:
        case Change():
            outcome.say(f"changed  {about}{event.description}")
        case Note():
            outcome.say(f"note     {about}{event.text}")
        case StepEnded(status="warned") if event.error:
            outcome.say(f"warned   {about}{event.error}")
