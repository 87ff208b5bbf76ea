"""Sets of CPUs, as the kernel writes them."""

import re
from collections.abc import Iterable
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import read_line

FOLDER = Path("/sys/devices/system/cpu")
# A cpuset partition, whose CPUs the kernel gives to no process outside it. `benchmark_tuning` and `quiet` make it.
PARTITION = Path("/sys/fs/cgroup/hostagent.quiet")
# The group in it that a command of `quiet` runs in.
SHIELDED = PARTITION / "run"
# Where `benchmark_tuning` notes those of its settings that cannot be read back.
TUNED = Path("/run/hostagent-tuning")


def parse_list(text: str) -> set[int]:
    found: set[int] = set()
    for part in filter(None, text.replace(" ", "").split(",")):
        span = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise Failure(f"`{text}` is not a list of CPUs.", 'Write it like "2-7,10".')
        found.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return found


def as_list(cpus: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][-1] == cpu - 1:
            spans[-1][1:] = [cpu]
        else:
            spans.append([cpu])
    return ",".join("-".join(map(str, span)) for span in spans)


def as_mask(cpus: Iterable[int]) -> str:
    """The kernel wants a comma after each 32 bits."""
    bits = sum(1 << cpu for cpu in cpus)
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in reversed(range(0, bits.bit_length(), 32)))


def parse_mask(text: str) -> set[int]:
    bits = int(text.replace(",", "") or "0", 16)
    return {cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1}


def online() -> set[int]:
    return parse_list(read_line(FOLDER / "online"))


def core_of(cpu: int) -> frozenset[int]:
    """The CPU with its SMT siblings."""
    return frozenset(parse_list(read_line(FOLDER / f"cpu{cpu}/topology/thread_siblings_list")) | {cpu})


def whole_cores(cpus: Iterable[int]) -> set[int]:
    return {sibling for cpu in cpus for sibling in core_of(cpu)}


def reserved() -> set[int]:
    if read_line(PARTITION / "cpuset.cpus.partition") != "root":
        return set()
    return parse_list(read_line(PARTITION / "cpuset.cpus"))
