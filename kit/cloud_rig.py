"""A real host that takes itself for an instance of the stand-in cloud."""

import contextlib
import json
import shlex

import pytest

from hostagent.controller.fleet.throwaway.image import CannotBoot, base_image
from hostagent.testing import TestHost
from kit import cli

PACKAGES = ("python3-venv", "git", "cloud-init")
# As GCE's runner does: a copy in /tmp, at every boot, with an empty environment, and its exit code ignored.
_RUNNER = """\
[Unit]
After=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
KillMode=process
ExecStart=-/bin/bash -c 'cp /etc/startup-script /tmp/startup-script && exec env -i {environment} /bin/bash /tmp/startup-script'
[Install]
WantedBy=multi-user.target
"""


class Instance(TestHost):
    """Its console is the file `console`, which outlives it."""

    def __init__(self, image, environment, name="", user_data=None):
        super().__init__(image, name)
        self._environment, self._user_data = environment, user_data
        self._assignments = shlex.join(f"{name}={value}" for name, value in environment.items())

    def create(self):
        super().create()
        self._write("etc/environment", self._assignments.replace(" ", "\n") + "\n")
        self._write("etc/systemd/system.conf.d/cloud.conf", f"[Manager]\nDefaultEnvironment={self._assignments}\n")
        self._write("etc/cloud/cloud.cfg.d/99_test.cfg", _CLOUD_INIT)
        if self._user_data:
            self._write("var/lib/cloud/seed/nocloud/meta-data", "instance-id: i-0abc\n")
            self._write("var/lib/cloud/seed/nocloud/user-data", self._user_data)
        else:
            self._write("etc/cloud/cloud-init.disabled", "")

    def _write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def watch_console(self):
        """Until the next boot, what is written to the console lands in a file."""
        self.sh("touch /var/log/console; mount --bind /var/log/console /dev/console")

    @property
    def console(self):
        return (self.root / "var/log/console").read_text().splitlines()

    def script_for(self, config, *arguments):
        return cli.hostagent("startup-script", "--config", self._path(config), "--cloud", "gce", *arguments).stdout

    def run_script(self, script, code=0):
        self.put("/tmp/startup-script", script.encode())
        run = self.attempt(f"env -i {self._assignments} /bin/bash /tmp/startup-script 2>&1")
        assert code is None or run.code == code, run.stdout
        return run.stdout

    def run_at_boot(self, script):
        self.put("/etc/startup-script", script.encode())
        self.put("/etc/systemd/system/runner.service", _RUNNER.format(environment=self._assignments))
        self.sh("systemctl enable runner")

    def reboot_and_wait(self):
        self.reboot()
        self.wait_until("systemctl is-system-running | grep -E 'running|degraded'", 600)

    @property
    def last_run(self):
        return json.loads((self.root / "var/lib/hostagent/last-run.json").read_text())


_CLOUD_INIT = """\
datasource_list: [NoCloud, None]
network: {config: disabled}
preserve_hostname: true
cloud_init_modules: []
cloud_config_modules: []
cloud_final_modules: [scripts-per-boot, scripts-per-instance, scripts-user]
"""


@contextlib.contextmanager
def instance(config, environment, *, release="bookworm", packages=PACKAGES, **options):
    with contextlib.ExitStack() as hosts:
        try:
            host = hosts.enter_context(Instance(base_image(release, packages), environment, **options))
        except CannotBoot as reason:
            (pytest.fail if config.getoption("--require-hosts") else pytest.skip)(str(reason))
        yield host
