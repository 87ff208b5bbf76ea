"""One machine is baked, and its clones boot: with nothing to help them, in a cloud, and with a push."""

import json

import pytest

from hostagent.testing import step
from kit.buildbot_master import Master
from kit.cli import hostagent
from kit.clones import Clone
from kit.cloud import Cloud
from kit.cloud_rig import PACKAGES
from tests.system.conftest import booting

PASSWORD = "correct-horse-battery"
# As a runner's package does: it enables and starts its unit, and asks no policy. `sudo` drops the environment.
RUNNER_PACKAGE = r"""
mkdir -p /tmp/p/DEBIAN /tmp/p/lib/systemd/system; cd /tmp/p
printf 'Package: runner\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' >DEBIAN/control
printf '#!/bin/sh\nsystemctl enable runner; sudo systemctl start runner\n' >DEBIAN/postinst
cat >lib/systemd/system/runner.service <<'END'
[Service]
ExecStart=/bin/sh -c 'cat /etc/runner.token >>/var/lib/runner-started; exec sleep infinity'
[Install]
WantedBy=multi-user.target
END
chmod 755 DEBIAN/postinst; dpkg-deb -b . /opt/runner.deb
"""


def configuration(master):
    head = """
        [vars]
        pool = "none"
        rack = "none"
        [secrets]
        password = "file:/etc/password"
        [hosts]
        bot-1 = { vars = { rack = "r1" } }
        [[step]]
        role = "health"
        schedule = ""
        ignore = ["file_systems"]
        commands = { token = "test -e /etc/runner.token" }
    """
    steps = [
        step("command", id="package", run="dpkg -i /opt/runner.deb", creates="/lib/systemd/system/runner.service"),
        step("file", id="shared", path="/etc/shared", content="{{ facts.os.id }}"),
        step("file", id="own", path="/etc/own", content="{{ facts.hostname }} {{ vars.pool }}"),
        step("file", id="rack", path="/etc/rack", content="{{ vars.rack }}"),
        step("file", id="token", path="/etc/runner.token", content="{{ secrets.password }}\n"),
        step("command", id="register", run="cp /etc/runner.token /etc/registered", creates="/etc/registered"),
        step("command", id="watcher", run="echo ran >>/etc/watcher", watch=["own", "shared"]),
        step("worker", name="runner", unit="runner.service", drain_signal="SIGTERM", alive=": {{ facts.cpus }}"),
        step("service", name="runner", enabled=True, state="running", stay_up=0),
        step("buildbot_worker", id="worker", basedir="/srv/bot", master=master, password="{{ secrets.password }}"),
    ]
    return "\n".join([*map(str.strip, head.splitlines()), *steps])


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with Master(tmp_path_factory.mktemp("master"), dict.fromkeys(["bot-1", "bot-2"], PASSWORD)) as master:
        yield master


@pytest.fixture(scope="module")
def baked(request, master):
    """The host, once it has been shut down; the run; and what it was before."""
    with booting(request.config) as boot:
        host = boot(packages=PACKAGES)
        host.sh(f"{RUNNER_PACKAGE}\ntouch /etc/cloud/cloud-init.disabled")
        host.sh("ln -s /bin/true /usr/bin/smartctl")  # which spares `health` the wait for apt
        before = host.sh("cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub").splitlines()
        config = host.config(configuration(master.address))
        run = hostagent(
            "bake", "--config", config, "--hosts", f"ssh:{host.name}", "--ssh-config", host.ssh_config, "--json"
        )
        assert not host.holds("systemctl is-active runner hostagent-health.timer")
        host.shut_down()
        yield host, run, before, config


def test_an_image_has_what_is_shared_and_nothing_of_one_host(baked):
    host, run, (machine_id, _), _ = baked
    assert run.host["sealed"]
    assert {each["id"]: each["reason"] for each in run.host["left"]} == {
        "health": "each host is checked for itself",
        "own": "it uses facts.hostname",
        "rack": "hosts differ in vars.rack",
        "token": "it uses the secret `password`",
        "register": "it names /etc/runner.token, which comes at the first boot",
        "watcher": "it watches `own`",
        "worker runner": "it uses facts.cpus",
        "service runner": "it names /etc/runner.token, which comes at the first boot",
        "worker": "it uses the secret `password`",
    }
    assert (host.root / "etc/shared").read_text() == "debian"
    assert (host.root / "opt/hostagent-worker/4.3.0/bin/buildbot-worker").exists()
    absent = "etc/own", "etc/rack", "etc/watcher", "var/lib/runner-started", "etc/ssh/ssh_host_*", "var/log/journal/*"
    assert [path for pattern in absent for path in host.root.glob(pattern)] == []
    files = [path for top in ("etc", "var/lib", "var/log") for path in (host.root / top).rglob("*")]
    contents = {path: path.read_bytes() for path in files if path.is_file() and not path.is_symlink()}
    assert [
        path for path in contents if machine_id.encode() in contents[path] or host.name.encode() in contents[path]
    ] == []


def test_a_clone_makes_its_identity_and_goes_to_work_with_no_download(baked, master):
    host, _, before, config = baked
    # Any download would fail.
    offline = {"etc/pip.conf": "[global]\nno-index = true\n", "etc/apt/sources.list": ""}
    with Clone(host.root, "bot-1", files={"etc/password": PASSWORD, **offline}) as clone:
        clone.wait_for_first_boot()
        assert master.build("bot-1", "test $(uname -n) = bot-1")
        assert clone.sh("cat /etc/own; echo; cat /etc/rack; echo; cat /etc/watcher") == "bot-1 none\nr1\nran"
        assert clone.sh("cat /var/lib/runner-started") == PASSWORD  # once, and not before its token
        assert set(clone.sh("cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub").splitlines()).isdisjoint(before)
        assert clone.sh("getent hosts bot-1").split() == ["127.0.1.1", "bot-1"]
        assert clone.holds("systemctl is-active hostagent-health.timer")
        assert not clone.holds("ls /etc/systemd/system/hostagent-first-boot.service")
        assert clone.provision(config, "--accept-new-keys").changes == []
        refusal = clone.ask("bake", "--config", config, code=1).host["error"]
        assert "has been in service" in refusal
        assert clone.holds("test -s /etc/machine-id && systemctl is-active hostagent-worker-bot-1")


def test_a_clone_in_a_cloud_waits_for_cloud_init_and_reads_its_metadata(baked, master):
    host, *_ = baked
    user_data = f"#!/bin/sh\nsleep 1; echo {PASSWORD} >/etc/password\n"
    files = {
        "etc/cloud/cloud.cfg.d/99_test.cfg": "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\n"
        "cloud_init_modules: [set_hostname, ssh]\ncloud_config_modules: []\ncloud_final_modules: [scripts-user]\n"
        "ssh_genkeytypes: [ed25519]\ndisable_root: false\n",
        "var/lib/cloud/seed/nocloud/meta-data": "instance-id: i-0abc\nlocal-hostname: bot-2\n",
        "var/lib/cloud/seed/nocloud/user-data": user_data,
    }
    with Cloud() as cloud:
        cloud.attributes["hostagent-var-pool"] = "large"
        clone = Clone(host.root, "localhost", environment=cloud.environment("gce"), files=files)
        try:
            clone.create()
            (clone.root / "etc/cloud/cloud-init.disabled").unlink()
            clone.boot()
            clone.wait_for_first_boot()
            assert clone.sh("cat /etc/own") == "bot-2 large"
            assert master.build("bot-2", "true")
        finally:
            clone.destroy()


def test_a_clone_that_lacks_its_secret_starts_no_worker_and_tries_again(baked):
    host, *_ = baked
    with Clone(host.root, "localhost") as clone:
        clone.wait_until("systemctl show hostagent-first-boot | grep -c SubState=auto-restart")
        assert "no file /etc/password" in json.loads(clone.sh("cat /var/lib/hostagent/last-run.json"))["error"]
        assert not clone.holds("test -e /var/lib/runner-started")
        assert clone.sh("uname -n") == clone.sh("cat /etc/hostname") != "localhost"


def test_a_bake_that_fails_leaves_the_machine_reachable_and_a_pulling_clone_gets_the_newest_bundle(boot, tmp_path):
    host = boot()

    def bake(text, code=1):
        return host.ask("bake", "--config", host.config(text), code=code).host

    by_hand = step("worker", name="runner", unit="ssh.service", drain_signal="SIGTERM")
    assert "ssh.service is running" in bake(by_hand)["error"]
    host.put("/etc/password", PASSWORD)
    secret = '[secrets]\nword = "file:/etc/password"\n' + step("file", path="/etc/a", content="{{ secrets.word }}")
    assert "/etc/password holds a secret" in bake(secret)["error"]
    host.sh("rm /etc/password")
    copying = step("command", run="cp /etc/machine-id /opt/id; uname -n >/etc/name", creates="/opt/id")
    error = bake(copying)["error"]
    assert "/opt/id has the machine id" in error
    assert "/etc/name has the host's name" in error
    host.sh("rm /opt/id /etc/name")
    assert int(host.sh("ls /var/lib/hostagent/bundles | wc -l")) == 1
    assert "an earlier bake applied" in bake(copying + 'when = "facts.machine_id"\n')["error"]
    host = boot()
    with Cloud() as cloud:
        pulling = step("tmpfs", path="/tmp", size="10%") + step("bootstrap", url="gs://bucket/bundle")
        pulling += step("file", path="/etc/which", content="old")
        pulling += step("worker", name="other", unit="other", drain_signal="SIGTERM", when="facts.cpus > 9999")
        assert [each["reason"] for each in bake(pulling, code=0)["left"]] == ["it uses facts.cpus"]
        newer = host.config(pulling.replace('"old"', '"new"'))
        hostagent("bundle", "--config", newer, "--out", tmp_path / "bundle")
        cloud.files["bundle"] = (tmp_path / "bundle").read_bytes()
        host.shut_down()
        with Clone(host.root, environment=cloud.environment("gce")) as clone:
            clone.wait_for_first_boot()
            assert clone.sh("cat /etc/which") == "new"
            assert clone.holds("systemctl is-enabled hostagent-bootstrap")
            assert [len(list(each.root.glob("etc/systemd/system/other.*/*"))) for each in (host, clone)] == [1, 0]
