"""The OpenSSH link, with a real sshd."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import time

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.fleet.test_ssh import TOUCH, keygen, prepend

OPENSSH = "--transport", "openssh"


def test_auto_uses_a_live_control_master_and_never_imports_paramiko(host):
    prepend(host, f"ControlMaster auto\nControlPath {host.folder}/link")
    with subprocess.Popen(["ssh", "-F", host.ssh_config, "-N", host.name]) as master:
        try:
            host.wait_until("pgrep -f '^sshd: root'")
            subprocess.run(["ssh", "-F", host.ssh_config, host.name, "rm -r .ssh"], check=True)
            run = host.provision(TOUCH, env={"PYTHONPROFILEIMPORTTIME": "1"})
            assert run.changes and "hostagent.controller.fleet" in run.stderr and "paramiko" not in run.stderr
            assert host.provision(TOUCH, "--transport", "fabric", code=1).host["status"] == "unreachable"
            folder = host.config('[experiment]\nbackend = "ssh"\ncommand = "touch /srv/ran"').parent
            cli.hostagent("experiment.run", *host.flags(), cwd=folder)
            assert host.holds("test -e /srv/ran") and master.poll() is None
        finally:
            master.terminate()


def test_keys_need_the_same_flags_as_with_fabric(host, tmp_path):
    name = host.known_hosts.read_text().split()[0]
    host.known_hosts.unlink()
    assert "--accept-new-keys" in host.refuses(TOUCH, *OPENSSH)
    assert host.provision(TOUCH, *OPENSSH, "--accept-new-keys").notes == ["trusted the new host key"]
    host.known_hosts.write_text(f"{name} {keygen(tmp_path / 'old')}")
    assert f"--hosts {host.name} --rekey" in host.refuses(TOUCH, *OPENSSH, "--accept-new-keys")
    assert host.provision(TOUCH, *OPENSSH, "--rekey").notes == ["replaced the host key"]
    host.ask("facts")


@pytest.fixture
def two_factors(host):
    """A key, and then a password."""
    host.add_user("bot", sudo="ALL")
    host.put(
        "/etc/ssh/sshd_config.d/00.conf",
        "KbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive\n",
    )
    host.reboot()
    return ["provision", "--config", host.config(TOUCH), *host.flags("bot"), *OPENSSH]


@contextlib.contextmanager
def on_a_terminal(*arguments):
    """Gives the process, and a function that types once a text is shown."""
    screen, device = pty.openpty()

    def answer(question, text):
        shown = b""
        while question not in shown:
            shown += os.read(screen, 4096)
        time.sleep(0.5)  # ssh misses a Ctrl-C that comes between its prompt and its read
        os.write(screen, text)

    argv = ["setsid", "--ctty", *cli.HOSTAGENT, *map(str, arguments)]
    with subprocess.Popen(argv, stdin=device, stdout=device, stderr=device) as process:
        os.close(device)
        try:
            yield process, answer
        finally:
            process.kill()
            os.close(screen)


def test_a_second_factor_is_asked_on_the_terminal_and_ctrl_c_there_sends_none(host, two_factors):
    assert cli.hostagent(*two_factors, "--json", code=1).host["status"] == "unreachable"
    with on_a_terminal(*two_factors) as (process, answer):
        answer(b"Password: ", b"\x03")
        assert process.wait(60) == 1 and not host.holds("journalctl | grep -i 'Failed keyboard-interactive'")
    with on_a_terminal(*two_factors) as (process, answer):
        answer(b"Password: ", b"open sesame\n")
        answer(b"Password for sudo: ", b"open sesame\n")
        assert process.wait(60) == 0 and host.holds("test -e /root/touched")


def test_a_key_that_comes_late_is_waited_for_on_a_terminal_too(host):
    host.put("/etc/ssh/sshd_config.d/00.conf", "PasswordAuthentication no\n")
    host.reboot()
    host.sh("mv /root/.ssh /root/later")
    with on_a_terminal("facts", *host.flags(), *OPENSSH, "--boot-wait", "60") as (process, _):
        host.wait_until("test $(journalctl | grep -c 'closed by authenticating user') -gt 2")
        host.sh("mv /root/later /root/.ssh")
        assert process.wait(60) == 0


def test_a_jump_hosts_troubles_are_its_own(boot, tmp_path):
    jump, inner = boot(), boot()
    jump.add_user("bot")
    jump.sh("rm -r /home/bot/.ssh")
    prepend(inner, f"Host {inner.name}\n  ProxyJump bot@{jump.name}\n{jump.ssh_config.read_text()}")
    with on_a_terminal("facts", *inner.flags(), *OPENSSH) as (process, answer):
        answer(b"password: ", b"open sesame\n")
        assert process.wait(60) == 0 and not jump.holds("journalctl | grep 'Failed password'")
    known = inner.known_hosts.read_text()
    jump.known_hosts.write_text(f"{jump.known_hosts.read_text().split()[0]} {keygen(tmp_path / 'old')}")
    error = inner.refuses(TOUCH, *OPENSSH, "--rekey")
    assert jump.address in error and "--rekey" not in error and inner.known_hosts.read_text() == known


def test_a_run_never_becomes_a_master_that_ends_with_it_and_a_dead_one_is_not_used(host):
    prepend(host, f"ControlMaster auto\nControlPath {host.folder}/link")
    config = host.config(step("command", run="touch /began; until test -e /go; do sleep 0.1; done", creates="/go"))
    process = cli.start("provision", "--config", config, *host.flags())
    host.wait_until("test -e /began")
    assert not (host.folder / "link").exists()
    host.sh("touch /go")
    cli.finish(process, 0)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{host.folder}/link")
    folder = host.config('[experiment]\nbackend = "ssh"\ncommand = "sleep 1"').parent
    cli.hostagent("experiment.run", *host.flags(), cwd=folder)
    assert host.sh("journalctl | grep -c 'Accepted publickey'") == "2"


def test_a_session_that_dies_before_it_speaks_is_tried_again(host):
    host.put("/root/.bashrc", "test -e /once || { touch /once; kill -9 $PPID; exit; }\n")
    assert host.provision(TOUCH, *OPENSSH).changes and host.holds("test -e /once")


def test_ctrl_c_lets_the_step_end_and_a_cut_connection_is_named(host):
    config = host.config(
        step("command", run="touch /began; until test -e /go; do sleep 0.1; done", creates="/go") + TOUCH
    )

    def begun():
        host.sh("rm -f /began /go")
        process = cli.start("provision", "--config", config, *host.flags(), *OPENSSH, "--json")
        host.wait_until("test -e /began")
        return process

    os.killpg((process := begun()).pid, signal.SIGINT)
    next(line for line in process.stderr if "Stopping" in line)
    host.sh("sleep 1; touch /go")
    assert list(cli.finish(process, 1).statuses.values()) == ["changed"]
    process = begun()
    host.sh("kill -9 $(pgrep -f '^sshd: root')")
    assert "the connection was cut" in cli.finish(process, 1).host["error"]


def test_a_host_that_boots_late_or_reboots_is_waited_for(host):
    host.shut_down()
    assert "--boot-wait" in host.refuses(TOUCH, *OPENSSH, "--boot-wait", "0")
    config = host.config(step("file", id="it", path="/it", content="") + step("reboot", watch=["it"]) + TOUCH)
    process = cli.start("provision", "--config", config, *host.flags(), *OPENSSH, "--boot-wait", "120", "--json")
    host.boot()
    with host.following_reboots():
        assert cli.finish(process, 0).host["reboots"] == 1
    assert host.holds("test -e /root/touched")


def test_an_experiment_runs_over_fabric_too(host):
    folder = host.config('[experiment]\nbackend = "ssh"\ncommand = "echo said; touch /srv/ran"').parent
    cli.hostagent("experiment.run", *host.flags(), "--transport", "fabric", cwd=folder)
    assert "said" in cli.hostagent("experiment.logs", "--transport", "fabric", cwd=folder).stdout
    assert host.holds("test -e /srv/ran")
