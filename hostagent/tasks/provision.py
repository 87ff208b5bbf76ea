"""provision, plan, rehearse and throwaway."""

import sys
from dataclasses import dataclass
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Drain, Plan, Provision
from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config, HostConfigs
from hostagent.controller.config.selection import select
from hostagent.controller.report.terminal.hosts import show_run_summary

from ._command import DIFFERENT, FAILED, FINE, Call, command, flag
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, VariableFlags, answer, run_on_hosts, show_what_is_left


@dataclass(frozen=True)
class StepFlags:
    only: str | None = flag("Step ids or globs, comma-separated. Their watchers and captures run too.")
    skip: str | None = flag("Step ids or globs to leave out.")
    prune: bool = flag("Remove the units, mounts and files in /etc that deleted steps left.", False)

    def for_job(self, config: Config, configs: HostConfigs) -> dict[str, Any]:
        if self.only is None and self.skip is None:
            return {"prune": self.prune}
        if self.prune:
            raise Failure("--prune does not go with --only or --skip.", "Only a whole run shows what is left over.")
        return {"selection": select(configs, config.roles, self.only, self.skip)}


@dataclass(frozen=True)
class ProvisionFlags(StepFlags):
    drain: bool = flag("Take each host that would change out of service meanwhile, --parallel at a time.", False)


@dataclass(frozen=True)
class ReleaseFlags:
    release: str = flag("The Debian release, by name or number. Default: bookworm.", "bookworm")


@dataclass(frozen=True)
class RehearseFlags(ReleaseFlags):
    like: str | None = flag("A host of [hosts], whose name, groups and variables the throwaway host takes.")
    verbose: bool = flag("Show every diff and line of output.", False)


@command(NO_HOSTS)
def provision(
    call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags, steps: ProvisionFlags
) -> int:
    """Bring hosts to the configuration."""
    return _converge(call, source, where, variables, steps, planning=call.dry)


@command(NO_HOSTS)
def plan(call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags, steps: StepFlags) -> int:
    """Show what provision would change, with diffs. Exits 2 if anything differs."""
    return _converge(call, source, where, variables, steps, planning=True)


def _converge(
    call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags, steps: StepFlags, *, planning: bool
) -> int:
    config = source.load()
    targets = where.targets(config.inventory, variables.groups())
    configs = config.for_hosts(targets, variables.var)
    draining = {"drain": True} if isinstance(steps, ProvisionFlags) and steps.drain and not planning else {}
    outcomes = _apply(call, where, targets, configs, planning=planning, **steps.for_job(config, configs), **draining)
    code = answer(call, outcomes)
    name = "plan" if planning else "provision"
    show_what_is_left(call, name, config.inventory, outcomes, source, where, variables, steps)
    return code or (DIFFERENT if planning and any(outcome.status == "changed" for outcome in outcomes) else FINE)


def _apply(
    call: Call, where: HostFlags, targets: list[Target], configs: HostConfigs, *, planning: bool, **more: Any
) -> list[HostOutcome]:
    job = Plan if planning else Provision
    outcomes = run_on_hosts(call, where, targets, lambda name: job(configs.by_host[name], **more), configs.files)
    show_run_summary(call.terminal, outcomes, planning=planning)
    return outcomes


@command(NO_HOSTS)
def rehearse(call: Call, source: ConfigFlags, variables: VariableFlags, flags: RehearseFlags) -> int:
    """Apply the configuration twice to a throwaway host. Exits 2 if anything changed again."""
    from hostagent.controller.fleet import rehearsal

    config, release = source.load(), rehearsal.release_name(flags.release)
    model = rehearsal.model_host(config.inventory, flags.like, variables.groups())
    configs = config.for_hosts([model], variables.var)

    def apply(target: Target, ssh_config: str) -> HostOutcome:
        where = HostFlags(ssh_config=ssh_config, verbose=flags.verbose)
        return _apply(call, where, [target], configs, planning=call.dry)[0]

    def drain(target: Target, ssh_config: str) -> None:
        run_on_hosts(call, HostFlags(ssh_config=ssh_config), [target], lambda _: Drain(call.dry), configs.files)

    def tell(text: str) -> None:
        call.terminal.say(f"\n{text}", "bold")

    done = rehearsal.rehearse(model, release, apply, drain, tell, once=call.dry)
    call.answer(hosts=[done.as_json()], release=release)
    call.terminal.say()
    for text, colour in done.remarks():
        call.terminal.say(text, colour)
    return FAILED if not done.last.succeeded else DIFFERENT if done.changed_again else FINE


@command()
def throwaway(call: Call, flags: ReleaseFlags) -> int:
    """Boot a blank host named demo, and open a shell here that can reach it. Leaving the shell removes the host."""
    from hostagent.controller.fleet.rehearsal import blank_host, release_name
    from hostagent.controller.fleet.throwaway.shell import run_shell

    name, release, output = "demo", release_name(flags.release), sys.stderr if call.as_json else sys.stdout
    if call.dry:
        call.terminal.say(f"Would boot {name}, a blank {release}.")
    else:
        with blank_host(release, name, call.terminal.say) as host:
            call.terminal.say(f"{name} is up: a blank {release}. Try `ssh {name}`, or `--hosts {name}`.")
            call.terminal.say(f"This shell is still on your own machine. `exit` removes {name}.")
            run_shell(host, output)
        call.terminal.say(f"{name} is gone.")
    call.answer(host=name, release=release)
    return FINE
