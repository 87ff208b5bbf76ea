"""Base images, built once and cached."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.base.sysfs import CAP_SYS_ADMIN, has_capability
from hostagent.bench.storage.core.build import cache_folder
from hostagent.system import commands
from hostagent.system.distro import install_packages

_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,python3,ca-certificates,iproute2,procps"
# They would take apt's locks at some moment after the boot.
_MASKED = ("apt-daily.timer", "apt-daily-upgrade.timer")
_OWN_CERTIFICATES = Path("/usr/local/share/ca-certificates")
_BUILD_SECONDS = 1800
# So that a killed build leaves no /dev mounted in the draft.
_APART = "unshare", "--mount"
# Adds packages to the image $1. No service starts, and apt leaves nothing behind.
_ADD = r"""
root=$1; shift
mount -t proc proc "$root/proc"; mount --rbind /dev "$root/dev"; mount --bind -o ro /sys "$root/sys"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
rm -f "$root/etc/resolv.conf"; cp /etc/resolv.conf "$root/etc/"
export DEBIAN_FRONTEND=noninteractive
chroot "$root" apt-get update --error-on=any -oAcquire::Languages=none
chroot "$root" apt-get install -y --no-install-recommends -oDPkg::Options::=--force-unsafe-io -- "$@"
chroot "$root" apt-get clean
rm -r "$root/usr/sbin/policy-rc.d" "$root"/var/lib/apt/lists/*_*
"""


class CannotBoot(Failure):
    """This machine cannot run throwaway hosts."""


def check_machine() -> None:
    if os.geteuid() or not has_capability(CAP_SYS_ADMIN):
        raise CannotBoot(
            "booting a host needs root, with the right to mount.", "Run as root, outside a locked-down container."
        )
    if not all(map(commands.which, ("mmdebstrap", "systemd-nspawn", "nsenter", "ssh-keygen"))):
        needed = install_packages("mmdebstrap systemd-container debian-archive-keyring openssh-client", "")
        raise CannotBoot("booting a host needs mmdebstrap and systemd-nspawn.", f"Run: {needed}")


def base_image(release: str, more_packages: Sequence[str] = (), on_build: Callable[[], None] = lambda: None) -> Path:
    check_machine()
    packages = ",".join([_PACKAGES, *more_packages])
    image = cache_folder() / "images" / f"{release}-{hashlib.sha256(packages.encode()).hexdigest()[:8]}"
    image.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(f"{image}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            on_build()
            draft = Path(f"{image}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            if more_packages:
                commands.run(["cp", "-aT", str(base_image(release)), str(draft)])
                commands.run([*_APART, "sh", "-ec", _ADD, "sh", str(draft), *more_packages], timeout=_BUILD_SECONDS)
            else:
                _bootstrap(release, draft)
            (draft / "etc/machine-id").write_text("")
            draft.rename(image)
    return image


def _bootstrap(release: str, root: Path) -> None:
    options = "--variant=apt", f"--include={_PACKAGES}", '--aptopt=Acquire::Retries "4"'
    commands.run([*_APART, "mmdebstrap", *options, release, str(root)], timeout=_BUILD_SECONDS)
    for unit in _MASKED:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    # A network that inspects TLS needs this machine's own authorities, for pip too.
    if any(_OWN_CERTIFICATES.glob("**/*.crt")):
        shutil.copytree(_OWN_CERTIFICATES, root / _OWN_CERTIFICATES.relative_to("/"), dirs_exist_ok=True)
        commands.run(["chroot", str(root), "update-ca-certificates"])
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n")
