"""health."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.engine.step_ids import roles_in
from hostagent.agent.jobs import Admission, HealthCheck
from hostagent.agent.views.health import show_health
from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name
from hostagent.controller.config.inventory import Target
from hostagent.controller.report.terminal.health import show_matrix
from hostagent.system.files import Files

from ._command import DIFFERENT, FAILED, FINE, Call, choice, command, flag
from ._hosts import (
    NO_HOSTS,
    ConfigFlags,
    HostFlags,
    VariableFlags,
    answer,
    ask_this_machine,
    run_on_hosts,
    show_what_is_left,
)


@dataclass(frozen=True)
class HealthFlags:
    level: str = flag("quick, or full, which also measures the storage and the GPUs.", "quick")
    learn: str | None = flag("Write a `health` step to this file, with what most of the hosts have and measure.")
    gate: bool = flag("On a host, for a job's hook: also act, and exit 0 only if it may take work.", False)

    def output(self) -> Path | None:
        if self.learn is None:
            return None
        from hostagent.health.learning import HEAD

        path = Path(self.learn).expanduser()
        if not path.parent.is_dir() or path.is_dir():
            raise Failure(f"--learn: {path} cannot be written.", "Name a file in a folder that exists.")
        if path.is_file() and (text := path.read_bytes()) and not text.startswith(HEAD.encode()):
            raise Failure(f"--learn: {path} exists, and --learn did not write it.", "Give another path.")
        return path


@command(NO_HOSTS)
def health(call: Call, source: ConfigFlags, where: HostFlags, variables: VariableFlags, flags: HealthFlags) -> int:
    """Say whether each host is fit for work. It steers no worker. Exits 2 if one is unfit, and 1 if one is unknown."""
    from hostagent.controller.fleet.acceptance import compare

    if flags.gate:
        return _admission(call, source, where, flags)
    level, output, inventory = choice("level", flags.level, ["quick", "full"]), flags.output(), source.inventory()
    if call.dry and level == "full":
        raise Failure("the full level has no dry run.", "It loads the disks and the GPUs: run it without --dry.")
    here = where.hosts is None and (where.local or not inventory.hosts)
    groups = variables.groups()
    targets = [inventory.unlisted(Target(host_name()), groups)] if here else where.targets(inventory, groups)
    configs = _configs(source, targets, variables)

    def ask(names: Sequence[str]) -> list[HostOutcome]:
        jobs = {name: HealthCheck(level, configs.get(name), bool(source.config or source.preset)) for name in names}
        if here:
            return ask_this_machine(call, source, where, jobs[names[0]])
        chosen = [target for target in targets if target.name in jobs]
        return run_on_hosts(call, where, chosen, jobs.__getitem__, source.extensions())

    healths = compare(outcomes := ask([target.name for target in targets]), ask)
    if output and healths and not call.dry:
        from hostagent.health.learning import learnt_step

        Files().write(str(output.resolve()), learnt_step(healths))
    code = answer(call, outcomes)
    said = {outcome.host: outcome.answers["health"] for outcome in outcomes if outcome.host in healths}
    verdicts = {host: each.verdict for host, each in healths.items()}
    for host in said if len(outcomes) == 1 or where.verbose else ():
        show_health(call.terminal, host, said[host])
    if len(outcomes) > 1 and said:
        show_matrix(call.terminal, {host: each["checks"] for host, each in said.items()}, verdicts)
    if output and healths and not call.dry:
        call.terminal.say(f"Wrote {output}")
    show_what_is_left(call, "health", inventory, outcomes, source, where, variables, flags)
    return DIFFERENT if "unfit" in verdicts.values() else code or (FAILED if "unknown" in verdicts.values() else FINE)


def _admission(call: Call, source: ConfigFlags, where: HostFlags, flags: HealthFlags) -> int:
    if where.hosts or call.dry or flags != HealthFlags(gate=True):
        raise Failure("--gate acts on this host, by its own `health` step.", "Give it alone.")
    outcomes = ask_this_machine(call, source, where, Admission())
    return answer(call, outcomes) or (FINE if outcomes[0].answers["may_work"] else DIFFERENT)


def _configs(source: ConfigFlags, targets: Sequence[Target], variables: VariableFlags) -> dict[str, HostConfig]:
    """For each host, if the configuration has a `health` step."""
    if not source.read()[1].get("step"):
        return {}
    config = source.load()
    return config.unchecked(targets, variables.var) if "health" in roles_in(config.steps) else {}
