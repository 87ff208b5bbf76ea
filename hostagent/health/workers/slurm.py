"""This host as a Slurm node. slurmd keeps running: the controller does the draining."""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Literal

from ...base.errors import Failure
from ...base.sysfs import host_name, read_line
from ...system import commands, stored
from .. import holds
from . import Worker

UNIT, PREFIX = "slurmd.service", "hostagent: "
_CONFIGURATIONS = "/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"
_SECONDS = 30
_PATH = {"PATH": f"{commands.PATH}:/opt/slurm/bin"}


class Slurm(Worker):
    @classmethod
    def find(cls) -> list[Worker]:
        """A login node has Slurm's programs too, and no slurmd to run."""
        wanted = any(holds.UNITS.glob(f"*.wants/{UNIT}")) or (holds.UNITS / f"{UNIT}.d" / holds.GATE_DROP_IN).exists()
        configured = any(map(os.path.exists, _CONFIGURATIONS)) or "--conf-server" in _options()
        return [cls("slurm", UNIT)] if (wanted and configured) or _running_slurmd() else []

    def state(self) -> Literal["running", "drained", "stopped"]:
        states, reason, _ = _node()
        if "DRAIN" in states and reason.startswith(PREFIX):
            return "drained"
        # A node that merely did not answer comes back by itself.
        is_out = {"DRAIN", "FAIL", "FUTURE"} & states or (
            "DOWN" in states and not reason.startswith(("Not responding", PREFIX))
        )
        return "stopped" if is_out else "running"

    def reason(self) -> str | None:
        states, reason, _ = _node()  # Slurm 24.11 keeps a reason after the resume
        return reason.removeprefix(PREFIX) if "DRAIN" in states and reason.startswith(PREFIX) else None

    def taken_out_by(self) -> tuple[str, str] | None:
        _, reason, who = _node()
        return (who, reason) if reason and not reason.startswith(PREFIX) else None

    def out_since(self) -> str | None:
        when = re.search(r"(?m)^\s+Reason=.*@([\d-]+T[\d:]+)\]$", _ask("scontrol", "show", "node", _name()))
        return stored.when(datetime.fromisoformat(when[1]).timestamp()) if when else None

    def busy(self) -> bool:
        return bool({"ALLOCATED", "MIXED", "COMPLETING"} & _node()[0])

    def drain(self, reason: str) -> None:
        _ask("scontrol", "update", f"nodename={_name()}", "state=drain", f"reason={PREFIX}{reason.rstrip(chr(34))}")

    def resume(self) -> None:
        _ask("scontrol", "update", f"nodename={_name()}", "state=resume")

    def ready(self) -> bool:
        return not {"DOWN", "NOT_RESPONDING"} & _node()[0]

    def is_one_too_many(self, share: float) -> bool:
        """Of nodes that drained in the same moment, the first by name stay out."""
        lines = _ask("sinfo", "--all", "--noheader", "--Node", "--format=%N|%T|%H|%E").splitlines()
        nodes = {name: rest for name, *rest in (line.split("|", 3) for line in lines)}
        out = sorted(
            (when, name) for name, (state, when, why) in nodes.items() if "drain" in state and _is_for_a_fault(why)
        )
        ahead = [name for _, name in out] + [me := _name()]
        return ahead.index(me) >= max(1, int(len(nodes) * share))


def _is_for_a_fault(reason: str) -> bool:
    return reason.startswith(PREFIX) and not reason.removeprefix(PREFIX).startswith(holds.PLANNED)


def _ask(*argv: str) -> str:
    environment = {"SLURM_TIME_FORMAT": "standard"} | {
        key: os.environ[key] for key in ["SLURM_CONF"] if key in os.environ
    }
    said = commands.run(argv, check=False, env=environment | _PATH, timeout=_SECONDS)
    if not said.ok:
        raise Failure(f"{argv[0]} failed: {said.tail(1)}", "Check the controller, munge, and the node's name.")
    return said.stdout


def _running_slurmd() -> str:
    """Its command line."""
    found = (path.with_name("cmdline") for path in Path("/proc").glob("[0-9]*/comm") if read_line(path) == "slurmd")
    own = (path for path in found if _is_in_this_system(path.parent))
    return read_line(next(own, os.devnull)).replace("\0", " ")


def _is_in_this_system(process: Path) -> bool:
    """A container's slurmd is not this host's."""
    return len(read_line(process / "status").partition("NSpid:")[2].partition("\n")[0].split()) <= 1


def _options() -> str:
    files = [Path("/etc/default/slurmd"), Path("/etc/sysconfig/slurmd"), *(holds.UNITS / f"{UNIT}.d").glob("*.conf")]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(map(read_line, files)))


def _name() -> str:
    """The node's name need not be the host's."""
    if given := re.search(r"(?<![\w-])-N\s*([\w.-]+)", _running_slurmd() or _options()):
        return given[1]
    names = [host_name(), os.uname().nodename, "localhost"]
    aliases = (
        commands.run(["scontrol", "show", "aliases", name], check=False, env=_PATH, timeout=_SECONDS) for name in names
    )
    return next((said.stdout.split()[0] for said in aliases if said.ok and said.stdout.strip()), names[0])


def _node() -> tuple[set[str], str, str]:
    """Its states, its reason, and who gave that."""
    shown = _ask("scontrol", "show", "node", _name())
    states = re.search(r"(?m)^\s+State=(\S+)", shown)
    if not states:
        raise Failure(f"Slurm does not know this node: {shown.strip()[:200]}", "Check NodeHostname in slurm.conf.")
    reason = re.search(r"(?m)^\s+Reason=(.*?)(?: \[([^@\]]+)@[^\]]*\])?$", shown)
    return set(re.findall(r"[A-Z_]+", states[1])), reason[1] if reason else "", (reason and reason[2]) or "slurm"
