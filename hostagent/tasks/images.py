"""bake and reimage."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from hostagent.agent import recipe
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Bake, PlanBake, Provision
from hostagent.base.errors import Failure
from hostagent.controller.bundle.script import recipe_bundle
from hostagent.controller.fleet.reimage import Reimaging, host_of
from hostagent.controller.fleet.reimage_state import ReimageState, Stage
from hostagent.controller.report.terminal.hosts import show_run_summary

from ._command import FINE, Call, command, flag, warn
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, VariableFlags, answer, run_on_hosts, show_what_is_left

_NEXT = {
    Stage.WAITING: "Would drain and wipe {}.",
    Stage.WIPING: "Would wipe {} again, if its old machine is still there.",
    Stage.WIPED: "Would wait for the new machine of {}.",
    Stage.ARRIVED: "Would provision the new machine of {}.",
    Stage.DONE: "Would leave {}, which is re-imaged already.",
}


@dataclass(frozen=True)
class ReimageFlags:
    run: str | None = flag("The command that re-images the host named in $HOSTAGENT_HOST. It runs on this machine.")
    again: bool = flag("Also wipe the hosts that an unfinished run has re-imaged.", False)


@command(NO_HOSTS)
def bake(call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags) -> int:
    """Apply what is the same on every host, and seal the machine, ready to be imaged."""
    if where.hosts is None and not where.local:
        raise Failure("no machine is named, and `bake` takes its identity away.", "Give --hosts or --local.")
    config = source.load()
    targets = where.targets(config.inventory, variables.groups())
    groups = targets[0].groups
    if any(target.groups != groups for target in targets):
        raise Failure("these hosts are in different groups, and so need different images.", "Bake them one by one.")
    written, files = config.recipe(groups, variables.var, for_unlisted=False, lasting="a clone of the image")
    job = _bake_job(PlanBake if call.dry else Bake, written)
    with recipe_bundle(written, files) as bundle:
        outcomes = run_on_hosts(call, where, targets, lambda _: job, bundle.files)
    show_run_summary(call.terminal, outcomes, planning=call.dry)
    for outcome in outcomes:
        for step in (step for step in outcome.answers.get("left") or () if step["unproven"]):
            warn(f"`{step['id']}`: {step['reason']}. Every clone fails, unless a command that was left makes it.")
        if outcome.answers.get("sealed"):
            call.terminal.say(f"{outcome.host} is sealed. Shut it down and image it: its next boot is a first boot.")
    show_what_is_left(call, "bake", config.inventory, outcomes, source, where, variables)
    return answer(call, outcomes)


def _bake_job(kind: type[PlanBake], written: dict[str, Any]) -> PlanBake:
    """For a host that [hosts] does not list. With no group given, a clone may be in any."""
    layers = [host["vars"] for host in written["hosts"].values()]
    knows_groups = bool(written["groups"] or not written["group_vars"])
    if not knows_groups:
        layers += written["group_vars"].values()
    host_variables = set().union(*layers) - written["overrides"].keys()
    config = recipe.config_from(written | {"hosts": {}}, recipe.identity_in(written), {})
    return kind(config, host_variables=sorted(host_variables), knows_groups=knows_groups)


@command(NO_HOSTS)
def reimage(call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags, flags: ReimageFlags) -> int:
    """Drain each host, run your command to wipe it, and provision the new machine. Run it again to go on."""
    if where.local or where.hosts is None:
        raise Failure("`reimage` wipes only the hosts that --hosts names.", "Give --hosts, and no --local.")
    if not flags.run or not flags.run.strip():
        raise Failure("--run is missing.", "Give the command that re-images the host named in $HOSTAGENT_HOST.")
    config = source.load()
    targets = where.targets(config.inventory, variables.groups())
    configs = config.for_hosts(targets, variables.var)
    names, state = [target.name for target in targets], ReimageState(config.path, flags.run)
    if call.dry:
        where.options(len(targets))
        state.read(names, afresh=flags.again)
        for target in targets:
            call.terminal.say(_NEXT[state[target.name].stage].format(host_of(target)))
        answer(call, [_as_planned(name, state[name].stage) for name in names])
        return FINE
    with state.kept(names, afresh=flags.again):
        jobs = {name: Provision(configs.by_host[name], drain=True) for name in names}
        rollout = partial(Reimaging, state=state)
        outcomes = run_on_hosts(call, where, targets, jobs.__getitem__, configs.files, make_rollout=rollout)
        for outcome in outcomes:
            outcome.answers["stage"] = state[outcome.host].stage
    show_run_summary(call.terminal, outcomes, planning=False)
    show_what_is_left(call, "reimage", config.inventory, outcomes, source, where, variables, ReimageFlags(flags.run))
    return answer(call, outcomes)


def _as_planned(name: str, stage: Stage) -> HostOutcome:
    return HostOutcome(name, "ok" if stage == Stage.DONE else "changed", answers={"stage": stage})
