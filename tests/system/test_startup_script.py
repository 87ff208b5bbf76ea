"""Startup scripts on real hosts, run as GCE's runner and cloud-init run them."""

import pytest

from kit import cli
from kit.cloud import CUT
from kit.cloud_rig import instance

CONFIG = """
[vars]
size = 1
gate = "/"
[groups.big]
vars = { size = 9 }
[[step]]
role = "tmpfs"
path = "/tmp"
[[step]]
role = "check"
exists = "{{ vars.gate }}"
require = ["o_direct"]
[[step]]
role = "note"
text = "{{ facts.instance.type }} {{ vars.size + 1 }} {{ groups | join }}"
"""
ROLE = """
from dataclasses import dataclass
from hostagent import Role
from .file import File

@dataclass(frozen=True, kw_only=True)
class Note(Role):
    text: str
    def changes(self, host):
        yield File(path="/tmp/note", content=self.text)
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "roles").mkdir()
    (tmp_path / "roles/note.py").write_text(ROLE)
    (tmp_path / "roles/_support.py").write_text("# The built-in roles have a package of this name.\n")
    (tmp_path / "hostagent.toml").write_text(CONFIG)
    return tmp_path / "hostagent.toml"


def bundle_of(config):
    cli.hostagent("bundle", "--config", config, "--out", config.with_name("b.zip"))
    return config.with_name("b.zip").read_bytes()


def test_gce_from_no_python_to_an_outcome_that_shows_outside(request, cloud, config):
    with instance(request.config, cloud.environment("gce"), release="trixie", packages=()) as host:
        host.sh(
            "dpkg --purge $(dpkg-query -Wf '${Package} ' 'python3*' 'libpython3*' | xargs -n1 | grep -E '^(lib)?python3(\\.[0-9]+)?(-minimal|-stdlib)?$') 2>&1; ! command -v python3"
        )
        host.watch_console()
        script = host.script_for(config, "--on-failure", "poweroff")
        cloud.attributes = {"hostagent-groups": "big", "startup-script": script}
        cloud.faults["attributes/?"] = [503]
        host.run_script(script)
        assert host.sh("cat /tmp/note") == "n2-standard-8 10 big"
        (line,) = host.console
        assert line.startswith(f"hostagent: changed: hostagent.toml on {host.name} in ")
        assert cloud.guest_attributes == {"hostagent/status": "changed", "hostagent/summary": line}
        assert host.ask("status").host["last_run"]["by"] == "the startup script"

        host.sh("for file in /var/lib/hostagent/bundles/*/hostagent/agent/engine/walk.py; do : > $file; done")
        cloud.faults["guest-attributes"] = [403, 403]
        assert host.run_script(script).count("hostagent: ok:") == 1

        cloud.attributes["hostagent-var-gate"] = "/nowhere"
        host.run_script(script, code=None)
        assert host._process.wait(60) == 0, "it powered off"
        assert "hostagent: failed:" in host.console[-1] and "/nowhere exists" in host.console[-1]
        assert host.last_run["status"] == cloud.guest_attributes["hostagent/status"] == "failed"


def test_a_fetched_bundle_must_match_and_is_fetched_once(request, cloud, config):
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        script = host.script_for(config, "--bundle-url", "gs://bucket/b.zip", "--var", "size=4")
        cloud.files["b.zip"] = bundle_of(config) + b"more"
        assert "has the checksum" in host.run_script(script, code=1)
        assert "has the checksum" in host.ask("status").host["last_run"]["error"] and not host.holds("findmnt /tmp")
        cloud.files["b.zip"], cloud.faults["b.zip"] = bundle_of(config), [CUT]
        for _ in range(2):
            host.run_script(script)
        assert host.sh("cat /tmp/note") == "n2-standard-8 5" and cloud.asked_for("b.zip") == 3


def test_a_script_that_set_a_host_up_to_pull_does_not_take_it_back_at_the_next_boot(request, cloud, config):
    config.write_text(CONFIG + '[[step]]\nrole = "bootstrap"\nurl = "gs://bucket/b.zip"')
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        script = host.script_for(config, "--group", "big")
        host.run_script(script)
        config.write_text(config.read_text().replace("size = 9", "size = 99"))
        cloud.files["b.zip"] = bundle_of(config)
        host.run_script(script)
        assert host.sh("cat /tmp/note") == "n2-standard-8 100 big"


def test_a_run_that_asks_for_a_reboot_is_no_failure_and_goes_on_at_the_next_boot(request, cloud, config):
    config.write_text(CONFIG.replace("[[step]]", '[[step]]\nrole = "reboot"\n[[step]]', 1))
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        host.run_at_boot(script := host.script_for(config, "--on-failure", "poweroff"))
        host.sh("touch /run/reboot-required")
        assert "hostagent: rebooting:" in host.run_script(script)
        assert host._process.wait(60) == 133, "it rebooted, and did not power off"
        assert host.last_run["status"] == cloud.guest_attributes["hostagent/status"] == "rebooting"
        host.reboot_and_wait()
        assert host.last_run["status"] == "changed" and host.sh("cat /tmp/note") == "n2-standard-8 2"


def test_a_host_that_cannot_get_python_says_so(request, cloud, config):
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        host.sh("apt-get update; apt-get install -y --no-install-recommends curl")
        host.sh(
            "mv /usr/bin/python3* /root; rm /etc/apt/sources.list; ln -sf true /usr/bin/sleep; ln -sf false /usr/bin/apt-get"
        )
        host.run_script(host.script_for(config), code=1)
        assert cloud.guest_attributes["hostagent/status"] == host.last_run["status"] == "failed"
        assert "Python 3.10 or newer could not be installed" in cloud.guest_attributes["hostagent/summary"]


def test_cloud_init_runs_ec2s_user_data_at_the_first_boot_and_the_next(request, cloud, config):
    cloud.faults["/bots/b.zip"] = [503, (200, bundle_of(config))]
    cloud.attributes = {"hostagent-var-size": "6", "Name": "bot"}
    flags = "--config", config, "--cloud", "ec2", "--bundle-url", "s3://bots/b.zip"
    user_data = cli.hostagent("startup-script", *flags).stdout
    with instance(request.config, cloud.environment("ec2"), user_data=user_data) as host:
        for boots in 1, 2:
            host.wait_until(f"test $(grep -c '^hostagent: ' /var/log/cloud-init-output.log) = {boots}", 120)
            assert host.sh("cat /tmp/note") == "c6i.4xlarge 7" and host.last_run["status"] == "changed"
            if boots == 1:
                host.reboot()
    signed = [headers["Authorization"] for path, headers in cloud.requests if path == "/bots/b.zip"]
    assert len(signed) == 2 and "Credential=ASIAFORTHETESTS/" in signed[1]
