"""The variables that a multi-host job needs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from hostagent.base.errors import Failure

from . import vipu
from .network import Network, survey
from .settings import Pod

COUNT_GPUS = "ls -d /proc/driver/nvidia/gpus/* 2>/dev/null | grep . || nvidia-smi -L 2>/dev/null | grep '^GPU'"
_GRAPHCORE_LOGS = ("HOROVOD_LOG_LEVEL", "IPUOF_LOG_LEVEL", "POPLAR_LOG_LEVEL")


@dataclass(frozen=True)
class Environment:
    variables: dict[str, str]
    network: Network
    gpus: int
    cache: str | None
    notes: list[str]

    def exports(self) -> str:
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.variables.items())

    def hostfile(self, slots: int | None) -> str:
        return "".join(f"{address} slots={slots or self.gpus or 1}\n" for address in self.network.addresses.values())


def _quoted(argument: str) -> str:
    """NAME='a b', as poprun's users write it."""
    name, equals, value = argument.partition("=")
    if re.fullmatch(r"[\w^@%+=:,./-]+", argument):
        return argument  # shlex would quote ^openib, and a plain $MPI_GLOBAL_ARGS would pass those quotes on
    return f"{name}={shlex.quote(value)}" if equals and name.isidentifier() else shlex.quote(argument)


def _line(defaults: Sequence[str], own: Sequence[str]) -> str:
    """An item that starts with - may hold a whole option, as typed. Any other is one argument."""
    for item in own:
        try:
            shlex.split(item if item.startswith("-") else "")
        except ValueError:
            raise Failure(f"the MPI option `{item}` has an open quote.", "Close it, or split the item.") from None
    return " ".join([*map(_quoted, defaults), *(item if item.startswith("-") else _quoted(item) for item in own)])


def work_out(pod: Pod) -> Environment:
    """Only looks."""
    pod.reach(pod.main)
    network, settings = survey(pod), pod.settings
    subnet, gpus = network.interface.address.network, len(pod.main.run(COUNT_GPUS).text.splitlines())
    notes: list[str] = []
    variables: dict[str, str] = {}
    passed_on, cache = [], None
    outside = ", ".join(host for host, address in network.addresses.items() if address not in subnet)
    # Open MPI reads only IPv4 subnets, and each host must have an address in one.
    allowed = str(subnet) if subnet.version == 4 and not outside else network.interface.name
    if outside:
        notes.append(f"outside {subnet}: {outside}. Every host needs an interface named {network.interface.name}.")
    if settings.vipu_partition:
        variables |= vipu.variables(pod.main, settings.vipu_partition, network, notes)
        cache = pod.path("exec_cache")
        passed_on += ["TF_CPP_VMODULE=poplar_compiler=0, poplar_executor=0"]
        passed_on += [*(f"{name}=WARN" for name in _GRAPHCORE_LOGS), "CPATH"]
        passed_on += [f"TF_POPLAR_FLAGS=--executable_cache_path={cache}"]
    if gpus:
        variables["NCCL_SOCKET_IFNAME"] = network.interface.name
        passed_on.append("NCCL_SOCKET_IFNAME")
    everywhere, own = ["--tag-output"], " ".join([*settings.mpi_global_args, *settings.mpi_local_args]).split()
    for traffic in "btl_tcp_if", "oob_tcp_if":
        # Open MPI refuses a parameter that is given twice, and an include beside an exclude.
        if f"{traffic}_include" not in own and f"{traffic}_exclude" not in own:
            everywhere += ["--mca", f"{traffic}_include", allowed]
    variables |= {
        "HOSTS_LIST": ",".join(map(str, network.addresses.values())),
        "MPI_GLOBAL_ARGS": _line(everywhere, settings.mpi_global_args),
        "MPI_LOCAL_ARGS": _line([word for each in passed_on for word in ("-x", each)], settings.mpi_local_args),
    }
    return Environment(variables, network, gpus, cache, notes)


def make_cache(pod: Pod, environment: Environment) -> None:
    if environment.cache and (done := pod.main.run(f"mkdir -p {shlex.quote(environment.cache)}")).code:
        raise Failure(f"cannot make the executable cache: {done.complaint()}.", "Set `home` to a folder of yours.")
