"""The flags that choose a configuration and its hosts, and running a job on those hosts."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..agent.errors import Failure
from ._command import FAILED, FINE, Call, comma_list, flag, whole_number

if TYPE_CHECKING:
    from ..config.inventory import Inventory, Target
    from ..config.load import Config
    from ..fleet.options import Options

NO_HOSTS: Mapping[str, Any] = {"hosts": []}


@dataclass(frozen=True)
class ConfigFlags:
    config: str | None = flag("The configuration file. Default: hostagent.toml.")
    preset: str | None = flag("A ready configuration, such as bench-host.")

    def load(self) -> "Config":
        from ..config.load import Config, config_path

        return Config(config_path(self.config, self.preset))

    def inventory(self) -> "Inventory":
        """For commands that need no steps, and no file either."""
        from ..config.inventory import Inventory
        from ..config.load import DEFAULT_FILE, config_path, read_document, read_inventory

        if not (self.config or self.preset or DEFAULT_FILE.exists()):
            return Inventory()
        path = config_path(self.config, self.preset)
        return read_inventory(path, read_document(path))


@dataclass(frozen=True)
class VariableFlags:
    var: Sequence[str] = flag("Override a variable: name=value. Repeatable.", ())
    group: Sequence[str] = flag("The groups of a host that [hosts] does not list.", ())

    def groups(self) -> list[str]:
        return [group for written in self.group for group in comma_list("group", written)]


@dataclass(frozen=True)
class HostFlags:
    hosts: str | None = flag("Names, groups or globs, comma-separated.")
    local: bool = flag("This machine.", False)
    ssh_config: str | None = flag("As ssh -F.")
    parallel: str = flag("Hosts at once. Default: 32.", "32")
    accept_new_keys: bool = flag("Trust the key of a host never seen.", False)
    rekey: bool = flag("Replace the key of the hosts named with --hosts.", False)
    verbose: bool = flag("Show every step, diff and line of output.", False)

    def options(self) -> "Options":
        from ..fleet.options import Options

        if self.rekey and self.hosts is None:
            raise Failure("--rekey needs --hosts.", "Name the hosts that were re-imaged.")
        ssh_config = self.ssh_config and os.path.expanduser(self.ssh_config)
        if ssh_config and ssh_config != "none" and not os.path.exists(ssh_config):
            raise Failure(f"--ssh-config: there is no {ssh_config}.", "Check the path.")
        return Options(ssh_config, self.accept_new_keys, self.rekey, whole_number("parallel", self.parallel))

    def targets(self, inventory: "Inventory", groups: Sequence[str] = ()) -> list["Target"]:
        from ..config.inventory import Target

        if self.local and self.hosts is not None:
            raise Failure("--local and --hosts do not go together.", "Give one.")
        if self.local:
            return [inventory.unlisted(Target(local_name()), groups)]
        if self.hosts is None and not inventory.hosts:
            raise Failure("no host is named.", "Give --hosts, add [hosts], or give --local for this machine.")
        return inventory.select(["*"] if self.hosts is None else comma_list("hosts", self.hosts), groups)


def local_name() -> str:
    return os.uname().nodename.partition(".")[0]


def run_on_hosts(
    call: Call,
    where: HostFlags,
    targets: Sequence["Target"],
    jobs: Mapping[str, Mapping[str, Any]],
    files: Mapping[str, Path] | None = None,
) -> list[dict[str, Any]]:
    from ..fleet.prompts import Prompts
    from ..fleet.rollout import Rollout
    from ..report.progress import Progress

    options, planning = where.options(), any(job["command"] == "plan" for job in jobs.values())
    with Progress(call.terminal, list(jobs), planning=planning, verbose=where.verbose) as progress:
        rollout = Rollout(options, files or {}, progress, Prompts(progress.paused))
        return rollout.run(
            targets, jobs, lambda: progress.say("Stopping after each host's step. Ctrl-C again to leave.")
        )


def ask_hosts(call: Call, source: ConfigFlags, where: HostFlags, job: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Run a job that only looks. This machine is the default, and is asked as the current user."""
    if where.hosts is not None:
        targets = where.targets(source.inventory())
        return run_on_hosts(call, where, targets, {target.name: job for target in targets})
    from ..agent.events import Events, RunRecord
    from ..agent.paths import PACKAGE
    from ..boot.jobs import Session, run_job
    from ..fleet.rollout import host_entry
    from ..report.progress import Progress

    where.options()
    began, record, name = time.monotonic(), RunRecord(), local_name()
    progress = Progress(call.terminal, [name], planning=False, verbose=where.verbose)
    run_job(job, Session(Events(record, lambda event: progress(name, event)), PACKAGE.parent, lambda: False))
    entry = host_entry(name, job, record, time.monotonic() - began)
    progress(name, {"event": "host-ended", "entry": entry})
    return [entry]


def exit_code(entries: Sequence[Mapping[str, Any]]) -> int:
    return FINE if all(entry["status"] in ("ok", "changed") for entry in entries) else FAILED
