"""No step locks the user out, deletes another's files, or undoes another step."""

import pytest

from hostagent.testing import step
from tests.system.apt_mirror import Mirror
from tests.system.fleet.test_ssh import keygen
from tests.system.roles.test_leaving import gets_in
from tests.system.roles.test_role_contracts import KEY


def test_no_role_locks_the_login_out(any_host):
    host = any_host
    host.add_user("admin", sudo="NOPASSWD: ALL")
    keys, drop_in = "/home/admin/.ssh/authorized_keys", "/etc/ssh/sshd_config.d/00-new.conf"
    state = "find /etc/ssh /etc/sudoers* /home/admin -printf '%p %M %u\\n' -type f -exec sha1sum {} + | sort"
    assert gets_in(host, "admin", "sudo -n true")  # sudo leaves a mark of its first use
    before = host.sh(state)
    for locking in (
        step("file", path=drop_in, content="NoSuchSetting yes\n"),
        step("file", path=drop_in, content="AllowUsers root\n"),
        step("file", path=drop_in, content="Match User admin\n  PubkeyAuthentication no\n"),
        step("file", path=drop_in, content="AuthorizedKeysFile /etc/ssh/keys/%u\n"),
        step("file", path=keys, content=f"{KEY}\n"),
        step("file", path=keys, mode="0666"),
        step("file", path="/etc/sudoers.d/broken", content="this is no rule\n"),
        step("line", path="/etc/sudoers", match="includedir", state="absent"),
        step("line", path=keys, match="ed25519", state="absent"),
        step("absent", path="/etc/sudoers.d/admin"),
        step("absent", path="/etc/ssh/ssh_host_ed25519_key"),
        step("absent", path="/home/admin", recursive=True),
        step("symlink", path=keys, target="/dev/null"),
        step("directory", path="/home/admin/.ssh", owner="root", mode="0700"),
        step("command", run=f"echo Junk >{drop_in}; systemctl restart ssh", creates=drop_in),
        step("service", name="ssh", state="stopped"),
        step("packages", remove=["openssh-client"]),
        step("packages", remove=["sudo"]),
    ):
        assert "the login in use" in host.refuses(locking, user="admin"), locking
        assert not set(host.sh(state).splitlines()) ^ set(before.splitlines()), locking
        host.wait_until("systemctl is-active ssh")
    assert gets_in(host, "admin", "sudo -n true")
    host.provision(step("file", path=drop_in, content="PermitRootLogin no\nPasswordAuthentication no\n"), user="admin")


def test_keys_go_where_sshd_reads_them(host, tmp_path):
    host.add_user("bot")
    host.put("/etc/ssh/sshd_config.d/keys.conf", "AuthorizedKeysFile /etc/ssh/keys/%u\n")
    host.sh(
        "mkdir /etc/ssh/keys; for user in root bot; do install -m644 ~/.ssh/authorized_keys /etc/ssh/keys/$user; done; systemctl restart ssh"
    )
    new = keygen(tmp_path / "new").strip()
    assert gets_in(host, "bot")
    host.provision(
        step("user", name="bot", authorized_keys=[f'from="127.0.0.0/8",command="true" {new}'], exclusive_keys=True)
    )
    assert not gets_in(host, "bot")
    (change,) = host.provision(step("user", name="bot", authorized_keys=[new])).changes
    assert change.endswith('lifting from="127.0.0.0/8", command="true"')
    host.ssh_config.write_text(f"IdentityFile {tmp_path}/new\n{host.ssh_config.read_text()}")
    assert gets_in(host, "bot")
    host.provision(step("user", name="bot", state="absent"))
    assert host.sh("ls /etc/ssh/keys") == "root"


def test_a_home_that_is_shared_or_mounted_stays_and_the_run_says_so(host):
    host.sh("""
        useradd bob; mkdir -p /srv/{team,other} /home/mounted; ln -s /srv/other /home/linked; mount -t tmpfs it /home/mounted
        useradd -d /srv/team shared; useradd -d /home/linked linked; useradd -d /home/mounted mounted; useradd -m plain
        touch /srv/{team,other}/work /home/{mounted,plain}/work; chown bob /srv/*/work
        chown shared /srv/team; chown linked /srv/other; chown mounted /home/mounted
    """)
    names = "shared", "linked", "mounted", "plain"
    run = host.provision("".join(step("user", name=name, state="absent", remove_home=True) for name in names))
    assert "/home/mounted stays, because /home/mounted is a mount point" in run.notes
    assert "/srv/team stays, because it is not shared's alone: /srv/team/work is another user's" in run.notes
    assert (
        host.sh("ls /srv/*/work /home/*/work | xargs")
        == "/home/linked/work /home/mounted/work /srv/other/work /srv/team/work"
    )
    assert not any(host.holds(f"id {name}") for name in names)


def test_a_tree_follows_no_link_that_took_a_folders_place(host):
    tree = step("tree", path="/opt/t", source="t", delete=True)
    host.provision(host.config(tree, {"t/sub/a": "same", "t/b": ""}))
    host.sh("mv /opt/t/sub /opt/elsewhere; ln -s /opt/elsewhere /opt/t/sub")
    assert "in the way" in host.refuses(host.config(tree, {"t/sub/new": "", "t/b": ""}))
    host.provision(host.config(tree, {"t/b": ""}))
    assert host.sh("ls /opt/elsewhere") == "a"


@pytest.mark.parametrize("guard", [{"creates": "/opt/sdk"}, {"unless": "test -d /opt/sdk"}])
def test_a_command_that_failed_runs_again(host, guard):
    config = host.config(step("command", run="mkdir -p /opt/sdk && test -e /mended", **guard))
    host.refuses(config), host.refuses(config), host.plan(config, code=2)
    host.sh("touch /mended")
    assert "did not finish last time" in host.provision(config).changes[0]
    host.provision(
        step("command", run="false", unless="yes | grep -q y")
        + step("check", run="yes | grep -q y")
        + step("reboot", unless="yes | grep -q y")
    )
    host.plan(config, code=0)
    assert "cannot be run" in host.refuses(step("reboot", unless="no-such-program"))


def test_removals_and_upgrades(host, tmp_path):
    def versions():
        return host.sh("dpkg-query -W -f '${Version} ' fixed free pinned").split()

    mirror = Mirror(tmp_path)
    for name in "fixed", "free", "pinned", "lower", "new":
        mirror.add(name)
    mirror.add("user", fields="Depends: lower\n")
    mirror.add("pinned", "2.0")
    mirror.serve_only(host)
    fixing = host.config(step("packages", install=["fixed=1.0", "free", "pinned", "user"]))
    host.provision(fixing)
    assert host.plan(step("packages", remove=["lower"]), code=2).changes == ["purge lower, and with that user"]
    mirror.add("fixed", "2.0"), mirror.add("free", "2.0")
    host.put("/etc/apt/preferences.d/old", "Package: pinned\nPin: version 1.0\nPin-Priority: 1001\n")
    patch = host.config(
        "", {"patch.toml": step("packages", upgrade=True) + step("packages", upgrade=["new", "fixed"])}
    ).with_name("patch.toml")
    host.provision(patch)
    assert versions() == ["1.0", "2.0", "1.0"] and host.holds("dpkg -s new")
    host.plan(patch, code=0)
    fixing.write_text(step("packages", install=["fixed"]))
    host.provision(fixing), host.provision(patch)
    assert versions() == ["2.0", "2.0", "1.0"]


def test_a_new_name_resolves_and_a_new_tag_is_fetched(boot):
    host = boot(packages=("python3-venv", "git", "cloud-init"))
    host.sh("""
        echo 127.0.0.1 localhost >/etc/hosts; git init -q /srv/origin; cd /srv/origin
        git -c user.name=Test -c user.email=test@example.org commit -q --allow-empty -m First
    """)
    host.provision(step("hostname", name="bot-9.example.org") + step("git", url="/srv/origin", path="/srv/copy"))
    assert host.sh("getent hosts bot-9").split() == ["127.0.1.1", "bot-9.example.org", "bot-9"]
    host.sh("git -C /srv/origin -c user.name=Test -c user.email=test@example.org tag -m Two v2")
    host.provision(step("git", url="/srv/origin", path="/srv/copy", ref="v2"))
    assert host.sh("git -C /srv/copy describe") == "v2"


def test_a_tree_that_is_gone_is_one_note_and_one_change(host):
    config = host.config(step("tree", path="/etc/many", source="t"), {f"t/{n % 9}/{n}": "" for n in range(2000)})
    host.provision(config)
    config.write_text(step("directory", path="/srv"))
    assert host.plan(config).notes == [
        "the step `tree /etc/many` is gone, and left 2,000 files in /etc/many: --prune removes it"
    ]
    assert host.provision(config, "--prune").changes == ["remove 2,000 files in /etc/many"]
    assert host.sh("find /etc/many -type f") == ""


def test_timers_wait_only_while_something_is_measured(host):
    host.sh("systemctl unmask apt-daily-upgrade.timer; systemctl start apt-daily-upgrade.timer")
    host.put(
        "/etc/systemd/system/apt-daily-upgrade.service.d/test.conf",
        "[Service]\nExecStartPre=\nExecStart=\nExecStart=touch /upgraded\n",
    )
    host.sh("cd /etc/systemd/system/apt-daily-upgrade.service.d; mv test.conf 0.conf")
    host.sh("systemctl mask --now apt-daily-upgrade.timer")  # as 0.2.0 left it
    host.put("/etc/hostagent/tuning.sh", "# Written by hostagent's `benchmark_tuning` role.\n")
    host.provision(step("benchmark_tuning"))
    host.sh(
        "systemctl is-active apt-daily-upgrade.timer; systemd-run --unit measuring flock /var/lib/hostagent/results sleep 600"
    )
    host.wait_until("! flock -n /var/lib/hostagent/results true")
    host.sh("systemctl start --no-block apt-daily-upgrade")
    host.wait_until("systemctl show -P SubState apt-daily-upgrade | grep start-pre")
    host.sh("test ! -e /upgraded; systemctl kill -s KILL measuring")
    host.wait_until("test -e /upgraded")
