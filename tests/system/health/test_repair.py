"""Hosts that repair themselves, and what they tell."""

import json
import time

import pytest

from hostagent.testing import step
from kit.buildbot_master import eventually
from kit.webhook import Webhook
from tests import stand_in_nvml
from tests.system.health.rig import begin_job, check, gate_step, install_runners, standing, until_repaired

ALIVE = "! ps -o stat= -p $HOSTAGENT_PIDS | grep T"


def log_of(host, kind):
    return host.sh(f"cat /jobs/{kind}/log").split()


def test_cleaning_waits_for_the_job_and_deletes_only_the_oldest_of_what_it_may(host):
    host.sh("""
        mkdir /work /precious; echo mine >/precious/file; mount -t tmpfs -o size=10m,nr_inodes=1000 none /work; cd /work
        mkdir git-mirror mounted mounted/in in-use old runner -- -new; mount --bind /precious mounted/in
        ln -s /precious link; ln -s /precious old/link
        for name in git-mirror in-use; do head -c 1M /dev/zero >$name/file; done
        systemd-run -q --working-directory=/work/in-use sleep 999
    """)
    cleanup = step("cleanup", path="/work", keep=["git-*"], run="touch /pruned")
    others = gate_step(max_returns=0) + install_runners(host, "gitlab")
    host.put("/etc/systemd/system/gitlab.service.d/env.conf", "[Service]\nEnvironmentFile=/work/runner/token\n")
    host.sh("touch /work/runner/token")
    host.provision(others + cleanup)
    assert not host.provision(others + cleanup).changes
    begin_job(host, "gitlab")
    host.sh("""
        cd /work; head -c 4M /dev/zero >old/file; head -c 3M /dev/zero >./-new/file
        find . -xdev ! -path './-new*' -exec touch -h -d '9 days ago' {} +; touch -h -d '10 days ago' link
    """)
    assert check(host)["verdict"] == "fit" and standing(host)["phase"] == "draining"
    assert "The drain waits for sh" in host.sh("hostagent status") and host.holds("test -e /work/old -a ! -e /pruned")
    host.sh("touch /jobs/gitlab/go")
    assert until_repaired(host)["remedies"] == ["clean"]
    assert host.sh("ls /work").split() == ["-new", "git-mirror", "in-use", "mounted", "runner"]
    host.sh("grep mine /precious/file; test -e /pruned")

    host.sh("mkdir /work/many; touch -d 2001-01-01 /work/many/{1..900} /work/many")
    check(host)
    assert "inodes" in until_repaired(host)["reason"] and host.holds("test ! -e /work/many -a -e /work/-new")
    assert log_of(host, "gitlab")[:2] == ["started", "finished"] and "aborted" not in log_of(host, "gitlab")

    host.provision(others)
    host.sh("head -c 4M /dev/zero >/work/more")
    assert "cleanup" not in [each["name"] for each in check(host)["checks"]] and standing(host)["phase"] == "in_service"
    host.sh("ln -s /precious /elsewhere; useradd -m -d /srv/ci/bot bot")
    assert "through a link to /precious" in host.refuses(step("cleanup", path="/elsewhere"))
    assert "the home of bot" in host.refuses(step("cleanup", path="/srv/ci"))


def test_a_runner_that_died_or_hangs_is_restarted_and_one_that_was_stopped_is_not(host):
    steps = install_runners(host, "buildkite").replace("drain_signal", f"alive = {json.dumps(ALIVE)}\ndrain_signal")
    host.put("/etc/systemd/system/buildkite.service.d/once.conf", "[Service]\nRestart=no\n")
    host.provision(gate_step() + steps)
    host.sh("systemctl kill -s KILL buildkite")
    host.wait_until("systemctl is-failed buildkite")
    check(host)
    assert until_repaired(host)["remedies"] == ["restart"] and host.holds("systemctl is-active buildkite")

    begin_job(host, "buildkite")
    host.sh("systemctl kill --kill-who=main -s STOP buildkite")
    assert [(check(host), standing(host)["phase"])[1] for _ in range(3)] == ["in_service", "in_service", "draining"]
    time.sleep(12)  # past the patience with a runner that has no job
    host.sh("pgrep -f 'until rm g[o]'; touch /jobs/buildkite/go")
    assert "hangs" in until_repaired(host)["reason"] and log_of(host, "buildkite").count("started") == 3
    assert host.holds("test ! -e /jobs/buildkite/go")

    host.put("/usr/local/bin/runner", "#!/bin/sh\ntrap 'exit 3' TERM; while :; do sleep 1 & wait; done", 0o755)
    host.sh("systemctl restart buildkite; sleep 1; systemctl stop buildkite; systemctl is-failed buildkite")
    check(host)
    assert standing(host)["phase"] == "in_service" and host.holds("systemctl is-failed buildkite")
    assert "buildkite is stopped" in host.sh("hostagent status")


def test_a_slip_in_alive_restarts_nothing_and_one_in_gate_leaves_no_runner_at_work(host):
    steps = install_runners(host, "buildkite").replace("drain_signal", 'alive = "no-such -e /"\ndrain_signal')
    host.provision(gate_step(gate=["buildkit"]) + steps)
    said = [[each["name"] for each in check(host)["checks"] if each["status"] == "warn"] for _ in range(3)]
    assert said[-1] == ["alive", "gate"] and not standing(host)["episodes"]
    host.sh("touch /broken")
    assert check(host)["workers"][0]["state"] == "drained"


def test_the_users_own_remedies_come_first_and_every_step_is_told(host):
    remedy = """
        from pathlib import Path
        from hostagent import Remedy

        class Unbreak(Remedy):
            codes = ("scratch",)

            def run(self, faults):
                Path("/broken").unlink()
    """
    with Webhook(failures=1) as hook:
        host.put("/hook", f"{hook.url}/T0P-S3CRET-PATH", 0o600)
        commands = {"scratch": "test ! -e /broken || { echo '<!channel> @here'; false; }"}
        own = {"remedies": {"scratch": "echo no luck; false"}, "repair": ["unbreak"], "notify": "{{ secrets.hook }}"}
        text = (
            '[secrets]\nhook = "file:/hook"\n' + gate_step(commands=commands, **own) + install_runners(host, "gitlab")
        )
        host.provision(host.config(text, {"remedies/unbreak.py": remedy}))
        host.sh("touch /broken")
        check(host)
        assert until_repaired(host)["remedies"] == ["remedies.scratch", "unbreak"]
        eventually(lambda: check(host) and len(hook.messages) == 2)
        assert [(each["event"], each["host"]) for each in hook.messages] == [
            ("drained", host.name),
            ("repaired", host.name),
        ]
        assert "<!channel> @here" in hook.messages[0]["reason"] and not {"<!channel>", "@here"} & set(
            hook.messages[0]["text"].split()
        )
        assert not host.holds(
            "setpriv --reuid=nobody grep -rqs S3CRET /etc/hostagent /var/lib/hostagent /run/hostagent"
        )

        host.sh("hostagent health --gate; hostagent drain --reason 'new fan; 50%'; touch /broken")
        assert host.attempt("hostagent health --gate").code == 2 and "new fan; 50%" in host.ask("status").stdout
        assert standing(host)["phase"] == "drained" and host.holds("test -e /broken")
        host.attempt("hostagent resume")
        until_repaired(host)
    assert len(host.ask("history").host["episodes"]) == 2 and "Tried remedies.scratch, unbreak" in host.sh(
        "hostagent history"
    )
    check(host)
    metrics = host.sh("cat /var/lib/hostagent/hostagent.prom")
    assert 'health_phase{phase="in_service"} 1' in metrics and 'health_repairs{remedy="unbreak"} 2' in metrics
    host.provision(step("health", enabled=False))
    host.sh("test ! -e /usr/local/bin/hostagent; ! ls /etc/systemd/system/hostagent-*")


def test_a_stray_on_a_gpu_is_ended_and_a_gpu_is_reset(host, tmp_path):
    def gpus(lines=""):
        host.put("/etc/stand-in-nvml", f"{stand_in_nvml.HEALTHY}{lines}\n")

    host.put("/usr/lib/libnvidia-ml.so.1", stand_in_nvml.build(tmp_path).read_bytes())
    gpus()
    steps = install_runners(host, "github")
    host.put("/etc/systemd/system/github.service.d/as-shipped.conf", "[Service]\nKillMode=process\n")
    host.put("/etc/systemd/system/nvidia-dcgm.service", "[Service]\nExecStart=/bin/sleep 9999\n")
    host.put(
        "/usr/local/bin/rm", "#!/bin/sh\n[ $1 != new ] || { sleep 9998 & echo $! >/stray; }\nexec /bin/rm $@", 0o755
    )
    host.provision(gate_step(repair=["strays", "reset_gpu"]) + steps)
    host.sh("systemctl start nvidia-dcgm")
    begin_job(host, "github")
    host.sh("/bin/rm /usr/local/bin/rm")
    stray, stranger = host.sh("cat /stray"), host.sh("systemctl show -P MainPID nvidia-dcgm")
    gpus(f"0.processes 1 {stray} {60 << 30}\n1.processes 1 {stranger} 9")
    assert check(host)["verdict"] == "fit"
    host.sh("touch /jobs/github/go")
    host.wait_until("grep finished /jobs/github/log")
    told = [(each["status"], each["detail"]) for each in check(host)["checks"] if each["name"] == "strays"]
    assert [status for status, _ in told] == ["fail", "warn"] and "holds 60 GiB of GPU 0" in told[0][1]
    assert until_repaired(host)["remedies"] == ["strays"] and host.holds(f"kill -0 {stranger}; ! kill -0 {stray}")

    reset = "#!/bin/sh\n! systemctl is-active nvidia-dcgm github && sed -i '$d' /etc/stand-in-nvml"
    host.put("/usr/local/bin/nvidia-smi", reset, 0o755)
    gpus("3.remap 3 1 1 0")
    check(host)
    assert until_repaired(host)["remedies"] == ["reset_gpu"] and host.holds("systemctl is-active nvidia-dcgm")


@pytest.mark.parametrize("provider", ["gce", pytest.param("ec2", marks=pytest.mark.slow)])
def test_a_spot_notice_starts_the_drain(host, cloud, provider):
    settings = " ".join(f"{name}={value}" for name, value in cloud.environment(provider).items())
    host.sh(f"systemctl set-environment {settings}; printf '%s\\n' {settings} >/etc/environment")
    host.provision(gate_step() + install_runners(host, "gitlab"))
    begin_job(host, "gitlab")
    cloud.is_reclaiming = True
    host.wait_until("systemctl show -P ActiveState gitlab | grep deactivating")
    assert "about to take this spot instance" in host.sh("hostagent status")
    host.sh("touch /jobs/gitlab/go")
    host.wait_until("! systemctl show -P ActiveState gitlab | grep -v inactive")
    assert check(host) and log_of(host, "gitlab") == ["started", "finished"]


def test_a_one_job_runner_never_starts_again(host):
    host.put(
        "/etc/systemd/system/once.service",
        """
        [Service]
        ExecStart=/bin/sh -c 'echo started >>/log; until rm /go; do sleep 0.1; done'
        Restart=always
        [Install]
        WantedBy=multi-user.target
    """,
    )
    worker = step(
        "worker", name="once", unit="once", own_stop_waits=True, one_job=True, after_job="echo 'after %m' >>/log"
    )
    config = gate_step() + worker + step("service", name="once", enabled=True, state="running", stay_up=0)
    host.provision(config)
    host.sh("systemctl start multi-user.target; touch /go")
    host.wait_until("grep after /log")
    assert not host.provision(config).changes
    host.sh("hostagent drain; hostagent resume; systemctl start once")
    host.reboot()
    check(host)
    assert not host.provision(config).changes
    assert host.sh("cat /log").splitlines() == ["started", "after %m"]
