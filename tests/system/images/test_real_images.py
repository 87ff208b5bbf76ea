"""`bake` under real Packer, and on a disk that then boots with its own kernel."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hostagent.controller.fleet.throwaway.host import PORT
from hostagent.testing import CannotBoot, step
from kit import conda
from kit.cli import ROOT
from kit.clones import Clone
from kit.cloud_rig import PACKAGES
from tests.system.guest import Guest

pytestmark = pytest.mark.slow

UNIT = "[Service]\nExecStart=/bin/sh -c 'cat /etc/token >>/srv/started; exec sleep infinity'\n"
CONFIG = (
    '[secrets]\ntoken = "host-cmd:uname -n | rev"\n'
    + step("health", schedule="", ignore=["file_systems", "nvme"], timeout=120)
    + step("file", path="/etc/token", content="{{ secrets.token }}")
    + step("file", path="/etc/systemd/system/runner.service", content=f"{UNIT}[Install]\nWantedBy=multi-user.target\n")
    + step("worker", name="runner", unit="runner.service", drain_signal="SIGTERM")
    + step("service", name="runner", enabled=True, state="running")
)
TEMPLATE = """
source "null" "bot" {{
  ssh_host             = "{host.address}"
  ssh_port             = {port}
  ssh_username         = "root"
  ssh_private_key_file = "{host.key}"
}}
build {{
  sources = ["source.null.bot"]
{provisioners}
}}
"""
FROM_OUTSIDE = """
  provisioner "shell-local" {
    inline = ["hostagent bake --hosts ssh:${build.User}@${build.Host} --rekey --ssh-config ssh_config"]
  }
"""
FROM_INSIDE = """
  provisioner "file" {
    sources     = ["hostagent.toml", "source.tar"]
    destination = "/tmp/"
  }
  provisioner "shell" {
    inline = [
      "cd /tmp && python3 -m venv tool && tool/bin/pip install -q ./source.tar",
      "tool/bin/hostagent bake --local",
      "rm -r tool source.tar hostagent.toml",
    ]
  }
"""


@pytest.mark.parametrize("provisioners", [FROM_OUTSIDE, FROM_INSIDE], ids=["hosts", "local"])
def test_packer_bakes_a_machine_whose_clone_goes_to_work(boot, provisioners):
    packer, host = conda.program("packer", "packer"), boot(packages=PACKAGES)
    host.sh("touch /etc/cloud/cloud-init.disabled")
    (host.folder / "hostagent.toml").write_text(CONFIG)
    (host.folder / "bot.pkr.hcl").write_text(TEMPLATE.format(host=host, port=PORT, provisioners=provisioners))
    subprocess.run(["git", "archive", "-o", host.folder / "source.tar", "HEAD"], cwd=ROOT, check=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"CHECKPOINT_DISABLE": "1", "PATH": path, "HOME": str(host.folder)}
    built = subprocess.run([packer, "build", "."], cwd=host.folder, env=environment, capture_output=True, text=True)
    assert built.returncode == 0 and "is sealed" in built.stdout, built.stdout + built.stderr
    host.shut_down()
    assert not (host.root / "srv/started").exists()
    with Clone(host.root, "clone-1") as clone:
        clone.wait_for_first_boot()
        assert clone.sh("cat /srv/started") == "1-enolc"


@pytest.fixture
def guest():
    try:
        with Guest() as guest:
            yield guest
    except CannotBoot as reason:
        pytest.skip(str(reason))


def test_a_baked_disk_boots_as_a_new_machine_with_its_own_disks(guest):
    def on_disk(request):
        return subprocess.run(["debugfs", "-R", request, guest.folder / "root.img"], capture_output=True).stdout

    identity = (
        "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; uname -n; sha256sum </var/lib/systemd/random-seed"
    )
    guest.sh("ln -s /bin/true /usr/bin/smartctl")  # or `health` would want nvme-cli, and there is no network
    before = guest.sh(identity).splitlines()
    # Nobody can log in to a sealed machine.
    sealed = "test -L /etc/systemd/system/multi-user.target.wants/hostagent-host-keys.service"
    guest.sh(f"systemd-run sh -c 'until {sealed}; do sleep 1; done; sleep 15; poweroff'")
    config = guest.config(step("scratch_disk", path="/scratch") + CONFIG)
    assert guest.ask("bake", "--config", config).host["sealed"]
    guest._process.wait(180)
    assert b"random-seed" not in on_disk("ls /var/lib/systemd")
    assert b"catalog" in on_disk("ls /var/lib/systemd")
    assert on_disk("cat /etc/machine-id") == on_disk("cat /srv/started") == on_disk("cat /etc/token") == b""
    assert not any((guest.folder / "local0.img").read_bytes()[: 1 << 20])

    guest.known_hosts.write_text("")
    guest.ssh_config.write_text(guest.ssh_config.read_text() + "  StrictHostKeyChecking accept-new\n")
    guest.boot()
    guest.wait_until("! test -e /var/lib/hostagent/at-boot/first-boot", 240)
    assert set(guest.sh(identity).splitlines()).isdisjoint(before)
    assert guest.sh("uname -n").startswith("host-")
    assert guest.sh("cat /srv/started") == guest.sh("uname -n")[::-1]
    assert guest.sh("findmnt -no SOURCE /scratch").startswith("/dev/md")
