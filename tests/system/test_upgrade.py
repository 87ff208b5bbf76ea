"""What a release left on a host, or printed for one, works with today's code."""

import json

import pytest

from kit import cli, releases
from kit.buildbot_master import Master
from kit.cloud_rig import instance

from .health.rig import check, gate_step, install_runners
from .test_main_job import RESULTS
from .test_startup_script import CONFIG as OF_A_SCRIPT
from .test_startup_script import ROLE

pytestmark = pytest.mark.xdist_group("upgrade")
PASSWORD = "M4RKED-7f3a9c1e"
CONFIG = """
[vars]
master = "{master}"
bench_size = "32M"
bench_seconds = 0.02
[[step]]
include = "preset:bench-host"
[[step]]
role = "bootstrap"
[[step]]
include = "preset:buildbot-worker"
"""


@pytest.fixture(scope="module", params=releases.COMMITS)
def release(request, tmp_path_factory):
    """The environment in which `hostagent` is that release."""
    if not releases.check_out(releases.COMMITS[request.param], folder := tmp_path_factory.mktemp("release")):
        pytest.skip(f"this checkout's history lacks {request.param}")
    return {"PYTHONPATH": str(folder)}


def test_a_host_that_the_release_set_up_is_upgraded_and_reboots(request, release, tmp_path):
    def answers(env):
        commands = ["plan", "--config", config], ["provision", "--config", config], ["status"], ["collect"], ["facts"]
        return {arguments[0]: host.ask(*arguments, code=None, env=env).json for arguments in commands}

    def stored():
        return set(host.sh(f"sha256sum {RESULTS}/* /var/lib/hostagent/journal/*").splitlines())

    with Master(tmp_path, {"bot-1": PASSWORD}) as master, instance(request.config, {}, name="bot-1") as host:
        host.put("/etc/buildbot-password", PASSWORD, 0o600)
        config = host.config(CONFIG.format(master=master.address))
        host.provision(config, env=release)
        old, kept = answers(release), stored()
        assert not host.holds("test -e /opt/hostagent/code/hostagent/system/login.py"), "that was not the release"
        worker = host.sh("systemctl show -P InvocationID hostagent-worker-bot-1")

        status = host.ask("status").host
        assert status["standing"]["state"] == "passing"
        assert all(status[key] == old["status"]["hosts"][0][key] for key in ("last_run", "benchmark"))
        assert "run the benchmark" not in host.provision(config).changes
        assert host.sh("systemctl show -P InvocationID hostagent-worker-bot-1") == worker
        for command, document in answers(None).items():
            assert releases.keys(old[command]) <= releases.keys(document), command
            assert document["hosts"][0]["status"] == "ok", command

        host.reboot_and_wait()
        assert (host.last_run["by"], host.last_run["error"]) == ("bootstrap", None)
        assert master.build("bot-1", "true")
        host.sh("systemctl start hostagent-bench; systemctl is-active hostagent-bench.timer")
        assert json.loads(host.sh("hostagent status --json 2>/dev/null"))["hosts"][0]["standing"]["state"] == "passing"
        assert kept < stored()
        host.ask("collect")
        report = cli.hostagent("report", host.folder / "results", "--json", code=None).json
        assert (report["hosts"][0]["runs"], report["skipped"], report["failures"]) == (2, [], [])
        assert set(host.ask("drain", env=release).host) <= set(host.ask("drain").host)


def test_the_releases_startup_script_starts_todays_bundle(request, release, cloud, tmp_path):
    def bundle(env):
        cli.hostagent("bundle", "--out", "b.zip", cwd=tmp_path, env=env)
        return (tmp_path / "b.zip").read_bytes()

    (tmp_path / "roles").mkdir()
    (tmp_path / "roles/note.py").write_text(ROLE)
    (tmp_path / "hostagent.toml").write_text(OF_A_SCRIPT + '[[step]]\nrole = "bootstrap"\nurl = "gs://bucket/b.zip"\n')
    cloud.files["b.zip"] = bundle(release)
    script = cli.hostagent("startup-script", "--cloud", "gce", "--var", "size=4", cwd=tmp_path, env=release).stdout
    todays = "test -e /var/lib/hostagent/bootstrap/current/code/hostagent/system/login.py"
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        host.run_script(script)
        assert not host.holds(todays)
        cloud.files["b.zip"] = bundle(None)
        host.run_at_boot(script)
        for _ in "the release's code fetches it", "the script starts it":
            host.reboot_and_wait()
            assert host.sh(f"{todays}; cat /tmp/note") == "n2-standard-8 5"
            assert (host.last_run["error"], host.last_run.get("warning")) == (None, None)


def test_a_host_that_is_drained_when_it_is_upgraded_stays_drained_for_the_same_reason(host, tmp_path_factory):
    if not releases.check_out(releases.COMMITS["0.2.0"], folder := tmp_path_factory.mktemp("release")):
        pytest.skip("this checkout's history lacks 0.2.0")
    release, config = {"PYTHONPATH": str(folder)}, host.config(gate_step() + install_runners(host, "gitlab"))

    def reason():
        assert not host.holds("systemctl is-active gitlab")
        return host.ask("status").host["workers"][0]["reason"]

    host.provision(config, env=release)
    host.sh("touch /broken"), check(host)
    host.ask("drain"), host.sh("rm /broken"), check(host)  # today's command, and the release's gate
    assert reason().startswith("drain by") and host.ask("resume").host["workers"][0]["state"] == "resumed"
    assert check(host)["workers"][0]["state"] == "running"
    host.ask("drain", env=release)
    before = reason()
    host.provision(config), host.reboot()
    host.wait_until("systemctl is-active multi-user.target")
    assert reason() == before
    host.sh("touch /broken")
    host.ask("resume", code=2)
    assert reason() == "scratch: its command exited 1"
