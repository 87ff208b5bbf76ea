"""A secret stays where it is kept, and a key that is revoked stays revoked."""

import subprocess

import pytest

from hostagent.testing import step
from kit import cli
from kit.cloud_rig import instance
from tests.system.fleet.test_ssh import keygen, prepend
from tests.system.health.rig import check, gate_step, install_runners
from tests.system.roles.test_role_contracts import KEY

OLD, NEW = "M4RKED-old-7f3a9c1e", "M4RKED-new-55aa01b2"
FROM_FILE = '[secrets]\ntoken = "file:/root/token"\n'


def test_what_a_check_prints_is_masked_wherever_a_reason_goes(host):
    host.put("/root/token", f"{OLD}\n", 0o600)
    commands = {"login": "echo refused $(cat /root/token); false", "old": "cat /root/copy; false"}
    host.sh("cp /root/token /root/copy")
    config = host.config(FROM_FILE + gate_step(commands=commands) + install_runners(host, "gitlab"))
    said = [host.ask("health", "--config", config, code=2), host.provision(config)]
    host.put("/root/token", f"{NEW}\n", 0o600)
    check(host)
    said += [host.ask("status"), host.ask("health", code=2), host.ask("collect")]
    assert all("M4RKED" not in run.stdout + run.stderr for run in said) and "refused ***" in said[2].stdout
    assert not host.holds(
        "journalctl --sync; journalctl | grep M4RKED || grep -r M4RKED /var/lib/hostagent /run/hostagent /etc/hostagent"
    )


def test_a_secret_that_a_command_wrote_and_that_was_replaced_reaches_no_diff_or_backup(host):
    host.put("/root/token", OLD, 0o600)
    host.put("/var/lib/hostagent/backups/etc/older.conf/1", "port = 1\ntoken = M4RKED-of-an-early-release\n", 0o600)
    host.put("/etc/older.conf", f"port = 2\ntoken = {OLD}\n", 0o600)
    host.provision(
        FROM_FILE
        + step(
            "command",
            run='cd /etc; echo "key $T" >app.conf; touch done',
            env={"T": "{{ secrets.token }}"},
            creates="/etc/done",
        )
    )
    host.put("/root/token", NEW, 0o600)
    edit = FROM_FILE + step("line", path="/etc/app.conf", line="port 1")
    assert "M4RKED" not in host.plan(edit, code=2).stdout + host.provision(edit).stdout
    assert not host.holds("grep -r M4RKED /var/lib/hostagent")
    assert host.sh("cat /var/lib/hostagent/backups/etc/older.conf/1") == "port = 1\ntoken = ***"


@pytest.mark.parametrize("transport", ["fabric", "openssh"])
def test_a_host_whose_key_has_changed_gets_no_secret(host, tmp_path, transport):
    host.add_user("admin", sudo="ALL")
    host.known_hosts.write_text(f"{host.known_hosts.read_text().partition(' ')[0]} {keygen(tmp_path / 'old')}")
    prepend(host, "StrictHostKeyChecking no")
    flags, env = ("--transport", transport), {"HOSTAGENT_SUDO_PASSWORD": "open sesame", "TOKEN": OLD}
    secret = '[secrets]\ntoken = "env:TOKEN"\n' + step("file", path="/root/got", content="{{ secrets.token }}")
    assert "was not sent" in host.refuses(secret, *flags, env=env)
    assert "was not sent" in host.refuses(step("directory", path="/got"), *flags, env=env, user="admin")
    assert (
        "was not sent"
        in host.ask("exec", "--sudo", "--run", "touch /got", *flags, env=env, user="admin", code=1).host["error"]
    )
    assert not host.holds("test -e /got -o -e /root/got")
    host.provision(step("directory", path="/plain"), *flags)
    host.provision(secret, *flags, "--rekey", env=env, user="admin")


def test_a_push_is_not_undone_by_bootstrap(request, cloud):
    def config(*keys):
        user = step("user", id="keys", name="bot", authorized_keys=keys, exclusive_keys=True)
        return host.config(step("bootstrap", url="gs://bucket/b.zip") + user)

    def publish(path):
        cli.hostagent("bundle", "--out", "b.zip", cwd=path.parent)
        cloud.files["b.zip"] = path.with_name("b.zip").read_bytes()

    def has_key():
        return host.holds(f"systemctl start hostagent-bootstrap; grep -F '{KEY}' ~bot/.ssh/authorized_keys")

    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        host.provision(first := config(KEY))
        publish(first)
        assert has_key()
        assert "would undo this one" in host.refuses(config(), "--only", "keys")
        host.provision(config(), "--only", "keys,bootstrap")
        assert not has_key() and "pushed configuration" in host.last_run["warning"]
        publish(config(f"{KEY} again"))
        assert has_key() and "warning" not in host.last_run


def test_a_host_takes_only_its_own_fleets_bundle_and_a_new_one_none_older_than_its_script(
    request, cloud, write, tmp_path
):
    def bundle(fleet, word):
        write(f'[fleet]\nname = "{fleet}"\n' * bool(fleet) + step("file", path="/run/note", content=word))
        cli.hostagent("bundle", "--out", "b.zip", "--sign", "key", cwd=tmp_path)
        return (tmp_path / "b.zip").read_bytes()

    keygen(tmp_path / "key")
    old, current = bundle("prod", "old"), bundle("prod", "current")
    subprocess.run(["sleep", "1"], check=True)  # a script's date is in whole seconds
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        script = host.script_for(
            tmp_path / "hostagent.toml", "--bundle-url", "gs://bucket/b.zip", "--signers", tmp_path / "key.pub"
        )
        refused = {
            "older than this host's startup script": old,
            "for the fleet staging": bundle("staging", "x"),
            "with no name": bundle("", "x"),
        }
        for why, content in refused.items():
            cloud.files["b.zip"] = content
            assert why in host.run_script(script, code=1)
        for content, word in (current, "current"), (bundle("prod", "newer"), "newer"):
            cloud.files["b.zip"] = content
            host.run_script(script)
            assert host.sh("cat /run/note") == word
        assert "plain http" in host.refuses(step("bootstrap", url="http://bots.example.org/b.zip", signers=[]))
