"""The `bootstrap` role on a real host."""

import pytest

from kit import cli
from kit.cloud_rig import instance

NOTE = """
[vars]
word = "{word}"
size = 1
[groups.big]
vars = {{ size = 9 }}
[[step]]
role = "bootstrap"
{bootstrap}
[[step]]
role = "file"
path = "/run/note"
template = "note.j2"
{more}
"""


@pytest.fixture
def host(request, cloud):
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        yield host


def config(host, word, bootstrap="", more="", version="v1"):
    text = NOTE.format(word=word, bootstrap=bootstrap, more=more)
    return host.config(text, {"note.j2": version + " {{ vars.word }} {{ vars.size }}"})


def test_the_configuration_last_applied_comes_back_at_boot_with_its_groups_and_variables(host, cloud):
    host.check_contract(
        config(host, "one", 'schedule = "daily"\nspread = 900'),
        holds="""
            systemctl is-enabled hostagent-bootstrap.service; systemctl is-active hostagent-bootstrap.timer
            test "$(systemctl show -P RandomizedDelayUSec hostagent-bootstrap.timer)" = 15min
            test -s /var/lib/hostagent/bootstrap/current/code/hostagent/agent/engine/walk.py
        """,
        breaks=[": > /var/lib/hostagent/bootstrap/current/code/hostagent/agent/engine/walk.py"],
    )
    host.provision(config(host, "two"), "--group", "big", "--var", "word=three")
    assert not host.holds("systemctl is-active hostagent-bootstrap.timer")
    host.reboot()
    host.wait_until("grep -x 'v1 three 9' /run/note && ! systemctl show -P ActiveState hostagent-bootstrap | grep ing")
    assert host.last_run["by"] == "bootstrap" and host.last_run["counts"]["changed"] == 1
    assert cloud.guest_attributes["hostagent/status"] == "changed"
    assert host.provision(config(host, "two"), "--group", "big", "--var", "word=three").changes == []

    host.provision(config(host, "two", "enabled = false"))
    host.sh("test -z \"$(find /etc/systemd /var/lib/hostagent -maxdepth 3 -name '*bootstrap*')\"")


def test_damage_to_what_is_kept_is_mended_by_the_next_boot_alone(host):
    host.provision(config(host, "one"))
    for damage in [
        "find code -name '*.py' -exec truncate -s 100 {} +; rm -r code/jinja2; echo '{' > kept.json",
        "sed -i s/v1/v7/ code/files/note.j2",
        "truncate -s 50000 spare.zip",
        "dd if=/dev/zero of=spare.zip bs=1 count=99 seek=50000 conv=notrunc",
        ": > code/hostagent/boot/start.py",  # which takes a spare that was made again
    ]:
        host.sh(f"cd /var/lib/hostagent/bootstrap/current; {damage}; rm /run/note; systemctl start hostagent-bootstrap")
        assert host.sh("cat /run/note") == "v1 one 1", damage
        host.sh("python3 -m zipfile -t /var/lib/hostagent/bootstrap/current/spare.zip | grep -vz corrupted")


def test_a_pulling_host_takes_the_newest_bundle_and_falls_back_on_the_last_good_one(host, cloud):
    pull = 'url = "gs://bucket/bots.zip"\nsoak = 0'

    def publish(**changes):
        cli.hostagent("bundle", "--config", config(host, "word", pull, **changes), "--out", host.folder / "bots.zip")
        cloud.files["bots.zip"] = (host.folder / "bots.zip").read_bytes()

    def pulled():
        host.attempt("rm -f /run/note; systemctl start hostagent-bootstrap")
        return host.sh("cat /run/note"), host.last_run["status"]

    host.provision(config(host, "word", pull), "--group", "big", "--var", "word=mine")
    assert pulled() == ("v1 mine 9", "changed") and "404" in host.last_run["warning"]
    publish(version="v2")
    cloud.faults["bots.zip"] = [503]
    assert pulled() == ("v2 mine 9", "changed") and "warning" not in host.last_run
    publish(version="v3", more='[[step]]\nrole = "check"\nexists = "/nowhere"')
    assert pulled() == ("v2 mine 9", "changed") and "/nowhere exists" in host.last_run["warning"]
    cloud.files["bots.zip"] = cloud.files["bots.zip"][:100_000]
    assert pulled() == ("v2 mine 9", "changed")
    assert "not a whole bundle" in cloud.guest_attributes["hostagent/summary"]
    assert int(host.sh("ls /var/lib/hostagent/bootstrap | wc -l")) <= 4
