"""pod.env, pod.sync, pod.check and pod.bench."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._cases import CaseFlags, list_cases, seconds
from ._command import FAILED, FINE, Call, comma_list, command, flag, warn, whole_number
from ._hosts import NO_HOSTS, ConfigFlags, SshFlags, answer

if TYPE_CHECKING:
    from hostagent.controller.pod.settings import Pod


@dataclass(frozen=True)
class PodFlags:
    main: str | None = flag("The host that has the data and starts the job. Default: this machine.")
    home: str | None = flag("The job's folder, the same on every host.")
    partition: str | None = flag("A Graphcore V-IPU partition.")
    interface: str | None = flag("The main host's interface for MPI and NCCL. Default: the one that reaches the hosts.")
    parallel: str = flag("Hosts at once. Default: 32.", "32")


@dataclass(frozen=True)
class EnvFlags:
    hostfile: str | None = flag("Also write an MPI hostfile here.")
    slots: str | None = flag("Ranks for each host in the hostfile. Default: the main host's GPUs, or 1.")


@dataclass(frozen=True)
class TreeFlags:
    folder: Sequence[str] = flag("A folder, in place of those in [pod]. Repeatable.", ())
    checksum: bool = flag("Compare contents, not sizes and times.", False)

    def overrides(self) -> dict[str, Any]:
        return {"sync": list(self.folder), "sync_if_present": []} if self.folder else {}


@dataclass(frozen=True)
class SyncFlags:
    dry_run: bool = flag("List what would change, and change nothing. So does Invoke's --dry.", False)
    delete: bool = flag("Remove what the main host lacks from the synced folders.", False)
    direct: bool = flag("Send everything from the main host.", False)


@dataclass(frozen=True)
class StartFlags:
    lead: str | None = flag("Seconds for the hosts to prepare. Default: 15, and 5 for each GiB on each host.")
    slot: str | None = flag("Seconds from one sample's start to the next.")


@contextlib.contextmanager
def _pod(source: ConfigFlags, login: SshFlags, flags: PodFlags, **more: Any) -> Iterator["Pod"]:
    from hostagent.controller.fleet.shell import Shells
    from hostagent.controller.pod.settings import Pod, Settings

    _, document, inventory = source.read()
    overrides = {
        "main": flags.main,
        "home": flags.home,
        "interface": flags.interface,
        "vipu_partition": flags.partition,
    }
    settings = Settings.read(document.get("pod", {}), overrides | {"hosts": login.selectors(inventory)} | more)
    with Shells(dataclasses.replace(login.options(), parallel=whole_number("parallel", flags.parallel))) as shells:
        yield Pod(settings, inventory, shells)


@command({"env": {}})
def env(call: Call, source: ConfigFlags, login: SshFlags, flags: PodFlags, own: EnvFlags) -> int:
    """Print a multi-host job's variables: eval "$(hostagent pod.env)"."""
    from hostagent.controller.pod.environment import make_cache, work_out
    from hostagent.controller.report.output import write_output

    try:
        slots = None if own.slots is None else whole_number("slots", own.slots)
        with _pod(source, login, flags) as pod:
            environment = work_out(pod)
            if not call.dry:
                make_cache(pod, environment)
        if own.hostfile and not call.dry:
            write_output(own.hostfile, environment.hostfile(slots))
    except BaseException:
        if not call.as_json:
            print("false", flush=True)  # `eval` of nothing would succeed
        raise
    for note in environment.notes:
        warn(note)
    if not call.as_json:
        sys.stdout.buffer.write(os.fsencode(environment.exports()))
    hosts = [{"host": name, "address": str(address)} for name, address in environment.network.addresses.items()]
    call.answer(env=environment.variables, hosts=hosts, notes=environment.notes)
    return FINE


@command(NO_HOSTS)
def sync(call: Call, source: ConfigFlags, login: SshFlags, flags: PodFlags, what: TreeFlags, own: SyncFlags) -> int:
    """Copy the pod's folders from the main host to the others, which pass them on."""
    from hostagent.controller.pod.sync import Sync, trees_to_sync
    from hostagent.controller.pod.view import show_sync
    from hostagent.controller.report.terminal.progress import ProgressView

    dry, outcomes = call.dry or own.dry_run, []
    with _pod(source, login, flags, **what.overrides()) as pod:
        trees = trees_to_sync(pod)
        for note in (notes := [*trees.notes, *trees.doubts]):
            call.terminal.say(note, "yellow")
        if trees.folders and pod.others:
            with ProgressView(call.terminal, [it.name for it in pod.others], planning=dry, verbose=False) as view:
                work = Sync(pod, trees, view, delete=own.delete, checksum=what.checksum)
                outcomes = work.run(dry=dry, relay=not own.direct)
    code = answer(call, outcomes, folders=trees.folders, dry_run=dry, notes=notes)
    show_sync(call.terminal, outcomes, pod.main.name, dry)
    return code


@command(NO_HOSTS)
def check(call: Call, source: ConfigFlags, login: SshFlags, flags: PodFlags, what: TreeFlags) -> int:
    """Check names, SSH, clocks, drivers, Python and the trees, and start a rank on each host."""
    from hostagent.controller.pod.check import PodCheck
    from hostagent.controller.pod.view import show_readiness

    with _pod(source, login, flags, **what.overrides()) as pod:
        outcomes = PodCheck(pod, checksum=what.checksum).run()
    code = answer(call, outcomes)
    show_readiness(call.terminal, outcomes)
    return code


@command({"hosts": [], "totals": []})
def bench(call: Call, source: ConfigFlags, login: SshFlags, flags: PodFlags, case: CaseFlags, own: StartFlags) -> int:
    """Run the storage benchmark on all hosts from a common start: the test of a shared file system."""
    from hostagent.controller.pod.bench import default_timing, run_everywhere, save_each, totals
    from hostagent.controller.pod.view import show_bench

    cases = case.cases()
    if call.dry:
        return list_cases(call, cases)
    folder = dataclasses.replace(case, out=f"{case.out}/").output() if case.out else None
    with _pod(source, login, flags) as pod:
        lead, slot = default_timing(cases, len(pod.everyone))
        given = dataclasses.asdict(case) | {"out": None, "slot": seconds("slot", own.slot) if own.slot else slot}
        given["dir"] = case.dir and comma_list("dir", case.dir)
        outcomes = run_everywhere(pod, given, seconds("lead", own.lead) if own.lead else lead, call.terminal.say)
    saved = save_each(outcomes, folder) if folder else []
    code = answer(call, outcomes, totals=(sums := totals(outcomes)))
    show_bench(call.terminal, outcomes, sums, cases, saved)
    return code or (FAILED if any(it["reason"] and it["overlap"] is not None for it in sums) else FINE)
