"""Give CPUs to the command alone. The kernel itself keeps all else off a cpuset partition, whenever it was started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line, sees_every_process
from hostagent.bench.watch.machine import own_groups
from hostagent.system import cpus, units
from hostagent.system.controls import write
from hostagent.system.cpus import PARTITION, SHIELDED

from .journal import Journal
from .undoing import Action, Step, identity, members

_TOP = PARTITION.parent
# The command leaves its caller's control group, and must gain nothing by that.
_LIMITS = "memory.max", "memory.high", "memory.swap.max", "pids.max", "cpu.max"
# These are programs that systemd has attached to that group, and cannot be taken along.
_FILTERS = "IPAddressDeny,IPIngressFilterPath,IPEgressFilterPath,SocketBindDeny,RestrictNetworkInterfaces,BPFProgram"
_MASKS = Path("/proc/irq/default_smp_affinity"), Path("/sys/devices/virtual/workqueue/cpumask")


def obstacle() -> str | None:
    """Why this process cannot shield, if it cannot."""
    if os.geteuid():
        return "that takes root"
    # Only the machine's own top group has no type.
    if not sees_every_process() or (_TOP / "cgroup.type").exists():
        return "this is a container"
    if "cpuset" not in read_line(_TOP / "cgroup.controllers").split():
        return "this host has no cpuset controller in cgroup v2"
    devices = (path for path in Path("/dev").iterdir() if path.is_char_device() or path.is_block_device())
    if not all(os.access(device, os.R_OK | os.W_OK) for device in devices):
        return "the command would reach devices that this job's control group hides"
    for unit in (group.name for group in own_groups() if group.suffix in (".service", ".scope", ".slice")):
        shown = units.show(unit, _FILTERS)
        if found := next((name for name in _FILTERS.split(",") if shown[name].strip("~")), None):
            return f"the command would escape {found} of {unit}"
    return None


def raise_shield(journal: Journal, given: set[int]) -> None:
    """The SMT siblings of `given` stay idle."""
    shielded = cpus.whole_cores(given) | cpus.reserved()
    rest = cpus.online() - shielded
    if not rest:
        raise Failure("no core would be left for the rest of the host")
    journal.note(*_pins())
    if "cpuset" not in read_line(_TOP / "cgroup.subtree_control").split():
        journal.note(Step(Action.WRITE, str(_TOP / "cgroup.subtree_control"), "-cpuset"))
        write(_TOP / "cgroup.subtree_control", "+cpuset")
    if not PARTITION.exists():
        journal.note(Step(Action.REMOVE_GROUP, str(PARTITION)))
        PARTITION.mkdir()
    # While a group below uses the controller, systemd cannot turn it off.
    write(PARTITION / "cgroup.subtree_control", "+cpuset")
    _change(journal, PARTITION / "cpuset.cpus", cpus.as_list(shielded))
    _change(journal, PARTITION / "cpuset.cpus.partition", "root")
    if (state := read_line(PARTITION / "cpuset.cpus.partition")) != "root":
        raise Failure(f"the kernel calls the partition {state}")
    for name in _LIMITS:
        if limit := _tightest(name):
            _change(journal, PARTITION / name, limit)
    journal.note(Step(Action.REMOVE_GROUP, str(SHIELDED)), Step(Action.EMPTY_GROUP, str(SHIELDED)))
    SHIELDED.mkdir(exist_ok=True)
    write(SHIELDED / "cpuset.cpus", cpus.as_list(given))
    _move_interrupts(journal, rest)


@contextmanager
def inside() -> Iterator[None]:
    """What this process starts meanwhile is shielded."""
    origin = own_groups()[0]
    write(SHIELDED / "cgroup.procs", "0")
    try:
        yield
    finally:
        write(origin / "cgroup.procs", "0")


def release_leftovers() -> None:
    """A server that the command has started lives on in the caller's group, as it would have without the shield."""
    origin = own_groups()[0]
    for pid in members(SHIELDED):
        with suppress(ProcessLookupError):
            write(origin / "cgroup.procs", str(pid))


def _change(journal: Journal, path: Path, value: str) -> None:
    if (before := read_line(path)) != value:
        # A partition that is not valid gives its reason after its kind.
        journal.note(Step(Action.WRITE, str(path), before.partition(" invalid")[0]))
        write(path, value)


def _pins() -> Iterator[Step]:
    """Before Linux 6.2, a change of cpusets makes the kernel forget the CPUs that each thread has asked for."""
    unpinned = cpus.parse_list(read_line(_TOP / "cpuset.cpus.effective"))
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended
            for thread in map(int, os.listdir(folder / "task")):
                if (own := os.sched_getaffinity(thread)) != unpinned:
                    yield Step(Action.PIN, identity(thread), cpus.as_list(own))


def _tightest(name: str) -> str | None:
    def amount(limit: str) -> float:
        most, _, period = limit.partition(" ")
        return int(most) / int(period or 1)

    limits = (read_line(group / name) for group in own_groups())
    return min((limit for limit in limits if limit[:1].isdecimal()), key=amount, default=None)


def _move_interrupts(journal: Journal, rest: set[int]) -> None:
    """The kernel's unbound workers move too."""
    before = {path: read_line(path) for path in (*Path("/proc/irq").glob("*/smp_affinity"), *_MASKS)}
    strays = {path: mask for path, mask in before.items() if cpus.parse_mask(mask) - rest}
    journal.note(*(Step(Action.WRITE, str(path), mask) for path, mask in strays.items()))
    for path, mask in strays.items():
        # The kernel keeps some on their CPU, such as an NVMe queue's. Those fire only for that CPU's own requests.
        with suppress(OSError):
            write(path, cpus.as_mask(cpus.parse_mask(mask) & rest or rest))
