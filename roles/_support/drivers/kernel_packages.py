"""What DKMS needs to build a module for the running kernel, and for those that updates will bring."""

import re
from collections.abc import Iterator

from hostagent import Change, Host, Missing, Role

from ...packages import Packages


def fetching_lists(host: Host) -> Iterator[Change]:
    """Before a look at what is on offer."""
    manager = Packages().manager(host)
    yield manager.refreshing()
    if not manager.lists_cover_sources():  # in a plan
        raise Missing("which packages are needed is known once the lists are fetched.")


def headers(host: Host) -> Iterator[Change | Role]:
    """Before the module's own package, or DKMS builds nothing and says little."""
    manager = Packages().manager(host)
    name = _own_rpm(host, "devel") if manager.tool == "dnf" else f"linux-headers-{host.facts.kernel}"
    if manager.tool == "apt" and not manager.installed(name):
        yield from fetching_lists(host)
        if not manager.offered(name):
            cause = f"{name} is not on offer. The headers of a superseded kernel leave the mirrors."
            raise Missing(cause, "Upgrade the kernel, reboot, and run again.")
    yield Packages(install=(name,))
    yield from future_headers(host)


def future_headers(host: Host) -> Iterator[Role]:
    """dnf needs no metapackage: it installs each new kernel-devel beside the old. RHEL's keeps the two in step."""
    manager = Packages().manager(host)
    if manager.tool == "apt":
        if not (names := tuple(f"linux-headers-{flavour}" for flavour in flavours(host))):
            host.note("no metapackage updates this host's kernel, so install the headers with any new one")
        yield Packages(optional=names)
    elif "amzn" not in host.facts.os.like and not manager.installed("kernel-devel-matched"):
        yield Packages(optional=(f"kernel-devel-matched={_rpm_version(host)}",))


def flavours(host: Host) -> list[str]:
    """Of the metapackages that bring this host new kernels, such as `cloud-amd64`, `aws` or `generic-hwe-24.04`."""
    names = sorted(name.removeprefix("linux-image-") for name in Packages().manager(host).installed("linux-image-*"))
    return [name for name in names if not re.match(r"(unsigned-|uc-)?[0-9]|extra-", name) and not name.endswith("-dbg")]


def extra_modules(host: Host) -> Packages:
    """Cloud images leave out the modules for graphics and InfiniBand. Debian has no such package."""
    if Packages().manager(host).tool == "dnf":
        return Packages(optional=(_own_rpm(host, "modules-extra"),))
    return Packages(optional=(f"linux-modules-extra-{host.facts.kernel}",) * ("ubuntu" in host.facts.os.like))


def _own_rpm(host: Host, part: str) -> str:
    """Of the running kernel. Amazon Linux names its later kernels, as in kernel6.12."""
    series = "kernel" + ".".join(host.facts.kernel.split(".")[:2])
    return f"{series if Packages().manager(host).installed(series) else 'kernel'}-{part}={_rpm_version(host)}"


def _rpm_version(host: Host) -> str:
    return host.facts.kernel.removesuffix(f".{host.facts.arch}")
