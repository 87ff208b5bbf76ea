import os
import socket
import subprocess

import pytest

from hostagent import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.links import Route
from hostagent.controller.fleet.links.fabric import Fabric
from hostagent.controller.fleet.options import Options
from kit import cli
from tests.system.roles.test_role_edges import step

TOUCH = step("file", path="/root/touched", content="")


def keygen(path, *options, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path, *options], check=True)
    return path.with_name(f"{path.name}.pub").read_text()


def fingerprint(public_key):
    return subprocess.run(["ssh-keygen", "-lf-"], input=public_key, capture_output=True, text=True).stdout.split()[1]


def prepend(host, settings):
    host.ssh_config.write_text(f"{settings}\n{host.ssh_config.read_text()}")


def test_an_unknown_key_needs_a_flag(host):
    host.known_hosts.unlink()
    refused = host.provision(TOUCH, code=1).host
    assert refused["status"] == "unreachable" and "--accept-new-keys" in refused["error"]
    assert not host.holds("test -e /root/touched")
    host.provision(TOUCH, "--accept-new-keys")
    host.ask("facts")
    subprocess.run(["ssh", "-F", host.ssh_config, "-oBatchMode=yes", host.name, "true"], check=True)


def test_a_changed_key_fails_with_both_fingerprints_until_rekey(host, tmp_path):
    name, _, real = host.known_hosts.read_text().partition(" ")
    old = keygen(tmp_path / "old")
    host.known_hosts.write_text(f"other {old}{name} {old}")
    subprocess.run(["ssh-keygen", "-H", "-f", host.known_hosts], check=True, capture_output=True)
    error = host.refuses(TOUCH, "--accept-new-keys")
    assert fingerprint(old) in error and fingerprint(real) in error and f"--hosts {host.name} --rekey" in error
    host.provision(TOUCH, "--rekey")
    host.ask("facts")
    assert host.known_hosts.read_text().count(old.split()[1]) == 1


@pytest.mark.parametrize(("principal", "code"), [(None, 0), ("someone-else", 1)])
def test_a_certificate_authority_is_honoured(host, tmp_path, principal, code):
    authority = keygen(tmp_path / "ca")
    key = host.root / "etc/ssh/ssh_host_ed25519_key.pub"
    subprocess.run(
        ["ssh-keygen", "-q", "-s", tmp_path / "ca", "-h", "-I", "t", "-n", principal or host.address, key], check=True
    )
    host.put("/etc/ssh/sshd_config.d/cert.conf", "HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub\n")
    host.reboot()
    host.known_hosts.write_text(f"@cert-authority * {authority}")
    assert host.ask("facts", code=code).host["status"] == ("unreachable" if code else "ok")


def test_a_revoked_key_is_refused(host):
    line = host.known_hosts.read_text()
    host.known_hosts.write_text(f"{line}@revoked {line}")
    assert "@revoked" in host.refuses(TOUCH)


def test_include_match_and_a_jump_host(boot, tmp_path):
    jump, inner = boot(), boot()
    config = tmp_path / "config"
    config.write_text(
        f"Include {jump.ssh_config}\nInclude {inner.ssh_config}\n"
        f"Match originalhost {inner.name}\n  ProxyJump {jump.name}\nHost *\n  ProxyJump none\n"
    )
    flags = ["--ssh-config", config, "--json", "--hosts"]
    hosts = cli.hostagent("facts", *flags, f"{inner.name},{jump.name}").json["hosts"]
    assert [host["facts"]["hostname"] for host in hosts] == [inner.name, jump.name]
    jump.shut_down()
    assert "the jump to" in cli.hostagent("facts", *flags, inner.name, code=1).host["error"]


def test_a_key_with_a_passphrase_comes_from_the_agent(host, tmp_path):
    subprocess.run(["cp", host.key, tmp_path / "plain"], check=True)
    subprocess.run(["ssh-keygen", "-qp", "-N", "secret words", "-f", host.key], check=True, capture_output=True)
    assert "needs its passphrase" in host.refuses(TOUCH)
    env = {"SSH_AUTH_SOCK": str(host.folder / "agent")}
    with subprocess.Popen(["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", tmp_path / "plain"], env=os.environ | env, check=True)
            host.provision(TOUCH, env=env)
        finally:
            agent.kill()
    assert host.holds("test -e /root/touched")


def test_sudo_with_a_noisy_login_and_a_noexec_tmp(any_host):
    any_host.add_user("admin", sudo="NOPASSWD: ALL")
    any_host.put(
        "/home/admin/.bashrc", "printf 'Welcome\\n\\377 no newline'; echo oops >&2; export LC_ALL=xx_XX; umask 077\n"
    )
    any_host.sh("mount -t tmpfs -o noexec t /tmp")
    any_host.provision(step("file", path="/srv/é/x", content="é"), user="admin")
    assert any_host.sh("stat -c %a /srv/é; cat /srv/é/x") == "755\né"


def test_sudo_with_a_password_and_with_no_right(host):
    host.add_user("admin", sudo="ALL")
    host.add_user("guest")
    right = {"HOSTAGENT_SUDO_PASSWORD": "open sesame"}
    assert "sudo wants a password" in host.refuses(TOUCH, user="admin")
    assert "refused the password" in host.refuses(TOUCH, user="admin", env={"HOSTAGENT_SUDO_PASSWORD": "wrong"})
    assert "root is needed" in host.refuses(TOUCH, user="guest", env=right)
    assert "refused the login as nobody" in host.refuses(TOUCH, user="nobody")
    assert not host.holds("test -e /root/touched")
    host.provision(TOUCH, user="admin", env=right)
    assert host.holds("test -e /root/touched")
    assert host.ask("status", user="guest").host["last_run"]["status"] == "changed"
    host.sh("rm /usr/bin/sudo")
    assert "sudo is not installed" in host.refuses(TOUCH, user="guest")


def test_dead_hosts_do_not_stop_a_good_one(host):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        prepend(host, "Host 127.0.0.1\n  ConnectTimeout 1")
        hosts = ",".join([*(f"127.0.0.1:{each.getsockname()[1]}" for each in (closed, silent)), host.name])
        flags = ["--hosts", hosts, "--ssh-config", host.ssh_config, "--config", host.config(TOUCH), "--json"]
        refused, mute, good = cli.hostagent("provision", *flags, code=1).json["hosts"]
    assert [refused["status"], mute["status"], good["status"]] == ["unreachable", "unreachable", "changed"]
    assert "Connection refused" in refused["error"] and "SSH handshake" in mute["error"]
    assert host.holds("test -e /root/touched")


def test_no_password_goes_to_a_host_whose_key_has_changed(host, tmp_path, mocker):
    host.add_user("bot")
    host.sh("rm -r /home/bot/.ssh")
    host.put("/etc/ssh/sshd_config.d/00-password.conf", "PasswordAuthentication yes\n")
    host.reboot()
    prepend(host, "StrictHostKeyChecking no\nBatchMode no")
    prompts = mocker.Mock(**{"ask.return_value": "open sesame"})

    def log_in():
        Fabric(Route(Target(host.name, host.name, "bot"), Options(str(host.ssh_config)), prompts), "true").close()

    log_in()
    host.known_hosts.write_text(f"{host.known_hosts.read_text().split()[0]} {keygen(tmp_path / 'old')}")
    with pytest.raises(Failure, match="its host key has changed, so none was offered"):
        log_in()
    assert prompts.ask.call_count == 1


def test_revoked_host_keys_are_followed_in_both_forms(host, tmp_path):
    prepend(host, f"RevokedHostKeys {tmp_path}/revoked")
    assert "No such file" in host.ask("facts", code=1).host["error"]
    keygen(tmp_path / "other")
    for key, code in (tmp_path / "other.pub", 0), (host.root / "etc/ssh/ssh_host_ed25519_key.pub", 1):
        for write in ["cp", key, "revoked"], ["ssh-keygen", "-q", "-k", "-f", "revoked", key]:
            subprocess.run(write, cwd=tmp_path, check=True)
            assert ("is revoked in" in str(host.ask("facts", code=code).host["error"])) == bool(code)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_where_ssh_logs_in_with_or_beside_a_certificate_so_does_hostagent(host, tmp_path, kind):
    def certify(key, *options):
        subprocess.run(
            ["ssh-keygen", "-q", "-s", tmp_path / "ca", "-I", "it", "-n", "root", *options, f"{key}.pub"], check=True
        )

    def both_log_in(settings, env):
        host.ssh_config.write_text(f"{settings}\n{plain}")
        subprocess.run(
            ["ssh", "-F", host.ssh_config, "-oBatchMode=yes", host.name, "true"], check=True, env=os.environ | env
        )
        host.provision(TOUCH, env=env)

    host.put("/etc/ssh/ca.pub", keygen(tmp_path / "ca"))
    host.sh("echo TrustedUserCAKeys /etc/ssh/ca.pub >/etc/ssh/sshd_config.d/ca.conf; systemctl restart ssh")
    plain = host.ssh_config.read_text()
    certify(host.key, "-V", "20200101:20200102")
    both_log_in("", {})
    plain, agent = plain.replace(f"IdentityFile {host.key}", ""), {"SSH_AUTH_SOCK": str(host.folder / "agent")}
    keygen(key := tmp_path / "mine", kind=kind), certify(key)
    with subprocess.Popen(["ssh-agent", "-D", "-a", agent["SSH_AUTH_SOCK"]], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            subprocess.run(["ssh-add", "-q", key], check=True, env=os.environ | agent)
            key.unlink()
            both_log_in(f"IdentityFile {key}-cert.pub", agent)
            (tmp_path / "mine-cert.pub").rename(tmp_path / "certificate")
            both_log_in("IdentitiesOnly no", agent)
            both_log_in(f"IdentityFile {key}.pub\nCertificateFile {tmp_path}/certificate", agent)
        finally:
            process.kill()
