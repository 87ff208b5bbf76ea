"""Host images for the workload: one that has it applied, and a blank one with its downloads in the caches."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from hostagent.base.toml import read_toml
from hostagent.controller.fleet.throwaway.host import ThrowawayHost
from hostagent.controller.fleet.throwaway.image import base_image

from .timing import seconds_of

WORKLOAD = Path(__file__).with_name("workload") / "hostagent.toml"
PACKAGES: list[str] = next(step["install"] for step in read_toml(WORKLOAD)["step"] if "install" in step)
HOSTAGENT = Path(sys.executable).with_name("hostagent")
_CACHES = ("var/cache/apt/archives", "root/.cache/pip")
_OUTCOME = f"""
dpkg --status {" ".join(PACKAGES)} >/dev/null
test $(findmnt -no FSTYPE /b) = tmpfs; test $(readlink -f /var/lib/buildbot) = /b/home
readlink /etc/alternatives/ld | grep -q gold; grep -q 10G /b/ccache/ccache.conf; test $(cat /b/info/host) = $(uname -n)
test -x /opt/worker/bin/buildbot-worker; systemctl -q is-active keeper; systemctl -q is-enabled keeper
"""


def on_host(host: ThrowawayHost, script: str) -> None:
    subprocess.run(host.inside("sh", "-ec", script), check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


def check_outcome(host: ThrowawayHost) -> None:
    """A tool that skipped its work would look fast."""
    on_host(host, _OUTCOME)


def workload_images() -> tuple[Path, Path]:
    """The converged one, and the blank one."""
    base = base_image("bookworm")
    folder = Path(f"{base}-workload-{hashlib.sha256(WORKLOAD.read_bytes()).hexdigest()[:8]}")
    if not folder.exists():
        shutil.rmtree(draft := Path(f"{folder}.draft"), ignore_errors=True)
        draft.mkdir()
        with ThrowawayHost(base) as host:
            seconds_of(
                HOSTAGENT, "provision", "--config", WORKLOAD, "--hosts", host.name, "--ssh-config", host.ssh_config
            )
            on_host(host, "/opt/worker/bin/pip download -q -d /tmp/wheels buildbot-worker==4.3.0; rm -r /tmp/wheels")
            host.shut_down()
            seconds_of("cp", "-aT", host.root, draft / "converged")
        (draft / "converged/etc/machine-id").write_text("")
        seconds_of("cp", "-aT", base, draft / "blank")
        for cache in _CACHES:
            if (draft / "converged" / cache).exists():
                shutil.copytree(draft / "converged" / cache, draft / "blank" / cache, dirs_exist_ok=True)
        if not any((draft / "blank" / _CACHES[0]).glob("*.deb")):
            raise SystemExit("apt kept none of its downloads, so the blank image would have no package cache.")
        draft.rename(folder)
    return folder / "converged", folder / "blank"
