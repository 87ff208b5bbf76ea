"""exec."""

from dataclasses import dataclass

from hostagent.base.errors import Failure
from hostagent.controller.report.terminal.outputs import show_outputs

from ._command import FINE, Call, command, flag
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, answer, show_retry


@dataclass(frozen=True)
class ExecFlags:
    run: str | None = flag("The command, for bash. Its input is closed.")
    sudo: bool = flag("Run it as root. Default: as the user who logs in.", False)


@command(NO_HOSTS)
def exec(call: Call, source: ConfigFlags, where: HostFlags, flags: ExecFlags) -> int:
    """Run a command on hosts. Like outputs are shown once."""
    from hostagent.controller.fleet.execution import execute

    if not (flags.run or "").strip():
        raise Failure("--run is missing.", "Give the command in quotes, such as --run 'uname -r'.")
    targets = where.targets(inventory := source.inventory())
    options, names = where.options(len(targets)), [target.name for target in targets]
    if call.dry:
        call.terminal.say(f"Would run `{flags.run}` on {', '.join(names)}.")
        call.answer(hosts=[{"host": name, "status": "skipped"} for name in names])
        return FINE
    outcomes = execute(targets, options, str(flags.run), sudo=flags.sudo)
    code = answer(call, outcomes)
    show_outputs(call.terminal, outcomes)
    show_retry(call, "exec", inventory, outcomes, source, where, flags)
    return code
