"""Images of baked hosts, and hosts that boot from one with nothing written into it."""

import shlex
import shutil
import subprocess
from pathlib import Path

from hostagent.controller.fleet.throwaway.host import PORT
from hostagent.testing import TestHost

_SSHD = "etc/ssh/sshd_config.d/throwaway.conf"
_ENVIRONMENT = "etc/systemd/system.conf.d/cloud.conf"
# A container sees this machine's hardware, which may be a real cloud's. A cloud that is named counts before that.
_NO_CLOUD = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true"}


def image_of(host, folder):
    """Shut the host down, and copy its disk."""
    host.shut_down()
    subprocess.run(["cp", "-aT", host.root, folder], check=True)
    return Path(folder)


def replace_machine(old, new):
    """Boot `new` at the address of `old`, for the same user. Its host key is its own."""
    old.cut_power()
    new.create()
    settings = new.root / _SSHD
    settings.write_text(settings.read_text().replace(f"{new.address}:{PORT}", f"{old.address}:{PORT}"))
    new.address = old.address
    shutil.copy(f"{old.key}.pub", new.root / "root/.ssh/authorized_keys")
    new.boot()


class Clone(TestHost):
    """It is named from outside, as by DHCP. `files` stand for what its cloud brings, and `environment` leads there."""

    def __init__(self, image, name="", *, environment=None, files=None, **options):
        super().__init__(image, name, **options)
        assignments = [f"{key}={value}" for key, value in (environment or _NO_CLOUD).items()]
        self._files = {
            _ENVIRONMENT: f"[Manager]\nDefaultEnvironment={shlex.join(assignments)}\n",
            "etc/environment": "\n".join([*assignments, ""]),  # a run over SSH must find the same cloud
            **(files or {}),
        }

    def create(self):
        super().create()
        for own in self.root.glob("etc/ssh/ssh_host_*"):
            own.unlink()
        patterns = "etc/hostname", "etc/hosts", "etc/ssh/ssh_host_*"
        for path in (path for pattern in patterns for path in self._image.glob(pattern)):
            shutil.copy2(path, self.root / path.relative_to(self._image))
        self.known_hosts.write_text("")
        for name, text in self._files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def wait_for_first_boot(self, seconds=120):
        mark, log = "/var/lib/hostagent/at-boot/first-boot", "journalctl -u hostagent-first-boot -o cat"
        self.wait_until(f"! test -e {mark} || {log} | grep -c 'hostagent: failed'", seconds)
        assert not self.holds(f"test -e {mark}"), self.sh(log)
        self.wait_until("! systemctl list-jobs | grep -c hostagent-")
