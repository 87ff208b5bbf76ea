"""--only, --skip and exec, on real hosts."""

import shlex
import signal

import pytest

from hostagent.testing import step
from kit import cli

CONFIG = (
    '[vars]\nbanner = "host {{ vars.name }}"\nname = "not captured"\n'
    + step("capture", id="name", var="name", run="echo bot")
    + step("capture", id="shout", var="shout", run="echo {{ vars.banner }} | tr a-z A-Z")
    + step("capture", id="unneeded", var="unneeded", run="touch /captured")
    + step("file", id="motd", path="/etc/motd", template="motd.j2")
    + step("command", id="announce", run="echo >> /announced", watch=["motd"])
    + step("file", path="/srv/{{ item }}", template="other.j2", each=["ann", "bob"])
    + step("command", id="broken", run="false", creates="/never")
)
FILES = {"motd.j2": "{{ vars.shout }}", "other.j2": "{{ vars.unneeded }}"}


def test_one_step_goes_out_with_its_watchers_and_captures_and_nothing_else(host):
    config = host.config(CONFIG, FILES)
    assert host.plan(config, "--only", "motd", code=2).changes[0] == "update /etc/motd"
    assert not host.holds("test -e /announced")
    host.provision(config, "--only", "motd")
    assert host.sh("cat /etc/motd; wc -l < /announced; ls /srv; ls /captured 2>/dev/null || true") == "HOST BOT1"
    host.plan(config, "--only", "motd", code=0)

    host.provision(config, "--skip", "broken,file */ann")
    assert host.sh("ls /srv /captured").split() == ["/captured", "/srv:", "bob"]
    assert "`vars.name` is captured by a step that is left out" in host.refuses(config, "--skip", "name,broken")
    host.provision(config, "--only", "motd", "--skip", "name,announce", "--var", "name=mine")
    assert host.sh("cat /etc/motd; wc -l < /announced") == "HOST MINE1"
    host.provision(config, "--only", "announce")
    assert host.sh("wc -l < /announced") == "2", "the run that was owed"
    assert "Did you mean `broken`?" in host.refuses(config, "--skip", "brokn")


@pytest.fixture
def hosts(boot, tmp_path):
    hosts = [boot(name=f"bot-{number}") for number in (1, 2, 3)]
    (tmp_path / "ssh").write_text("".join(host.ssh_config.read_text() + "\n" for host in hosts))
    return hosts


def test_exec_shows_like_outputs_once_and_needs_no_python(hosts, tmp_path):
    def run(command, *more, code=0):
        return cli.hostagent("exec", *flags, "--run", command, *more, code=code, cwd=tmp_path)

    flags = "--hosts", "bot-[1:3]", "--ssh-config", tmp_path / "ssh"
    hosts[0].sh("rm /usr/bin/python3*")
    hosts[1].sh("touch /odd")
    command = "cat; if test -e /odd; then printf '\\033[2Jit is $odd' >&2; exit 255; fi; echo 'a \"b\"'"
    shown = run(command, code=1).stdout
    assert shown.startswith(
        '2 ok: bot-1, bot-3\n    a "b"\n\n1 failed: bot-2: the command exited 255.\n    it is $odd\n'
    )
    again = cli.hostagent(*shlex.split(shown.partition("To retry those: ")[2])[1:], "--json", code=1, cwd=tmp_path).host
    assert [again[key] for key in ("host", "code", "stdout", "stderr")] == ["bot-2", 255, "", "\033[2Jit is $odd"]
    both = run("echo '  indented' | tee /dev/stderr", "--json").json["hosts"][0]
    assert both["stdout"] == both["stderr"] == "  indented\n"

    stopped = run("touch /ran; test ! -e /odd", "--parallel", "1", "--max-fail", "0", "--json", code=1).json["hosts"]
    assert [each["status"] for each in stopped] == ["ok", "failed", "skipped"] and not hosts[2].holds("test -e /ran")
    cli.hostagent("--dry", "exec", *flags, "--run", "touch /ran", cwd=tmp_path)
    assert not hosts[2].holds("test -e /ran")

    slow = "hostname; test ! -e /odd || { touch /waits; sleep 60; }"
    late = run(slow, "--host-timeout", "5", "--json", code=1).json["hosts"][1]
    assert (late["status"], late["code"], late["stdout"]) == ("failed", None, "bot-2\n")
    hosts[1].sh("rm /waits")
    process = cli.start("exec", *flags, "--run", slow, "--parallel", "1", "--json", cwd=tmp_path)
    hosts[1].wait_until("test -e /waits")
    process.send_signal(signal.SIGINT)
    assert [each["status"] for each in cli.finish(process, 1).json["hosts"]] == ["ok", "failed", "skipped"]


def test_exec_is_the_login_user_unless_it_is_given_sudo(host):
    def who(user, *flags, password="", code=0):
        environment = {"HOSTAGENT_SUDO_PASSWORD": password}
        return host.ask("exec", "--run", "cat; id -un", *flags, user=user, env=environment, code=code).host

    host.add_user("free", "NOPASSWD: ALL")
    host.add_user("asked", "ALL")
    assert [who("free")["stdout"], who("free", "--sudo")["stdout"]] == ["free\n", "root\n"]
    assert who("asked", "--sudo", "--transport", "fabric", password="open sesame")["stdout"] == "root\n"
    assert "wants a password" in who("asked", "--sudo", code=1)["error"]
    assert "sudo refused" in who("asked", "--sudo", password="wrong", code=1)["error"]
    flood = host.ask("exec", "--run", "seq 3000000").host
    assert flood["stdout"].endswith("\n3000000\n") and len(flood["stdout"]) <= 1 << 20 and flood["notes"]
