"""Real hosts that pull a bad bundle go back to the last good one, and a fleet with a store halts."""

import json
import subprocess

import pytest

from hostagent.store import budget, open_store, records, rollout
from hostagent.testing import step
from kit import cli, releases
from kit.buildbot_master import eventually
from kit.cloud_rig import instance

from ..health.rig import begin_job, gate_step, install_runners

URL = "gs://bucket/b.zip"
PULL = "systemctl reset-failed hostagent-bootstrap; systemctl start hostagent-bootstrap"
AT_REST = "! systemctl list-units --no-legend --state=active,activating 'hostagent-rollout-*' | grep ."
DROP_IN = "/etc/systemd/system/gitlab.service.d/bad.conf"


@pytest.fixture
def host(request, cloud):
    with instance(request.config, cloud.environment("gce"), packages=()) as host:
        yield host


@pytest.fixture
def publish(cloud, write, tmp_path):
    def publish(text, *flags, **options):
        write(text)
        said = cli.hostagent("bundle", "--out", "b.zip", "--json", *flags, cwd=tmp_path, **options).json
        cloud.files["b.zip"] = (tmp_path / "b.zip").read_bytes()
        return said["bundle"]

    return publish


def note(word):
    return step("file", path="/etc/note", content=word)


def runs(host):
    return int(host.sh("ls /var/lib/hostagent/journal | wc -l"))


def test_a_host_with_no_store_goes_back_loses_no_job_and_does_not_try_again(host, publish):
    def config(word, more="", soak=600, **commands):
        gate = gate_step(commands={"scratch": "true", **commands})
        mirror = step("check", run="test ! -e /mirror-is-down")
        return step("bootstrap", url=URL, soak=soak) + gate + runner + note(word) + mirror + more

    def is_back(why):
        host.wait_until(f"test ! -L /var/lib/hostagent/bootstrap/last-good && systemctl is-active gitlab && {AT_REST}")
        assert host.sh("cat /etc/note") == "good" and host.last_run["error"] is None
        assert why in host.last_run["warning"]

    runner = install_runners(host, "gitlab")
    host.provision(config("good"))
    host.sh("echo mine > /srv/theirs; chmod 640 /srv/theirs; install -m 640 /dev/null /srv/mode")

    added = step("file", path=DROP_IN, content="[Service]\nNice=5\n") + step("file", path="/srv/added", content="")
    added += step("line", path="/srv/theirs", line="bad") + step("command", run="touch /srv/made", creates="/srv/made")
    added += step("file", path="/srv/mode", mode="0666", owner="nobody")
    added += step("file", path="/etc/note", content="worse", mode="0600")
    publish(config("bad", added + step("check", exists="/nowhere")))
    begin_job(host, "gitlab")
    host.sh(f"{PULL}; touch /jobs/gitlab/go")
    host.wait_until("test $(grep -c started /jobs/gitlab/log) = 2")
    is_back("/nowhere exists")
    assert host.last_run["warning"].endswith("Not undone: run `touch /srv/made` because /srv/made does not exist.")
    assert host.sh("cat /jobs/gitlab/log").split() == ["started", "finished", "started"]
    assert host.sh(f"test ! -e {DROP_IN} -a ! -e /srv/added; stat -c %a /srv/theirs; cat /srv/theirs") == "640\nmine"
    assert host.sh("stat -c %a%U /srv/mode /etc/note").split() == ["640root", "644root"]
    before = runs(host)
    host.sh(PULL)
    assert runs(host) == before + 1
    is_back("/nowhere exists")

    publish(config("unfit", new="false"))
    host.sh(PULL)
    is_back("new: its command exited 1")
    assert host.ask("status").host["health"]["phase"] == "in_service"

    publish(config("killer", soak=15))
    host.sh(
        f"{PULL}; hostagent status | grep soaking; systemctl kill --signal=KILL gitlab"
    )  # systemd starts it again at once
    is_back("gitlab: it died (signal)")

    publish(config("stranded", soak=0).replace("b.zip", "typo.zip"))
    host.sh(PULL)
    is_back("gives no bundle")

    publish(config("better", soak=1))
    host.sh("touch /mirror-is-down")
    assert not host.holds(PULL) and host.sh("cat /etc/note") == "good"
    host.sh(f"rm /mirror-is-down; {PULL}")
    host.wait_until(AT_REST)
    assert host.sh("cat /etc/note") == "better" and "warning" not in host.last_run


@pytest.mark.slow
def test_a_trial_outlasts_a_kill_and_a_reboot_and_ends_with_a_push(host, publish, cloud):
    def config(word, more=""):
        return step("bootstrap", url=URL, soak=10) + note(word) + more

    host.provision(config("good"))
    once = "mkdir /killed && kill -KILL $PPID; test ! -e /failing"
    publish(config("bad", step("file", path="/etc/added", content="") + step("check", run=once)))
    host.attempt(PULL)
    host.wait_until("""grep '"stage": "soaking"' /var/lib/hostagent/trial.json""")
    host.sh("touch /failing")
    bad = cloud.files.pop("b.zip")
    host.reboot_and_wait()
    assert host.sh("test ! -e /etc/added; cat /etc/note") == "good" and "failed here" in host.last_run["warning"]

    publish(config("soaking"))
    host.sh(PULL)
    host.provision(config("pushed"))
    host.wait_until(AT_REST)
    for bundle in cloud.files["b.zip"], bad:
        cloud.files["b.zip"] = bundle
        assert host.sh(f"{PULL}; cat /etc/note") == "pushed"


def test_a_rollout_halts_tells_once_and_gives_a_new_host_the_last_good_bundle(
    request, host, publish, cloud, tmp_path, monkeypatch
):
    def config(word, more=""):
        pull = step("bootstrap", url=URL, signers="key.pub", soak=1, max_fail=0)
        return '[fleet]\nstore = "gs://bots/ci"\n' + pull + note(word) + more

    for name, value in cloud.environment("gce").items():
        monkeypatch.setenv(name, value)
    store, gate = open_store("gs://bots/ci"), gate_step(notify_command="cat >> /told")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    publish(config("good", gate), "--sign", "key")
    flags = "--bundle-url", URL, "--signers", tmp_path / "key.pub"
    host.run_script(host.script_for(tmp_path / "hostagent.toml", *flags))
    host.wait_until(AT_REST)
    assert rollout.summary(store).items() >= {"state": "done", "passed": [host.name], "failed": []}.items()
    good = rollout.summary(store)["bundle"]

    publish(config("bad", gate + step("check", exists="/only-on-the-new-host")), "--sign", "key")
    host.sh(f"touch /broken; {PULL}; grep good /etc/note; rm /broken; systemctl start hostagent-health")
    assert rollout.summary(store)["failed"] == [], "a host that was unfit before is no evidence"
    host.sh(f"{PULL}; {PULL}; systemctl start hostagent-health")
    assert rollout.summary(store).items() >= {"state": "halted", "passed": [], "failed": [host.name]}.items()
    host.wait_until("grep rollout_halted /told")

    script = host.script_for(tmp_path / "hostagent.toml", *flags)
    with instance(request.config, cloud.environment("gce"), packages=()) as new:
        key = f"rollouts/bundles/{good}.0"
        whole = store.read(key).data
        store.put(key, whole[:100] + b"?" + whole[101:])
        assert "altered" in new.run_script(script, code=1) and "has halted" in new.last_run["error"]
        assert not new.holds("test -e /etc/note")
        store.put(key, whole)
        new.run_script(script)
        assert new.sh("cat /etc/note") == "good"

        new.sh("touch /only-on-the-new-host")
        assert rollout.resume(store)
        new.wait_until(f"grep bad /etc/note && {AT_REST}")
    assert rollout.summary(store).items() >= {"passed": [new.name], "failed": [host.name], "trying": []}.items()
    assert host.sh("cat /etc/note") == "good"
    assert [json.loads(line)["event"] for line in host.sh("cat /told").splitlines()].count("rollout_halted") == 1


@pytest.mark.slow
def test_a_drained_host_keeps_its_way_back_until_it_has_worked_on_the_bundle(host, publish):
    def config(word):
        return '[fleet]\nstore = "/srv"\n' + step("bootstrap", url=URL, soak=4) + runner + note(word)

    def pause_on(word):
        host.sh("hostagent drain")
        publish(config(word))
        host.sh(PULL)
        host.wait_until(f"grep {word} /etc/note && test -e /var/lib/hostagent/trial-paused")
        host.wait_until("! grep rollout /srv/budget/slots.json")

    runner = install_runners(host, "gitlab")
    host.provision(config("good"))
    pause_on("killer")
    host.sh("hostagent resume; while test -e /var/lib/hostagent/trial-paused; do sleep 0.1; done")
    host.sh("systemctl kill --signal=KILL gitlab")
    host.wait_until(f"grep good /etc/note && systemctl is-active gitlab && {AT_REST}")
    assert "gitlab: it died" in host.sh("hostagent status")

    pause_on("halted")
    host.sh("""sed -i 's/"is_halted": false/"is_halted": true/' /srv/rollouts/rollouts.json""")
    host.reboot_and_wait()
    assert host.sh("cat /etc/note") == "good" and "halted" in host.last_run["warning"]


@pytest.mark.slow
def test_neither_a_broken_host_nor_a_dead_store_holds_anything_up(host, publish):
    def config(word, more=""):
        needs = step("check", run="test ! -e /broken")
        return '[fleet]\nstore = "/srv/store"\n' + step("bootstrap", url=URL) + runner + note(word) + more + needs

    def summary():
        return rollout.summary(open_store(str(host.root / "srv/store")))

    runner = install_runners(host, "gitlab")
    host.provision(config("good"))
    publish(config("new"))
    host.reboot_and_wait()
    assert host.sh("systemctl is-active --quiet gitlab; cat /etc/note") == "good"
    assert "/srv/store" in host.sh("hostagent status")

    host.attempt(f"touch /broken; mkdir /srv/store; {PULL}")
    host.wait_until(AT_REST)
    assert summary().items() >= {"failed": [], "trying": []}.items()

    assert host.sh(f"rm /broken; {PULL}; cat /etc/note") == "new"
    host.provision(config("pushed"))
    publish(config("harmful", step("command", run="touch /broken; false", creates="/nowhere", on_failure="warn")))
    host.attempt(PULL)
    host.wait_until(AT_REST)
    assert summary()["failed"] == [host.name], "it may have broken what the last good bundle needs"
    assert "Not undone: run `touch /broken; false`" in host.last_run["warning"]


@pytest.mark.parametrize(
    ("before", "failed"), [("true", 1), pytest.param("hostagent drain; sleep 8", 0, marks=pytest.mark.slow)]
)
def test_a_host_that_is_powered_off_in_its_turn_has_failed_unless_it_was_drained(
    host, publish, cloud, monkeypatch, before, failed
):
    def config(word):
        return '[fleet]\nstore = "gs://bots/ci"\n' + step("bootstrap", url=URL, soak=30) + gate_step() + note(word)

    for name, value in cloud.environment("gce").items():
        monkeypatch.setenv(name, value)
    store = open_store("gs://bots/ci")
    host.provision(config("good"))
    new = publish(config("new"))
    host.sh(f"{PULL}; systemctl start hostagent-health")
    assert host.ask("status").host["bundle"] == {"id": new, "trial": "soaking"}
    eventually(lambda: json.loads(store.read(records.HOSTS.key(host.name)).data)["bundle"] == new)
    host.sh(f"{before}; systemd-run --on-active=1 --timer-property=AccuracySec=1s systemctl poweroff")
    eventually(lambda: [turn.until for turn in rollout.load(store).all[0].turns] == [0])
    rollout.update(store, lambda found, now: found.all[0].fail_the_lost(now, 1))
    assert len(rollout.summary(store)["failed"]) == failed and not budget.load(store).out


def test_a_push_fails_only_where_it_made_the_host_unfit(host):
    host.sh("touch /broken")
    host.provision(gate_step())  # of a blank host nothing is known
    host.sh("rm /broken")
    bad = gate_step(commands={"new": "false"})
    assert "have left the host unfit: new: its command exited 1" in host.refuses(bad)
    host.provision(bad + note("it was unfit before"))


@pytest.mark.slow
@pytest.mark.parametrize("commit", releases.COMMITS.values(), ids=releases.COMMITS)
def test_a_host_goes_back_to_what_a_release_kept(host, publish, tmp_path_factory, commit):
    if not releases.check_out(commit, folder := tmp_path_factory.mktemp("release")):
        pytest.skip(f"this checkout's history lacks {commit}")
    host.provision(step("bootstrap", url=URL) + note("good"), env={"PYTHONPATH": str(folder)})
    added = step("file", path="/etc/added", content="") + step("check", exists="/nowhere")
    publish(step("bootstrap", url=URL) + note("bad") + added)
    for _ in "it goes back", "it does not try again":
        assert host.sh(f"{PULL}; test ! -e /etc/added; cat /etc/note") == "good"
        assert "/nowhere exists" in host.last_run["warning"]
    assert runs(host) == 4
    publish(step("bootstrap", url=URL) + note("better"))
    assert host.sh(f"{PULL}; cat /etc/note") == "better"
