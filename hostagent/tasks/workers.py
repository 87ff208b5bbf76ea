"""drain and resume."""

from dataclasses import dataclass
from typing import Any

from hostagent.agent.jobs import Drain, Job, Resume
from hostagent.agent.views.status import show_workers

from ._command import DIFFERENT, Call, command, flag, whole_number
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, answer, run_on_hosts, show_what_is_left


@dataclass(frozen=True)
class DrainFlags:
    timeout: str = flag("Seconds to wait for builds; they are never cut short by it. Default: no limit.", "0")
    reason: str = flag("Why. It is shown wherever the drain is.", "")


@dataclass(frozen=True)
class ResumeFlags:
    mended: bool = flag("Forget the errors that the kernel and the links have counted so far.", False)


@command(NO_HOSTS)
def drain(call: Call, source: ConfigFlags, where: HostFlags, flags: DrainFlags) -> int:
    """Let the hosts' jobs finish, and keep their workers out until resume. Exits 1 if a job was cut."""
    job = Drain(call.dry, whole_number("timeout", flags.timeout, least=0), flags.reason)
    return _steer(call, source, where, job, flags)


@command(NO_HOSTS)
def resume(call: Call, source: ConfigFlags, where: HostFlags, flags: ResumeFlags) -> int:
    """Undo drain, and end a quarantine. An unfit host stays out, and gives exit code 2."""
    return _steer(call, source, where, Resume(call.dry, mended=flags.mended), flags)


def _steer(call: Call, source: ConfigFlags, where: HostFlags, job: Job, *flags: Any) -> int:
    targets = where.targets(inventory := source.inventory())
    code = answer(call, outcomes := run_on_hosts(call, where, targets, lambda _: job, source.extensions()))
    show_workers(call.terminal, outcomes)
    show_what_is_left(call, job.command, inventory, outcomes, source, where, *flags)
    unfit = any((outcome.answers.get("health") or {}).get("verdict") == "unfit" for outcome in outcomes)
    return code or DIFFERENT * unfit
