"""Each host's address as the main host sees it, and the interface that reaches them."""

import ipaddress
import json
import shlex
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface

import psutil

from hostagent.base.errors import Failure, nearest
from hostagent.controller.fleet.shell import Shell

from .settings import Pod

Address = IPv4Address | IPv6Address
SBIN = 'PATH="$PATH:/usr/sbin:/sbin"; '


@dataclass(frozen=True)
class Interface:
    name: str
    address: IPv4Interface | IPv6Interface


@dataclass(frozen=True)
class Network:
    interface: Interface
    # By host, the main one first.
    addresses: dict[str, Address]


def parse_addresses(text: str) -> list[Address]:
    """What `getent ahosts` printed, best first: IPv4 before IPv6, and Debian's 127.0.1.1 last."""
    found = dict.fromkeys(ipaddress.ip_address(line.split()[0]) for line in text.splitlines() if line.strip())
    return sorted(found, key=lambda address: (address.is_loopback, address.is_link_local, address.version))


def resolve(shell: Shell, names: Sequence[str]) -> list[list[Address]]:
    """The addresses of each name, as `shell` sees them."""
    asked = [name for name in dict.fromkeys(names) if not _literal(name)]
    script = f'for name in {shlex.join(asked)}; do getent ahosts -- "$name"; echo =; done'
    said = dict(zip(asked, shell.must(script).text.split("=") if asked else (), strict=False))
    return [_literal(name) or parse_addresses(said[name]) for name in names]


def _literal(name: str) -> list[Address]:
    try:
        return [ipaddress.ip_address(name)]
    except ValueError:
        return []


def interfaces(shell: Shell) -> list[Interface]:
    """Those that are up, less link-local addresses."""
    if shell.is_local:
        state = psutil.net_if_stats()
        found = [
            (name, each.address.partition("%")[0], int(ipaddress.ip_address(each.netmask)).bit_count())
            for name, addresses in psutil.net_if_addrs().items()
            for each in addresses
            if each.family in (socket.AF_INET, socket.AF_INET6) and each.netmask and name in state and state[name].isup
        ]
    else:
        links = json.loads(shell.must(f"{SBIN}ip -json address show up").text)
        found = [(link["ifname"], it["local"], it["prefixlen"]) for link in links for it in link.get("addr_info", ())]
    every = [Interface(name, ipaddress.ip_interface(f"{address}/{bits}")) for name, address, bits in found]
    return sorted((each for each in every if not each.address.is_link_local), key=lambda each: each.address.version)


def _routed(shell: Shell, towards: Address | None, own: Sequence[Interface]) -> list[Interface]:
    """The kernel's own choice. Asking sends no packet."""
    words = shell.run(f"{SBIN}ip route {f'get {towards}' if towards else 'show default'}").text.split()
    return [each for each in own if "dev" in words and each.name == words[words.index("dev") + 1]]


def survey(pod: Pod) -> Network:
    own_name = pod.main.must("uname -n").text if pod.main.is_local else pod.main.settings.get("hostname")
    names = pod.shells.every(lambda shell: shell.settings.get("hostname"), pod.others)
    mine, *theirs = resolve(pod.main, [own_name, *names])
    if unknown := [name for name, addresses in zip(names, theirs, strict=True) if not addresses]:
        fix = "Check the spelling, or add the name to DNS, /etc/hosts or your SSH configuration."
        raise Failure(f"{', '.join(unknown)} {'does' if len(unknown) == 1 else 'do'} not resolve.", fix)
    interface = _choose(pod, mine, theirs)
    subnet = interface.address.network
    addresses: dict[str, Address] = {pod.main.name: interface.address.ip}
    for shell, options in zip(pod.others, theirs, strict=True):
        address = next((each for each in options if each in subnet), None) or _on_subnet(pod, shell, interface)
        address = address or options[0]
        if twin := next((name for name, taken in addresses.items() if taken == address), None):
            raise Failure(f"{twin} and {shell.name} are both {address}.", "List each host once.")
        addresses[shell.name] = address
    return Network(interface, addresses)


def _on_subnet(pod: Pod, shell: Shell, interface: Interface) -> Address | None:
    """Names often belong to the management network, so ask the host for its address on the chosen one."""
    if not pod.settings.interface:
        return None
    pod.reach(shell)
    (theirs,) = pod.shells.every(interfaces, [shell])
    return next((each.address.ip for each in theirs if each.address.ip in interface.address.network), None)


def _choose(pod: Pod, mine: Sequence[Address], theirs: Sequence[Sequence[Address]]) -> Interface:
    own = interfaces(pod.main)
    if wanted := pod.settings.interface:
        if not (named := [each for each in own if each.name == wanted]):
            fix = nearest(wanted, {each.name for each in own})
            raise Failure(f"{pod.main.name} has no interface `{wanted}` that is up and has an address.", fix)
        own = named

    def reach(each: Interface) -> int:
        return sum(any(address in each.address.network for address in options) for options in theirs)

    real = [each for each in own if not each.address.is_loopback]
    if own and reach(best := max([*real, *own], key=reach)):
        return best
    routed = _routed(pod.main, theirs[0][0], real) if theirs else []
    choices = (
        routed or [each for each in real if each.address.ip in mine] or _routed(pod.main, None, real) or real or own
    )
    if not choices:
        raise Failure(f"{pod.main.name} has no network interface that is up.", "Bring one up.")
    return choices[0]
