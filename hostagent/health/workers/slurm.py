"""This host as a Slurm node. slurmd keeps running: the controller does the draining."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name, read_line
from hostagent.system import commands, processes, stored, units

from .. import conditions
from . import Worker, _failure

UNIT, PREFIX = "slurmd.service", "hostagent: "
_CONFIGURATIONS = "/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"
_SECONDS = 30
_PATH = {"PATH": f"{commands.PATH}:/opt/slurm/bin"}


@dataclass(frozen=True)
class _Node:
    states: set[str]
    reason: str
    # Who gave the reason, and when.
    author: str
    since: str | None
    # Of `scontrol reboot nextstate=`.
    has_next_state: bool

    @property
    def is_drained_by_hostagent(self) -> bool:
        return "DRAIN" in self.states and self.reason.startswith(PREFIX)  # 24.11 keeps a reason after the resume


class Slurm(Worker):
    @classmethod
    def find(cls) -> list[Worker]:
        """A login node has Slurm's programs too, and no slurmd to run."""
        is_wanted = any(conditions.UNITS.glob(f"*.wants/{UNIT}")) or conditions.is_gated(UNIT)
        is_configured = any(map(os.path.exists, _CONFIGURATIONS)) or "--conf-server" in _options()
        return [cls("slurm", UNIT)] if (is_wanted and is_configured) or processes.command_line_of("slurmd") else []

    def state(self) -> Literal["running", "drained", "stopped"]:
        node = _node()
        if node.is_drained_by_hostagent:
            return "drained"
        if {"DRAIN", "FAIL", "FUTURE"} & node.states:
            return "stopped"
        # A node that merely did not answer comes back by itself.
        if "DOWN" in node.states and not node.reason.startswith(("Not responding", PREFIX)):
            return "stopped"
        return "running"

    def reason(self) -> str | None:
        node = _node()
        return node.reason.removeprefix(PREFIX) if node.is_drained_by_hostagent else None

    def taken_out_by(self) -> tuple[str, str] | None:
        node = _node()
        return (node.author, node.reason) if node.reason and not node.reason.startswith(PREFIX) else None

    def out_since(self) -> str | None:
        return _node().since

    def busy(self) -> bool:
        """A node whose jobs are all suspended calls itself idle."""
        return bool({"ALLOCATED", "MIXED", "COMPLETING"} & _node().states or self.jobs())

    def jobs(self) -> list[str]:
        return _ask("squeue", "--all", "--noheader", f"--nodelist={node_name()}", "--format=%j (job %i)").splitlines()

    def drain(self, reason: str) -> None:
        _update("state=drain", f"reason={PREFIX}" + reason.rstrip('"'))

    def resume(self) -> None:
        """Only `resume` brings a node up that a reboot left down, but it also cancels a reboot that is pending."""
        states = _node().states
        is_left_down = "DOWN" in states and not any(state.startswith("REBOOT") for state in states)
        _update("state=resume" if is_left_down else "state=undrain")

    def ready(self) -> bool:
        return not {"DOWN", "NOT_RESPONDING"} & _node().states

    def error(self) -> str | None:
        failure = _failure.failure_in(units.show(UNIT, _failure.PROPERTIES))
        return failure.error if failure else None

    def needs_restart(self) -> bool:
        failure = _failure.failure_in(units.show(UNIT, _failure.PROPERTIES))
        return bool(failure and failure.needs_restart)

    def strays(self) -> set[int]:
        """The processes are listed first, so that none can be of a job that is newer than the controller's answer."""
        jobs = {each: each.variable("SLURM_JOB_ID") for each in processes.everyone()}
        ended = set(filter(None, jobs.values()))
        for where in [f"--nodelist={node_name()}"], []:  # the whole cluster is asked only if there is doubt
            if ended:
                ended -= set(_ask("squeue", "--all", "--noheader", "--format=%A", *where).split())
        # What a Prolog or an Epilog has started is the site's own.
        return {each.pid for each, job in jobs.items() if job in ended and not each.variable("SLURM_SCRIPT_CONTEXT")}

    def keeps_its_drain(self) -> bool:
        return not _node().has_next_state


def drains_in_cluster() -> dict[str, str]:
    """Every node, with hostagent's reason where it has drained it. The earliest drain is first."""
    lines = _ask("sinfo", "--all", "--noheader", "--Node", "--format=%H|%N|%T|%E").splitlines()
    reasons = {}
    for line in sorted(lines):
        _, name, state, reason = line.split("|", 3)
        is_ours = "drain" in state and reason.startswith(PREFIX)
        reasons[name] = reason.removeprefix(PREFIX) if is_ours else ""
    return reasons


def node_name() -> str:
    """It need not be the host's."""
    if given := re.search(r"(?<![\w-])-N\s*([\w.-]+)", processes.command_line_of("slurmd") or _options()):
        return given[1]
    for name in host_name(), os.uname().nodename, "localhost":
        said = commands.run(["scontrol", "show", "aliases", name], check=False, env=_PATH, timeout=_SECONDS)
        if said.ok and said.stdout.strip():
            return said.stdout.split()[0]
    return host_name()


def _ask(*argv: str) -> str:
    environment = {"SLURM_TIME_FORMAT": "standard", **_PATH}
    if "SLURM_CONF" in os.environ:
        environment["SLURM_CONF"] = os.environ["SLURM_CONF"]
    said = commands.run(argv, check=False, env=environment, timeout=_SECONDS)
    if not said.ok:
        raise Failure(f"{argv[0]} failed: {said.tail(1)}", "Check the controller, munge, and the node's name.")
    return said.stdout


def _update(*settings: str) -> None:
    _ask("scontrol", "update", f"nodename={node_name()}", *settings)


def _options() -> str:
    drop_ins = (conditions.UNITS / f"{UNIT}.d").glob("*.conf")
    files = [Path("/etc/default/slurmd"), Path("/etc/sysconfig/slurmd"), *drop_ins]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(map(read_line, files)))


def _node() -> _Node:
    shown = _ask("scontrol", "show", "node", node_name())
    states = re.search(r"(?m)^\s+State=(\S+)", shown)
    if not states:
        raise Failure(f"Slurm does not know this node: {shown.strip()[:200]}", "Check NodeHostname in slurm.conf.")
    given = re.search(r"(?m)^\s+Reason=(.*?)(?: \[([^@\]]+)@([^\]]*)\])?$", shown)
    reason, author, when = given.groups() if given else ("", None, None)
    since = None
    with suppress(ValueError):
        since = stored.when(datetime.fromisoformat(str(when)).timestamp())
    has_next_state = bool(re.search(r"(?m)^\s+NextState=RESUME", shown))
    return _Node(set(re.findall(r"[A-Z_]+", states[1])), reason or "", author or "slurm", since, has_next_state)
