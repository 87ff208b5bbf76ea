"""facts, status, history and doctor."""

import os
from dataclasses import dataclass
from typing import Any

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Doctor, Facts, History, Job, Status
from hostagent.agent.views.runs import show_history
from hostagent.agent.views.status import show_status
from hostagent.base.errors import Failure
from hostagent.controller.config.behind import mark_behind
from hostagent.controller.config.load import Config
from hostagent.controller.report.terminal import hosts
from hostagent.controller.report.terminal.health import show_matrix
from hostagent.health.checks import known_names

from ._command import Call, comma_list, command, flag, warn, whole_number
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, answer, ask_this_machine, run_on_hosts, show_what_is_left


@dataclass(frozen=True)
class DoctorFlags:
    check: str | None = flag("The checks to run, comma-separated. Default: all.")
    dir: str | None = flag("The folder that o_direct and free_space examine. Default: /var/tmp.")


@dataclass(frozen=True)
class HistoryFlags:
    last: str = flag("How many runs to give for each host. Default: 100.", "100")


@command(NO_HOSTS)
def facts(call: Call, source: ConfigFlags, where: HostFlags) -> int:
    """Show host information."""
    return _ask(call, source, where, Facts())


@command(NO_HOSTS)
def status(call: Call, source: ConfigFlags, where: HostFlags) -> int:
    """Show each host's last run and newest benchmark, and name the hosts that are behind."""
    return _ask(call, source, where, Status())


@command(NO_HOSTS)
def history(call: Call, source: ConfigFlags, where: HostFlags, flags: HistoryFlags) -> int:
    """Show past runs, with who made each and what it changed, and each time that the host was out."""
    return _ask(call, source, where, History(whole_number("last", flags.last)), flags)


@command(NO_HOSTS)
def doctor(call: Call, source: ConfigFlags, where: HostFlags, flags: DoctorFlags) -> int:
    """Validate the environment. Each failure comes with its fix."""
    source.extensions()
    names = [] if flags.check is None else known_names(comma_list("check", flags.check))
    folder = flags.dir or "/var/tmp"
    folder = folder if where.hosts else os.path.abspath(os.path.expanduser(folder))
    return _ask(call, source, where, Doctor(names, folder), flags)


def _ask(call: Call, source: ConfigFlags, where: HostFlags, job: Job, *flags: Any) -> int:
    if where.hosts is None:
        outcomes = ask_this_machine(call, source, where, job)
    else:
        outcomes = run_on_hosts(call, where, where.targets(source.inventory()), lambda _: job, source.extensions())
    answered = [outcome for outcome in outcomes if outcome.status == "ok" or outcome.answers[job.answers[0]]]
    compared = _compare(source, where, answered) if job.command == "status" else None
    code = answer(call, outcomes)
    if job.command == "status" and len(outcomes) > 1 and answered and not where.verbose:
        hosts.show_fleet_status(call.terminal, answered)
    elif job.command == "doctor" and len(outcomes) > 1 and answered and not where.verbose:
        show_matrix(call.terminal, {outcome.host: outcome.answers["checks"] for outcome in answered}, {})
    else:
        show = {"facts": hosts.show_facts, "status": show_status, "doctor": hosts.show_checks}
        hosts.show_each(call.terminal, answered, (show | {"history": show_history})[job.command])
    if compared:
        hosts.show_behind(call.terminal, compared, answered)
    if where.hosts and code:
        show_what_is_left(call, job.command, source.inventory(), outcomes, source, where, *flags)
    return code


def _compare(source: ConfigFlags, where: HostFlags, outcomes: list[HostOutcome]) -> str | None:
    """Gives the configuration's name, if there is one to be behind. A fault in it must not hide the hosts' answers."""
    if not any(where.hosts or outcome.answers["applied"] for outcome in outcomes):
        return None
    try:
        path, document, _ = source.read()
        if not document.get("step"):
            return None
        where.add_inventories((config := Config(path)).inventory)
        return mark_behind(config, outcomes)
    except Failure as failure:
        warn(f"it is not known which hosts are behind: {failure}")
        return None
