"""A result's description of its host, as the facts that could explain a difference in speed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# Pairs, so that equal facts can be shared and counted.
HostFacts = tuple[tuple[str, str], ...]

MACHINE_ID = "machine id"
# These differ between any two hosts or moments, or only repeat another fact.
_IGNORED = {
    *("hostname", "fqdn", "ipv4", "load", "memory_available", "os.id", "os.version", "os.codename", "os.like"),
    *("gpus.uuid", "gpus.pci", "gpus.compute_capability", "storage.path", "storage.device"),
    *("instance.id", "instance.name", "instance.provider", "instance.region"),
}
_NAMES = {
    "os.name": "system",
    "cpu_model": "CPU",
    "cpus": "CPUs",
    "cpu_cores": "CPU cores",
    "numa_nodes": "NUMA nodes",
    "gpus": "GPUs",
    "gpus.name": "GPU",
    "gpus.memory": "GPU memory",
    "gpus.driver": "GPU driver",
    "gpus.pcie_width": "PCIe width",
    "gpus.pcie_generation": "PCIe generation",
    "instance.type": "instance type",
    "instance.zone": "zone",
    "storage": "disks",
    "storage.model": "disk",
    "storage.firmware": "disk firmware",
    "storage.file_system": "file system",
    "storage.capacity": "disk capacity",
    "storage.numa_node": "disk's NUMA node",
}
# Not the memory, nor the number of GPUs: a host that has lost some must still be compared with its like.
_HARDWARE = ("instance type", "arch", "CPU", "CPUs", "GPU", "disk")
_IN_BYTES = ("memory", "gpus.memory", "storage.capacity")
_MOST_FACTS, _LONGEST = 100, 200


@dataclass(frozen=True)
class Difference:
    fact: str
    value: str
    usual: str


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[Difference]:
    changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [Difference(name, new.get(name, "none"), old.get(name, "none")) for name in changed]


def _leaves(prefix: str, facts: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        name = prefix + key
        if name in _IGNORED or value is None:
            continue
        if isinstance(value, list) and not prefix:
            yield name, len(value)
            for item in value:
                yield from _leaves(f"{name}.", item) if isinstance(item, dict) else [(f"{name}.item", item)]
        elif isinstance(value, dict) and not prefix:
            yield from _leaves(f"{name}.", value)
        else:
            # The kernel finds a little more or less memory at each boot.
            yield name, f"{value / 2**30:,.0f} GiB" if name in _IN_BYTES else value


def steady(host: Mapping[str, Any]) -> dict[str, Any]:
    """Without what differs from run to run, so that a host's runs can share one set of facts."""
    memory = host.get("memory")
    return {**host, "load": None, "memory_available": None, "memory": memory and round(memory / 2**30) << 30}


def flattened(host: Mapping[str, Any]) -> HostFacts:
    values: dict[str, set[str]] = {}
    for name, value in _leaves("", host):
        values.setdefault(name, set()).add(str(value))
    return tuple(
        (
            _NAMES.get(name) or name.removeprefix("tuning.").replace("_", " ")[:_LONGEST],
            ", ".join(sorted(each))[:_LONGEST],
        )
        for name, each in list(values.items())[:_MOST_FACTS]
    )


def hardware(facts: HostFacts | Mapping[str, str]) -> str:
    known = dict(facts)
    parts = (f"{known[name]} CPUs" if name == "CPUs" else known[name] for name in _HARDWARE if name in known)
    return ", ".join(parts) or "unknown hardware"


def tally(hosts: Iterable[Mapping[str, str]]) -> dict[str, Counter[str]]:
    """For each fact, how many hosts have each value."""
    hosts = list(hosts)
    names = dict.fromkeys(name for facts in hosts for name in facts if name != MACHINE_ID)
    return {name: Counter(facts.get(name, "none") for facts in hosts) for name in list(names)[: 2 * _MOST_FACTS]}
