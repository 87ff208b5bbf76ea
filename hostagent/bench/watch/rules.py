"""Whether what the counters show has cost the run time. Nothing here reads a clock or a file.

Other work counts as far as the run had to wait for it, or where it shares hardware that no counter shows.
What the run does to itself is no disturbance.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from hostagent.base.values import readable_bytes
from hostagent.system.cpus import as_list

from ..disturbance import Disturbance, Kind, one_of_each_kind
from .machine import TICK, Counters
from .tasks import Other, OwnUse

# Of the run's time. It lies well under 5%, so that a run which lost that much is not missed.
_LEAST_SHARE = 0.03
_LEAST_SHARE_TO_NAME = 0.015
# Bytes understate what a few small or synchronous requests cost a stream of large ones.
_LEAST_SHARE_OF_DISK, _LEAST_BYTES = 0.01, 1 << 20
# A modest disk's speed, to turn bytes into the time that they may have taken.
_BYTES_A_SECOND = 200 << 20
# The file system's own writes, which no process is charged for: a journal's commit at most for each call.
# A 4 KiB append with a flush costs about 24 KiB of them on ext4, and 62 KiB on btrfs.
_COMMIT_BYTES, _COMMIT_TIMES, _METADATA_SHARE = 64 << 10, 16, 0.1
# With less memory, a process mostly stays in the CPU's cache.
_LARGE_RUN, _LARGE_NEIGHBOUR = 32 << 20, 64 << 20
# Other work that keeps this share of the machine busy, and more than the two threads of the core that a shield leaves.
_CROWDED_SHARE, _CROWDED_CPUS = 0.25, 2.5


@dataclass(frozen=True)
class Observed:
    """Between the start of a watch and now."""

    cpus: Collection[int]
    cores: int
    machine: Counters
    own: OwnUse
    others: Sequence[Other] = ()

    @property
    def kernel_cpu(self) -> float:
        """The kernel's threads mostly serve the run's own I/O."""
        return sum(each.cpu for each in self.others if each.is_kernel)

    def matters(self, lost: float, of: float = 0) -> bool:
        """The kernel counts each CPU's time in ticks, so a few of those are only rounding."""
        rounding = TICK * (0.5 + math.sqrt(len(self.cpus)))
        return lost > max(_LEAST_SHARE * max(of, self.machine.seconds), rounding)

    def share(self, seconds: float) -> str:
        return f"{min(seconds / self.machine.seconds, 1):.0%}"

    def share_of_cpus(self, seconds: float) -> str:
        which = f"CPUs {as_list(self.cpus)}" if len(self.cpus) > 1 else f"CPU {as_list(self.cpus)}"
        return f"{seconds / self.machine.seconds / len(self.cpus):.1%} of {which}"


def judge(seen: Observed) -> list[Disturbance]:
    if not seen.machine.counted:  # not even a tick, or a sandbox that makes its counters up
        return []
    # Of two of a kind, the later one is told.
    rules = _crowd, _cpu, _steal, _io, _bandwidth, _memory, _throttle
    return one_of_each_kind(found for rule in rules for found in rule(seen))


def _crowd(seen: Observed) -> Iterator[Disturbance]:
    """A busy chip runs slower, and a hypervisor may hide which CPUs share a core. No wait shows either."""
    machine = seen.machine
    foreign = machine.all_busy - seen.own.cpu - seen.kernel_cpu
    is_crowded = foreign > max(_CROWDED_SHARE * machine.all_counted, _CROWDED_CPUS * machine.seconds)
    if is_crowded and seen.matters(foreign) and seen.own.cpu > machine.seconds / 2:
        detail = f"other work kept {foreign / machine.all_counted:.0%} of the machine's CPUs busy, which slows them all"
        yield Disturbance(Kind.CPU, detail)


def _cpu(seen: Observed) -> Iterator[Disturbance]:
    machine, own = seen.machine, seen.own
    capacity = len(seen.cpus) * machine.seconds
    # Idle time is exact, where busy time is sampled.
    taken = capacity - machine.unused - own.cpu - seen.kernel_cpu
    if not seen.matters(taken):
        return
    # Threads that ended unseen are taken to have met the others as often as chance has it.
    waited = own.waited + max(own.cpu - own.seen_cpu, 0) * taken / max(capacity - taken, TICK)
    # With more work than cores, SMT siblings slow each other, and nobody waits.
    waited += max(own.cpu + taken - seen.cores * machine.seconds, 0)
    waited_for_itself = waited > 2 * taken
    if seen.matters(taken, of=own.cpu) if waited_for_itself else seen.matters(waited):
        yield Disturbance(Kind.CPU, _who_took(seen, taken))


def _who_took(seen: Observed, taken: float) -> str:
    suspects = [each for each in seen.others if each.last_cpu in seen.cpus and not each.is_kernel]
    worst = max(suspects, key=lambda each: each.cpu, default=None)
    if not worst or worst.cpu < _LEAST_SHARE_TO_NAME * seen.machine.seconds:
        return f"other processes took {seen.share_of_cpus(taken)}"
    detail = f"{worst} took {seen.share(min(worst.cpu, taken))} of CPU {worst.last_cpu}"
    if worst.cpu < taken / 2:
        detail += f", and with others {seen.share_of_cpus(taken)}"
    return detail


def _steal(seen: Observed) -> Iterator[Disturbance]:
    busy = len(seen.cpus) * seen.machine.seconds - seen.machine.unused
    if seen.matters(seen.own.cpu) and seen.matters(seen.machine.stolen, of=busy):
        yield Disturbance(Kind.STEAL, f"the hypervisor took {seen.share_of_cpus(seen.machine.stolen)}")


def _io(seen: Observed) -> Iterator[Disturbance]:
    machine, own = seen.machine, seen.own
    journal = min(_COMMIT_BYTES * own.write_calls, _COMMIT_TIMES * own.written) + _METADATA_SHARE * own.written
    charged_to_others = min(sum(each.written for each in seen.others), machine.written)
    foreign = max(machine.read - own.read, 0) + max(machine.written - own.written - journal, charged_to_others)
    moved = own.read + own.written
    if not moved or foreign < _LEAST_BYTES:
        return
    asleep = machine.seconds - own.longest_awake - max(own.cpu - own.seen_cpu, 0)
    on_disk = min(max(asleep, moved / _BYTES_A_SECOND), machine.disks_busy, machine.seconds)
    if seen.matters(on_disk) and on_disk * foreign / (foreign + moved) > _LEAST_SHARE_OF_DISK * machine.seconds:
        detail = f"other work moved {readable_bytes(int(foreign))} on the disks"
        worst = max(seen.others, key=lambda each: each.read + each.written, default=None)
        if worst and worst.read + worst.written > foreign / 10:
            detail += f", above all {worst}"
        yield Disturbance(Kind.IO, detail)


def _bandwidth(seen: Observed) -> Iterator[Disturbance]:
    """No shield parts the memory bus, and no counter shows a wait for it. So large, busy neighbours count as such."""
    large = [each for each in seen.others if each.memory > _LARGE_NEIGHBOUR]
    is_busy = sum(each.cpu for each in large) > seen.machine.seconds / 2
    if seen.own.memory > _LARGE_RUN and seen.matters(seen.own.cpu) and is_busy:
        worst = max(large, key=lambda each: each.cpu)
        detail = f"{worst} was busy with {readable_bytes(worst.memory)}, and shares the cache and the memory bus"
        yield Disturbance(Kind.MEMORY, detail)


def _memory(seen: Observed) -> Iterator[Disturbance]:
    machine, own = seen.machine, seen.own
    if seen.matters(machine.memory_stall):
        detail = f"memory was short for {seen.share(machine.memory_stall)} of the time"
    elif machine.refaulted > own.read / 2 and seen.matters(min(machine.refaulted, own.read) / _BYTES_A_SECOND):
        detail = f"memory was short, so {readable_bytes(int(machine.refaulted))} had to be read again"
    else:
        return
    if largest := max(seen.others, key=lambda each: each.memory, default=None):
        detail += f". Of the other processes, {largest} held the most: {readable_bytes(largest.memory)}"
    yield Disturbance(Kind.MEMORY, detail)


def _throttle(seen: Observed) -> Iterator[Disturbance]:
    if seen.matters(seen.machine.over_quota, of=seen.own.cpu):
        yield Disturbance(Kind.THROTTLE, f"a control group's CPU quota held it for {seen.machine.over_quota:.2f} s")
    if seen.matters(seen.machine.overheated, of=seen.own.cpu):
        yield Disturbance(Kind.THROTTLE, f"heat slowed {seen.share_of_cpus(seen.machine.overheated)}")
