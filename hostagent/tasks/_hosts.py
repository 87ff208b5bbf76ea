"""The flags that choose a configuration and its hosts, and running a job on those hosts."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from hostagent.agent.engine.events import Event, Events
from hostagent.agent.engine.outcome import HostEnded, HostOutcome
from hostagent.agent.jobs import Job, Session, run_job
from hostagent.base.errors import Failure
from hostagent.base.paths import PACKAGE
from hostagent.base.registry import use_extensions
from hostagent.base.sysfs import host_name
from hostagent.controller.config.host_list import read_host_list
from hostagent.controller.config.inventory import Inventory, Target
from hostagent.controller.config.load import DEFAULT_FILE, Config, config_path, read_document, read_inventory
from hostagent.controller.fleet.links import LINKS
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.rollout import Rollout
from hostagent.controller.fleet.ssh.prompts import Prompts
from hostagent.controller.report.terminal.failures import abridged, show_failures
from hostagent.controller.report.terminal.progress import ProgressView

from ._command import FAILED, FINE, Call, choice, comma_list, flag, warn, whole_number

NO_HOSTS: Mapping[str, Any] = {"hosts": []}


@dataclass(frozen=True)
class ConfigFlags:
    config: str | None = flag("The configuration file. Default: hostagent.toml.")
    preset: str | None = flag("A ready configuration, such as bench-host.")

    def load(self) -> Config:
        return Config(config_path(self.config, self.preset), warn)

    def read(self, *, optional: bool = True) -> tuple[Path, dict[str, Any], Inventory]:
        """For commands that need no steps, and perhaps no file either."""
        if optional and not (self.config or self.preset or DEFAULT_FILE.exists()):
            return DEFAULT_FILE, {}, Inventory()
        use_extensions(path := config_path(self.config, self.preset))
        return path, (document := read_document(path)), read_inventory(path, document)

    def inventory(self) -> Inventory:
        return self.read()[2]

    def extensions(self) -> dict[str, Path]:
        """The user's checks, probes and the like, by their names in a bundle. The file itself is not read."""

        path = Path(self.config or "hostagent.toml").expanduser()
        return use_extensions(path) if path.exists() and not self.preset else {}


@dataclass(frozen=True)
class VariableFlags:
    var: Sequence[str] = flag("Override a variable: name=value. Repeatable.", ())
    group: Sequence[str] = flag("The groups of a host that [hosts] does not list.", ())

    def groups(self) -> list[str]:
        return [group for written in self.group for group in comma_list("group", written)]


@dataclass(frozen=True)
class SshFlags:
    """Every command that reaches a host has these."""

    hosts: str | None = flag("Names, groups or globs, comma-separated. !NAME leaves out; @FILE or @- reads a list.")
    ssh_config: str | None = flag("An SSH configuration file, as for ssh -F.")
    transport: str = flag("auto, fabric or openssh. auto is fabric, or openssh where the login needs it.", "auto")
    boot_wait: str | None = flag("Seconds to wait for a boot. Default: 10, 900 after a reboot, 1800 in reimage.")
    accept_new_keys: bool = flag("Trust the key of a host never seen.", False)
    rekey: bool = flag("Replace the key of the hosts named with --hosts.", False)

    def options(self) -> Options:
        if self.rekey and self.hosts is None:
            raise Failure("--rekey needs --hosts.", "Name the hosts that were re-imaged.")
        ssh_config = self.ssh_config and os.path.expanduser(self.ssh_config)
        if ssh_config and ssh_config != "none" and not os.path.exists(ssh_config):
            raise Failure(f"--ssh-config: there is no {ssh_config}.", "Check the path.")
        # Not `local`, which would do each host's job on this machine.
        transport = choice("transport", self.transport, ["auto", *(name for name in LINKS.names() if name != "local")])
        boot_wait = None if self.boot_wait is None else whole_number("boot-wait", self.boot_wait, 0)
        return Options(ssh_config, transport, self.accept_new_keys, self.rekey, boot_wait=boot_wait)

    def add_inventories(self, inventory: Inventory) -> None:
        """Those of Ansible's that --hosts names."""
        if files := [item for item in _ansible_files(self.hosts or "*") if item.startswith("@")]:
            _selectors(",".join(files), inventory)

    def selectors(self, inventory: Inventory) -> list[str] | None:
        """For a table's `hosts`, which cannot name a list in a file."""
        if self.hosts is None:
            return None
        if files := _ansible_files(self.hosts):
            fix = f'Write inventory = "{files[0].lstrip("!@")}" in the configuration, and name its groups.'
            raise Failure("this command takes no Ansible inventory in --hosts.", fix)
        selectors, aliases = _selectors(self.hosts, inventory)
        return [target.name for target in inventory.select(selectors, (), aliases)] if aliases else selectors


@dataclass(frozen=True)
class HostFlags(SshFlags):
    local: bool = flag("Work on this machine, with no SSH.", False)
    parallel: str | None = flag("Hosts at once, or a share such as 10%. Default: 32, and 10% with --drain.")
    batch: str | None = flag("Go in batches of this many hosts, or of a share such as 10%.")
    max_fail: str | None = flag("Failures allowed, such as 2 or 5%, before the remaining hosts are skipped.")
    host_timeout: str | None = flag("Seconds after which a host is left to finish its step alone.")
    verbose: bool = flag("Show every step, diff and line of output.", False)

    def options(self, hosts: int = 1) -> Options:
        return replace(
            super().options(),
            parallel=_number_of_hosts("parallel", self.parallel, hosts, least=1) or Options.parallel,
            batch=_number_of_hosts("batch", self.batch, hosts, least=1),
            max_fail=_number_of_hosts("max-fail", self.max_fail, hosts, least=0),
            host_timeout=None if self.host_timeout is None else whole_number("host-timeout", self.host_timeout),
        )

    def targets(self, inventory: Inventory, groups: Sequence[str] = ()) -> list[Target]:

        if self.local and self.hosts is not None:
            raise Failure("--local and --hosts do not go together.", "Give one.")
        if self.local:
            return [inventory.unlisted(Target(host_name()), groups)]
        if self.hosts is None and not inventory.hosts:
            raise Failure("no host is named.", "Give --hosts, add [hosts], or give --local for this machine.")
        selectors, aliases = _selectors("*" if self.hosts is None else self.hosts, inventory)
        while inventory.warnings:
            warn(inventory.warnings.pop(0))
        return inventory.select(selectors, groups, aliases)


def _number_of_hosts(name: str, written: str | None, hosts: int, least: int) -> int | None:
    if written is None:
        return None
    text = str(written).strip()
    if not text.endswith("%"):
        return whole_number(name, text, least)
    return max(whole_number(name, text[:-1], least) * hosts // 100, least)


def _items(written: str) -> list[str]:
    is_one_file = written.startswith("@") and os.path.exists(written[1:])  # its name may hold a comma
    return [written] if is_one_file else comma_list("hosts", written)


def _ansible_files(written: str) -> list[str]:
    """The items of --hosts that name an Ansible inventory."""
    if not (files := [item for item in _items(written) if item.startswith(("@", "!@")) and item.lstrip("!@")]):
        return []
    from hostagent.controller.config.ansible import is_inventory

    return [item for item in files if is_inventory(Path(item.partition("@")[2]).expanduser())]


def _selectors(written: str, inventory: Inventory) -> tuple[list[str], dict[str, set[str]]]:
    selectors: list[str] = []
    aliases: dict[str, set[str]] = {}
    files = _ansible_files(written)
    items = [item for item in _items(written) if item not in files]

    among = Inventory()
    for item in files:
        from hostagent.controller.config.ansible import read_ansible

        sign, _, source = item.partition("@")
        brought = read_ansible(Path(source).expanduser(), Path())
        if sign:
            aliases |= {name: {name, str(host.address)} for name, host in brought.hosts.items()}
            selectors += [f"!{name}" for name in brought.hosts]
        else:
            inventory.add(brought)
            among.add(brought)
            # Names beside an inventory choose among its hosts.
            selectors += brought.hosts if all(each.startswith("!") for each in items) else ()
    for item in items:
        if item.startswith(("@", "!@")):
            sign, _, source = item.partition("@")
            listed, warnings = read_host_list(source, inventory, aliases, unwanted=bool(sign))
            selectors += [sign + selector for selector in listed]
            for warning in warnings:
                warn(warning)
        else:
            selectors += among.narrowed(item) if among.hosts and not item.startswith("!") else [item]
    return selectors, aliases


def run_on_hosts(
    call: Call,
    where: HostFlags,
    targets: Sequence[Target],
    job_for: Callable[[str], Job],
    files: Mapping[str, Path] | None = None,
    listener: Callable[[str, Event], None] = lambda *_: None,
    make_rollout: Callable[..., Rollout] = Rollout,
) -> list[HostOutcome]:
    """`listener` also hears each host's events. If it raises, that host fails."""
    options = where.options(len(targets))
    jobs = {target.name: replace(job_for(target.name), verbose=where.verbose) for target in targets}
    planning = any(job.command in ("plan", "plan_bake") for job in jobs.values())
    is_draining = any(getattr(job, "drain", False) for job in jobs.values())
    if is_draining:
        parallel = options.parallel if where.parallel else max(len(targets) // 10, 1)
        options = replace(options, draining=True, parallel=parallel)
    with ProgressView(call.terminal, list(jobs), planning=planning, verbose=where.verbose) as view:

        def watch(host: str, event: Event) -> None:
            view(host, event)
            listener(host, event)

        rollout = make_rollout(options, files or {}, watch, Prompts(view.paused))
        in_turn = rollout.idle_first(targets) if is_draining else targets
        on_interrupt = partial(view.say, "Stopping after each host's step. Ctrl-C again to leave.")
        outcomes = {outcome.host: outcome for outcome in rollout.run(in_turn, jobs, on_interrupt)}
    return [outcomes[target.name] for target in targets]


def ask_this_machine(call: Call, source: ConfigFlags, where: HostFlags, job: Job) -> list[HostOutcome]:
    """Run a job that only looks, as the current user."""
    source.extensions(), where.options()
    began, outcome = time.monotonic(), job.blank_outcome(host_name())
    view = partial(ProgressView(call.terminal, [outcome.host], planning=False, verbose=where.verbose), outcome.host)
    run_job(job, Session(Events(outcome.hear, view), PACKAGE.parent, lambda: False))
    outcome.seconds = time.monotonic() - began
    view(HostEnded(outcome))
    return [outcome]


def answer(call: Call, outcomes: Sequence[HostOutcome], **more: Any) -> int:
    """The JSON document, if it was asked for. Gives the exit code."""
    call.answer(hosts=[outcome.as_json() for outcome in outcomes], **more)
    return FINE if all(outcome.succeeded for outcome in outcomes) else FAILED


def show_what_is_left(
    call: Call, name: str, inventory: Inventory, outcomes: Sequence[HostOutcome], *flags: Any
) -> None:
    """After a run on several hosts: the failures, and the command `name` with the same flags for just those hosts."""
    if len(outcomes) > 1 and (left := [outcome for outcome in outcomes if not outcome.succeeded]):
        show_failures(call.terminal, left)
        show_retry(call, name, inventory, outcomes, *flags)


def show_retry(call: Call, name: str, inventory: Inventory, outcomes: Sequence[HostOutcome], *flags: Any) -> None:
    if len(outcomes) > 1 and (left := [outcome for outcome in outcomes if not outcome.succeeded]):
        written = next((group.hosts for group in flags if isinstance(group, SshFlags)), None)
        files = [item for item in _ansible_files(written or "*") if item.startswith("@")]
        names = (outcome.host if files else inventory.selector_of(outcome.host) for outcome in left)
        hosts = ",".join([*files, *abridged(names)])
        words = [*["--dry"] * (call.dry and name != "plan"), name, "--hosts", hosts]
        for group in flags:
            for field in fields(group):
                value, option = getattr(group, field.name), f"--{field.name.replace('_', '-')}"
                if value not in (field.default, None) and field.name != "hosts":
                    for each in value if isinstance(value, list | tuple) else [value]:
                        words += [option] if each is True else [option, each]
        call.terminal.say()
        call.terminal.say(f"To retry those: {_program()} {shlex.join(words)}")


def _program() -> str:
    """As it was typed. `./run` hands Invoke its folder."""
    if sys.argv[1:2] == ["--search-root"]:
        run = os.path.relpath(os.path.join(sys.argv[2], "run"))
        return shlex.quote(run if os.sep in run else f"./{run}")
    return "invoke" if os.path.basename(sys.argv[0]) in ("invoke", "inv") else "hostagent"
