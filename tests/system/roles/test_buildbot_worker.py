"""A real worker, on a real host, attached to a real master. The tests share them, and each leaves a working worker."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hostagent.testing import step
from kit import cli
from kit.buildbot_master import Master, free_port
from kit.cloud import Cloud
from kit.cloud_rig import instance

pytestmark = pytest.mark.xdist_group("buildbot")
PASSWORD = "M4RKED-\"pa$$'w\\ord-7f3a9c1e"
UNIT = "hostagent-worker-bot-1.service"
ODD = 'a "b" $c \\d %e `f`'
CONFIG = """
[vars]
master = "{master}"
password_from = "gs://bucket/password"
worker_dir = "/b"
worker_tmpfs = "80%"
worker_admin = "Ops <ops@example.org>"
worker_info = ["Rack 7"]
worker_env = {{ ODD = '{odd}' }}
gate = "/"
last_gate = "/"
[[step]]
role = "check"
exists = "{{{{ vars.gate }}}}"
[[step]]
include = "preset:buildbot-worker"
[[step]]
role = "check"
exists = "{{{{ vars.last_gate }}}}"
"""


@pytest.fixture(scope="module")
def cloud():
    with Cloud() as cloud:
        cloud.files |= {"password": PASSWORD + "\n", "wrong": "M4RKED-but-wrong"}
        yield cloud


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with Master(tmp_path_factory.mktemp("master"), dict.fromkeys(["bot-1", "twin"], PASSWORD)) as master:
        yield master


@pytest.fixture(scope="module")
def bot(request, cloud, master):
    """A blank host that a startup script has set up."""
    with instance(request.config, cloud.environment("gce"), name="bot-1") as host:
        host.toml = host.config(CONFIG.format(master=master.address, odd=ODD))
        host.first_boot = host.run_script(host.script_for(host.toml))
        yield host


def invocation(host):
    return host.sh(f"systemctl is-active -q {UNIT}; systemctl show -P InvocationID {UNIT}")


def begin_build(host, master):
    """A build that runs until /b/go exists."""
    host.sh("rm -f /b/began /b/go")
    build = master.request("bot-1", "touch /b/began; until test -e /b/go; do sleep 0.1; done")
    host.wait_until("test -e /b/began")
    return build


def test_the_worker_builds_and_describes_its_host_and_is_then_left_alone(bot, master, cloud):
    assert cloud.guest_attributes["hostagent/summary"] == bot.first_boot.splitlines()[-1]
    assert master.build("bot-1", 'printf %s "$ODD" > /b/odd; test "$(id -un)" = buildbot')
    assert bot.sh("cat /b/odd") == ODD
    info = master.info("bot-1")
    assert info["admin"] == "Ops <ops@example.org>\n" and info["host"].startswith("Rack 7\n\nSystem: Debian 12")
    assert all(word in info["host"] for word in (os.uname().release, "Compiler:", "Linker:", "CMake:", "CPU:", "GPU:"))
    assert bot.sh("stat -c '%U %a' /b/buildbot.tac") == "buildbot 600"
    before = invocation(bot)
    assert bot.provision(bot.toml).changes == []
    bot.plan(bot.toml)
    assert invocation(bot) == before


def test_a_changed_worker_restarts_only_after_its_build(bot, master):
    before, build = invocation(bot), begin_build(bot, master)
    run = cli.start("provision", *bot.flags(), "--config", bot.toml, "--var", "worker_admin=Another")
    bot.wait_until(f"systemctl show -P ActiveState {UNIT} | grep deactivating")
    bot.sh("touch /b/go")
    cli.finish(run, 0)
    assert master.succeeded(build) and invocation(bot) != before and master.info("bot-1")["admin"] == "Another\n"
    bot.provision(bot.toml)


def test_a_worker_that_moves_leaves_no_password_behind(bot):
    bot.provision(bot.toml, "--var", "worker_dir=/moved", "--var", "worker_tmpfs=")
    assert bot.sh("ls /b/buildbot.tac /moved/buildbot.tac 2>/dev/null || true") == "/moved/buildbot.tac"
    bot.provision(bot.toml)
    assert not bot.holds("test -e /moved/buildbot.tac")


def test_drain_lets_the_build_finish_and_holds_until_resume(bot, master):
    build = begin_build(bot, master)
    assert cli.hostagent("--dry", "drain", *bot.flags(), "--json").host["workers"][0]["state"] == "running"
    assert "still building" in bot.ask("drain", "--timeout", "1", code=1).host["error"]
    run = cli.start("drain", *bot.flags(), "--json")
    bot.sh("touch /b/go")
    assert cli.finish(run, 0).host["workers"][0]["state"] in ("drained", "stopped")
    assert master.succeeded(build)
    assert "is held" in bot.run_script(bot.script_for(bot.toml))
    assert bot.provision(bot.toml).changes == [] and not bot.holds(f"systemctl is-active {UNIT}")
    bot.ask("resume")
    assert master.build("bot-1", "true")


def test_resume_starts_only_what_a_drain_stopped(bot, master):
    bot.ask("drain"), bot.ask("drain")
    assert bot.ask("resume").host["workers"][0]["state"] == "resumed"
    assert bot.provision(bot.toml).changes == [] and master.build("bot-1", "true")
    bot.sh(f"systemctl stop {UNIT}")
    bot.ask("drain")
    assert bot.ask("resume").host["workers"][0]["state"] == "stopped" and not bot.holds(f"systemctl is-active {UNIT}")
    bot.provision(bot.toml)


def test_drain_keeps_its_timeout_behind_another_run_and_tells_of_a_build_that_was_killed(bot, master):
    with open(f"/proc/{bot.init_pid}/root/var/lib/hostagent/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = cli.start("drain", *bot.flags(), "--json", "--timeout", "1")
        assert "waiting for another run" in cli.finish(waiting, 1, timeout=60).host["error"]
    bot.put(f"/run/systemd/system/{UNIT}.d/zzz-short.conf", "[Service]\nTimeoutStopSec=1\n")
    bot.sh("systemctl daemon-reload")
    begin_build(bot, master)
    assert "was killed in a build" in bot.ask("drain", code=1).host["error"]
    bot.sh(f"rm -r /run/systemd/system/{UNIT}.d; systemctl daemon-reload; touch /b/go")  # the master tries it again
    assert bot.ask("resume").host["workers"][0]["state"] == "resumed" and bot.provision(bot.toml).changes == []


def test_a_builds_links_lead_root_nowhere_and_a_unit_takes_no_secret(bot, master):
    bot.sh("mkdir /victim; echo secret > /victim/admin")
    look = "find /victim -printf '%p %U %m %s %T@\\n'"
    before = bot.sh(look)
    assert master.build("bot-1", "cd /b; mv info kept; ln -s /victim info; ln -sf /victim/admin buildbot.tac")
    assert "`info` is a link" in bot.refuses(bot.toml)
    bot.sh("cd /b; rm info; mv kept info; ln -sf /victim/admin info/admin", user="buildbot")
    bot.provision(bot.toml)
    assert bot.sh(look) == before and bot.sh("find /b -type l") == ""
    worker = {"basedir": "/srv/other", "master": master.address, "name": "other", "password": "another password"}
    for value, said in ("A=another password", "holds a secret"), ("A=b\\", "ends in a backslash"):
        config = step("buildbot_worker", **worker, unit_options={"Environment": value})
        assert said in bot.provision(config, code=1).stderr
    assert bot.sh("ls /etc/systemd/system | grep hostagent-worker").split() == [UNIT, f"{UNIT}.d"]


def test_a_wrong_password_a_duplicate_and_a_master_that_is_down_are_told_apart(bot, master, tmp_path):
    def refusal(*variables):
        error = bot.refuses(bot.toml, *(part for variable in variables for part in ("--var", variable)))
        bot.wait_until("! pgrep -u buildbot")
        return error

    assert "refused the name bot-1 or its password" in refusal("password_from=gs://bucket/wrong", "ready_timeout=8")
    assert "cannot be reached" in refusal(f"master=127.0.0.1:{free_port()}", "ready_timeout=8")
    worker = str(Path(sys.executable).with_name("buildbot-worker"))
    subprocess.run([worker, "create-worker", "-q", tmp_path, master.address, "twin", PASSWORD], check=True)
    twin = subprocess.Popen([worker, "start", "--nodaemon", tmp_path], stdout=subprocess.DEVNULL)
    try:
        assert master.build("twin", "true")
        assert "already has a worker named twin" in refusal("worker_name=twin")
    finally:
        twin.kill()
        twin.wait()
    bot.provision(bot.toml)
    assert bot.sh("ls /etc/systemd/system | grep hostagent-worker").split() == [UNIT, f"{UNIT}.d"]


def test_a_missing_secret_leaves_the_running_worker_as_it_was(bot):
    before = invocation(bot)
    error = bot.refuses(bot.toml, "--var", "password_from=gs://bucket/nothing")
    assert "the secret `worker_password`: gs://bucket/nothing answered 404" in error and invocation(bot) == before


def test_the_password_is_in_one_file_of_the_whole_host(bot, master):
    script = bot.script_for(bot.toml)
    bot.sh("echo '# edited' >> /b/buildbot.tac")
    said = [bot.plan(bot.toml, "--verbose", code=2), bot.provision(bot.toml, "--verbose"), bot.ask("status")]
    assert "M4RKED" not in "".join([script, bot.first_boot, *(run.stdout + run.stderr for run in said)])
    assert "M4RKED" not in str(master.info("bot-1"))
    everywhere = "$(ls -d /* | grep -vE '^/(proc|sys|dev)$') /dev/shm /proc/[0-9]*/cmdline /proc/[0-9]*/environ"
    assert bot.attempt(f"journalctl --sync; grep -rlsD skip 'M4RKE[D]-' {everywhere}").stdout == "/b/buildbot.tac\n"
    assert not bot.holds("journalctl | grep 'M4RKE[D]-'")


def test_it_builds_again_after_a_reboot_and_never_starts_on_a_host_that_failed(bot, master, cloud):
    bot.run_at_boot(bot.script_for(bot.toml))
    bot.reboot_and_wait()
    assert master.build("bot-1", "test ! -e /b/odd; findmnt -t tmpfs /b")

    cloud.attributes = {"hostagent-var-worker_dir": "/srv/on disk", "hostagent-var-worker_tmpfs": ""}
    bot.run_script(bot.script_for(bot.toml))
    cloud.attributes["hostagent-var-gate"] = "/nowhere"
    bot.reboot_and_wait()
    assert cloud.guest_attributes["hostagent/status"] == "failed"
    assert bot.sh(f"systemctl show -P ExecMainPID {UNIT}") == "0" and not bot.holds("pgrep -u buildbot")

    cloud.attributes = {"hostagent-var-last_gate": "/nowhere"}
    assert "is being stopped" in bot.run_script(bot.script_for(bot.toml), code=1)
    bot.wait_until("! pgrep -u buildbot")
    cloud.attributes = {}
    bot.provision(bot.toml)


def test_bootstrap_brings_it_back_and_a_lost_master_does_not_hold_up_a_stop(bot, master):
    bot.attempt("systemctl disable runner")
    config = bot.config(bot.toml.read_text() + '[[step]]\nrole = "bootstrap"\n')
    bot.provision(config)
    bot.reboot()
    assert master.build("bot-1", "true")
    before = invocation(bot)
    master.stop()
    assert "cannot be reached" in bot.refuses(config, "--var", "ready_timeout=2") and invocation(bot) == before
    assert bot.ask("drain", "--timeout", "30").host["workers"][0]["state"] == "drained"
    master.start()
    bot.ask("resume"), bot.provision(config)


def test_a_secret_in_env_reaches_builds_and_not_the_master_and_nothing_is_measured_beside_one(request, tmp_path):
    with Master(tmp_path, {"bot-2": "pass"}) as master, instance(request.config, {}, name="bot-2") as host:
        host.put("/root/token", "M4RKED-env-7f3a9c1e", 0o600)
        env = {"TOKEN": "{{ secrets.token }}", "PLAIN": "shown-to-all"}
        worker = step("buildbot_worker", basedir="/b", master=master.address, password="pass", env=env)
        host.provision('[secrets]\ntoken = "file:/root/token"\n' + step("bootstrap") + worker)
        assert master.build("bot-2", 'set +x; echo "$TOKEN" >/b/got')
        assert host.sh("cat /b/got") == "M4RKED-env-7f3a9c1e"
        assert "shown-to-all" in master.logs() and "M4RKED" not in master.logs() + str(master.info("bot-2"))
        assert host.sh("systemctl show -P TimeoutStopUSec hostagent-worker-bot-2") == "infinity"
        assert "cannot tell" in host.ask("bench", code=1).host["error"]

        # The run at boot and this one must not wait for each other.
        host.sh("touch /run/reboot-required")
        with host.following_reboots():
            patched = host.provision(host.config("", {"patch.toml": step("reboot")}).with_name("patch.toml"), "--drain")
        assert patched.host["reboots"] == 1 and master.build("bot-2", "true")
