"""However a runner is started and stopped, its job finishes. The tests share a host, and each has a unit of its own."""

import itertools
import re

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.conftest import booting
from tests.system.health.rig import begin_job, gate_step, install_runners

pytestmark = pytest.mark.xdist_group("no-lost-job")
BUSY = re.search(r"(?m)^busy = '(.*)'", (cli.ROOT / "docs/how-to/gate-your-workers.md").read_text())[1]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared(request):
    with booting(request.config) as boot:
        host = boot("trixie")
        install_runners(host)
        yield host


@pytest.fixture
def runner(shared):
    """Gives the name of a new runner that is working."""
    names = []

    def make(start, files=None, **worker):
        names.append(name := f"runner{next(_numbers)}")
        shared.put(f"/jobs/{name}/start", f"#!/bin/bash\n{start}\n", 0o755)
        unit = f"[Service]\nWorkingDirectory=/jobs/{name}\nExecStart=/jobs/{name}/start\nRestart=always\n"
        for path, text in {"": unit, **(files or {})}.items():
            shared.put(f"/etc/systemd/system/{name}.service{path}", text)
        worker = {key: value.replace("NAME", name) if key == "busy" else value for key, value in worker.items()}
        shared.provision(
            step("worker", name=name, unit=name, **worker) + step("service", name=name, state="running", stay_up=0)
        )
        shared.wait_until(f"grep started /jobs/{name}/log")
        return name

    yield make
    for name in names:
        shared.attempt(
            f"rm /etc/hostagent/workers/{name}.json; touch /jobs/{name}/go; systemctl stop --no-block {name}"
        )
    shared.sh("rm -f /var/lib/hostagent/at-boot/drain-* /run/hostagent/*.drained")


def log(host, name):
    return host.sh(f"cat /jobs/{name}/log").split()


def drain_beside_a_job(host, name, then=()):
    begin_job(host, name)
    assert host.ask("drain", "--timeout", 1, code=1).host["workers"][0]["state"] == "draining"
    host.sh(f"touch /jobs/{name}/go")
    host.ask("drain", "--timeout", 60)
    assert log(host, name) == ["started", "finished", *then] and not host.holds(f"systemctl is-active {name}")


@pytest.mark.parametrize(
    ("start", "worker"),
    [
        ("runner buildkite; true", {"drain_signal": "SIGTERM", "busy": BUSY}),
        ("while true; do runner buildkite; done", {"drain_signal": "SIGTERM"}),
        ("sh -c 'runner gitlab; true' | cat", {"drain_signal": "SIGQUIT"}),
        ("exec flock /run/lock/it runner buildkite", {"drain_signal": "SIGTERM"}),
        ("runner buildkite & trap 'kill $!' TERM; wait", {"drain_signal": "SIGTERM"}),
        ("trap 'echo cleaned >>log' EXIT; runner buildkite", {"drain_signal": "SIGTERM"}),
        ("trap 'true' EXIT; runner buildkite & trap 'kill $!' INT TERM; wait", {"drain_signal": "SIGTERM"}),
        ("runner github; true", {"busy": BUSY}),
        ("exec runner github", {"busy": "{ ps -o args= -p $HOSTAGENT_PIDS; seq 99999; } | grep -q Runner.Worker"}),
    ],
)
def test_the_job_finishes(shared, runner, start, worker):
    drain_beside_a_job(shared, runner(start, **worker), ["cleaned"] if "cleaned" in start else [])


def test_a_signal_that_nothing_handles_is_named(shared, runner):
    name = runner("runner buildkite; true", drain_signal="SIGUSR1")
    assert "nothing in it handles" in shared.ask("drain", "--timeout", 8, code=1).host["error"]
    shared.sh(f"systemctl kill -s KILL {name}")


def test_the_steps_values_beat_an_override_and_one_that_beats_them_is_refused(shared, runner):
    override = "[Service]\nKillSignal=SIGKILL\nTimeoutStopSec=1ms\nExecStop=/bin/kill -9 $MAINPID\n"
    name = runner("exec runner gitlab", {".d/override.conf": override}, drain_signal="SIGQUIT")
    assert shared.sh(f"systemctl show -P KillSignal -P TimeoutStopUSec {name}").split() == ["infinity", "3"]
    drain_beside_a_job(shared, name)
    shared.sh(f"cd /etc/systemd/system/{name}.service.d; mv override.conf zzz.conf")
    error = shared.refuses(step("worker", name=name, unit=name, drain_signal="SIGQUIT"))
    assert "zzz.conf overrides TimeoutStopSec, KillSignal" in error


def test_a_step_must_say_how_jobs_finish(shared):
    assert "finishes its jobs" in shared.refuses(step("worker", name="it", unit="ssh"))
    assert "cannot be run" in shared.refuses(
        step("worker", name="it", unit="ssh", busy="no-such-program | grep -q job")
    )


def test_a_job_that_arrives_just_after_the_answer_is_not_cancelled(shared, runner):
    late = "cd /jobs/NAME; if rm late; then touch new; while test -e new; do sleep 0.05; done; exit 1; fi"
    name = runner("exec runner github", busy=f"{late}; {BUSY}")
    shared.sh(f"touch /jobs/{name}/late; systemctl stop --no-block {name}")
    shared.wait_until(f"test ! -e /jobs/{name}/late -a ! -e /jobs/{name}/new")
    shared.ask("drain", "--timeout", 1, code=1)
    shared.sh(f"touch /jobs/{name}/go")
    shared.ask("drain")
    assert log(shared, name) == ["started", "finished"]


def test_a_runner_does_not_wait_for_anothers_job(shared, runner):
    busy, idle = runner("exec runner github", busy=BUSY), runner("exec runner github", busy=BUSY)
    begin_job(shared, busy)
    shared.sh(f"timeout 30 systemctl stop {idle}; systemctl is-active {busy}")


@pytest.mark.parametrize(
    ("harm", "said"), [("true", "stop_timeout"), ("kill -9 $(systemctl show -P MainPID {})", "was cut")]
)
def test_a_job_that_is_cut_is_told(shared, runner, harm, said):
    name = runner("exec runner buildkite", drain_signal="SIGTERM", stop_timeout=2 if harm == "true" else 0)
    begin_job(shared, name)
    run = cli.start("drain", *shared.flags(), "--json")
    shared.wait_until(f"systemctl show -P ActiveState {name} | grep -v '^active'")
    shared.sh(harm.format(name))
    assert said in cli.finish(run, 1).host["error"]


def test_a_runner_waits_for_the_run_at_boot(host):
    guard, workers = step("check", run="test ! -e /bad"), install_runners(host, "gitlab", "github")
    only_enabled = workers.replace(
        step("service", name="github", enabled=True, state="running", stay_up=0),
        step("service", name="github", enabled=True),
    )
    host.provision(step("bootstrap") + guard + only_enabled)
    host.wait_until("systemctl start github; grep started /jobs/github/log && grep started /jobs/gitlab/log")
    host.sh("touch /bad; truncate -s0 /jobs/*/log")
    host.reboot()
    host.wait_until("systemctl is-failed hostagent-bootstrap")
    assert host.sh("cat /jobs/*/log") == ""
    host.sh("rm /bad; systemctl start hostagent-bootstrap")
    host.wait_until("systemctl is-active gitlab && systemctl is-active github")


def test_a_health_step_may_change_while_a_check_is_running(host):
    commands = {"slow": "if rm /hang; then sleep 4; fi"}
    host.provision(gate_step(commands=commands))
    host.sh("touch /hang; systemctl start --no-block hostagent-health")
    assert "check the host" in host.provision(gate_step(commands=commands, max_returns=7)).changes
