"""A run that a startup script or `bootstrap` starts, with nobody watching."""

from functools import partial
from pathlib import Path

from hostagent.agent.engine.bootstrap_copy import BootstrapCopy
from hostagent.agent.engine.events import Events
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.engine.step_ids import is_built_in, role_steps
from hostagent.agent.jobs import Provision, Session
from hostagent.agent.jobs.plan import walk
from hostagent.agent.metrics import write_metrics
from hostagent.base.errors import Failure, explain, headline
from hostagent.base.paths import STATE
from hostagent.base.store import hold
from hostagent.health import holds
from hostagent.health.holds import HoldKind
from hostagent.system import stored
from hostagent.system.lock import run_lock

from . import outcome
from .applying import Request, apply, own_config, show, written_recipe
from .fetch import hand_over, run_newest
from .signatures import adopt_signers, vet


def main(request: Request, bundle: str) -> int:
    """A request has `by`. With an `identity` it is for this bundle's recipe; without, for the kept configuration."""
    copy = BootstrapCopy(STATE)
    try:
        if "signers" in request:
            adopt_signers(request["signers"])
        if "step" in request:
            return _apply_one_step(request, Path(bundle))
        if _is_for_a_trial(request, Path(bundle), copy):
            from . import pulled  # a script has no room for it, and each bundle brings its own

            return (pulled.follow if "follow_up" in request else pulled.take)(request, Path(bundle))
        if "identity" not in request or _has_moved_on(request, copy):
            return _bootstrap(request, Path(bundle), copy)
        return apply(own_config(request, Path(bundle)), request["by"], Path(bundle), request.get("warning")).code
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


def _is_for_a_trial(request: Request, bundle: Path, copy: BootstrapCopy) -> bool:
    """A script with signers pulls too, and a `bootstrap` step gives its host something to go back to."""
    if request.keys() & {"previous", "proven", "follow_up"}:
        return True
    if not request.keys() >= {"signers", "url"} or _has_moved_on(request, copy):
        return False
    return any(is_built_in(step, "bootstrap") for step in role_steps(written_recipe(bundle)["steps"]))


def _bootstrap(request: Request, bundle: Path, copy: BootstrapCopy) -> int:
    with run_lock(STATE, request["by"], outcome.say, lambda: False):  # a push may be replacing what is kept
        kept, chosen, code = copy.load(), copy.chosen(), (copy.current / "code").resolve()
        if not kept:
            cause = "no configuration is kept on this host."
            raise Failure(cause, "Run `hostagent provision` with a `bootstrap` step.")
        hold(str(code.parent))
    warning = request.get("warning")
    floor = {key: request[key] for key in ("written", "pins") if "written" in request}
    if code != bundle:
        manner = {key: request[key] for key in ("stay", "going_back") if key in request}
        return hand_over(str(code), {"by": request["by"], "warning": warning, **floor, **manner})
    if kept.url and "stay" not in request:
        try:
            asked = {"by": request["by"], "identity": kept.config.identity, "previous": chosen, **floor}
            return run_newest(kept.url, asked, partial(vet, {**request, "fleet": kept.config.fleet}))[0]
        except (Failure, OSError) as error:
            warning = outcome.FELL_BACK + explain(error)
    if copy.trial_record.exists() and "going_back" not in request and (bundle / "hostagent/boot/pulled.py").exists():
        from . import pulled

        return pulled.apply_kept(request, bundle, warning)
    return apply(kept.config, request["by"], bundle, warning).code


def _apply_one_step(request: Request, bundle: Path) -> int:
    """What a role must do again early in each boot. While that fails, the workers stay out."""
    step, reason = request["step"], f"{holds.PROVISION_BY}{request['by']} failed at boot"
    config, result = HostConfig(request["config"], [], [], [step], {}, {"overrides": {}}), HostOutcome()
    only = {"only": [], "skip": [], "candidates": [step["place"]], "captures": []}
    session = Session(Events(result.hear, show), bundle, lambda: False)
    with run_lock(STATE, request["by"], outcome.say, lambda: False):
        ending = walk(Provision(config, unattended=True, selection=only), session)
    if ending.error:
        holds.place(HoldKind.BOOT, f"{reason}: {headline(ending.error)}")
        return outcome.report("failed", headline(ending.error))
    if holds.placed().get(HoldKind.BOOT, "").startswith(reason):
        holds.lift(HoldKind.BOOT)
    return 0
