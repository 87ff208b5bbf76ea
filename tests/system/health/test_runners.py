"""The gate, on units that stand in for CI runners. The tests share a host, and each leaves it working."""

import json
import re

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.conftest import booting
from tests.system.health.rig import RUNNERS, begin_job, check, gate_step, install_runners

pytestmark = pytest.mark.xdist_group("health-runners")
ALL_UP = " && ".join(f"systemctl is-active {kind}" for kind in RUNNERS)
ALL_DOWN = f"! systemctl show -P ActiveState {' '.join(RUNNERS)} | grep -E '^(de)?activ'"


@pytest.fixture(scope="module")
def gated(request):
    with booting(request.config) as boot:
        host = boot()
        host.workers = install_runners(host, *RUNNERS)
        host.toml = host.config(gate_step() + host.workers)
        host.provision(host.toml)
        yield host


@pytest.fixture
def host(gated):
    gated.sh("truncate -s0 /jobs/*/log")
    yield gated
    gated.sh("rm -f /broken /hang")
    gated.ask("resume")
    gated.wait_until(ALL_UP)


def logs(host):
    return {host.sh(f"tr '\\n' ' ' </jobs/{kind}/log") for kind in RUNNERS}


def finish_jobs(host):
    host.sh(" ".join(["touch", *(f"/jobs/{kind}/go" for kind in RUNNERS)]))


def test_the_step_converges_and_the_host_is_fit(host):
    assert host.provision(host.toml).changes == []
    host.plan(host.toml)
    host.sh(
        "systemctl is-active hostagent-health.timer; systemd-analyze verify hostagent-health.{service,timer} github.service"
    )
    assert host.ask("health").host["health"]["verdict"] == host.ask("status").host["health"]["verdict"] == "fit"


def test_an_unfit_host_finishes_its_jobs_takes_no_more_and_comes_back_by_itself(host):
    for kind in RUNNERS:
        begin_job(host, kind)
    host.sh("touch /broken; rm -f /jobs/*/stopping")
    assert host.ask("health", code=2).host["health"]["verdict"] == "unfit" and host.holds(ALL_UP)
    assert check(host)["verdict"] == check(host)["verdict"] == "unfit"
    assert not host.holds("test -e /jobs/github/stopping")
    finish_jobs(host)
    host.wait_until(ALL_DOWN)
    assert logs(host) == {"finished"} and host.holds("test -e /jobs/github/stopping")
    said = host.ask("status").host["health"]["workers"]
    assert {(each["state"], each["by"], each["reason"]) for each in said} == {
        ("drained", "hostagent", "scratch: its command exited 1")
    }
    assert "scratch: its command exited 1" in host.attempt("journalctl --sync; journalctl -u gitlab").stdout
    written, rules = host.sh("cat /var/lib/hostagent/hostagent.prom"), (cli.ROOT / "docs/how-to/monitor.md").read_text()
    assert 'hostagent_health_verdict{verdict="unfit"} 1' in written
    assert all(f"\n{name}" in written for name in re.findall(r"hostagent_health\w+", rules))
    host.sh("systemctl start gitlab")
    assert host.provision(host.toml).changes == []
    host.ask("resume", code=2)
    assert host.holds(ALL_DOWN)
    host.sh("rm /broken")
    assert check(host)["verdict"] == "fit"
    host.wait_until(ALL_UP)


def test_a_run_that_mends_the_host_brings_it_back(host):
    host.sh("touch /broken")
    check(host)
    host.wait_until(ALL_DOWN)
    host.provision(gate_step() + step("absent", path="/broken") + host.workers)
    host.wait_until(ALL_UP)


def test_the_gate_resumes_only_its_own_drains(host):
    host.sh("systemctl stop github; touch /broken")
    check(host)
    host.ask("drain")
    host.sh("rm /broken")
    assert check(host)["verdict"] == "fit" and host.holds(ALL_DOWN)
    states = {each["name"]: each["state"] for each in host.ask("resume").host["workers"]}
    assert states == {"gitlab": "resumed", "buildkite": "resumed", "github": "stopped"}
    host.sh("! systemctl is-active github; systemctl start github")


def test_a_worker_that_its_step_stops_is_not_resumed(host):
    running = step("service", name="github", enabled=True, state="running", stay_up=0)
    host.provision(
        gate_step() + host.workers.replace(running, step("service", name="github", state="stopped")), "--drain"
    )
    check(host)
    assert host.holds("systemctl is-active gitlab && ! systemctl is-active github")
    host.provision(host.toml)


def test_nor_is_one_that_a_hold_refused_at_the_boot(host):
    running = step("service", name="github", enabled=True, state="running", stay_up=0)
    host.ask("drain"), host.reboot()
    host.wait_until("systemctl is-active multi-user.target")
    host.provision(gate_step() + host.workers.replace(running, step("service", name="github", state="stopped")))
    check(host), host.ask("resume")
    host.wait_until("systemctl is-active gitlab")
    assert not host.holds("systemctl is-active github")
    host.provision(host.toml)


def test_a_drain_by_the_last_release_is_resumed_and_a_runner_that_cannot_tell_is_not_measured(host):
    assert "buildkite had work, or cannot tell" in host.ask("bench", code=1).host["error"]
    host.sh("systemctl stop gitlab; touch /run/hostagent/gitlab.service.drained")
    check(host)
    assert {each["name"]: each["state"] for each in host.ask("resume").host["workers"]}["gitlab"] == "resumed"


def test_drain_waits_for_every_kind(host):
    for kind in RUNNERS:
        begin_job(host, kind)
    assert {each["state"] for each in host.ask("drain", "--timeout", 1, code=1).host["workers"]} == {"draining"}
    run = cli.start("drain", *host.flags())
    finish_jobs(host)
    cli.finish(run, 0)
    assert logs(host) == {"finished"} and host.holds(ALL_DOWN)


def test_no_worker_starts_before_a_boots_first_verdict_and_a_power_cut_changes_nothing(host):
    host.sh("touch /broken")
    host.cut_power(), host.boot()
    host.wait_until("systemctl is-active multi-user.target")
    assert logs(host) == {""} and host.ask("status").host["health"]["verdict"] == "unfit"
    host.sh("rm /broken; echo junk >/var/lib/hostagent/health.json")
    host.cut_power(), host.boot()
    host.wait_until(ALL_UP)


def test_a_first_check_that_is_killed_keeps_the_workers_out_only_until_the_next(host):
    host.provision(
        gate_step(commands={"slow": "while test -e /hang; do touch /began; sleep 0.1; done"}, timeout=300)
        + host.workers
    )
    host.sh("touch /hang")
    host.reboot()
    host.wait_until("test -e /began")
    host.sh("systemctl kill -s KILL hostagent-health.service; rm /hang")
    host.wait_until("systemctl is-active multi-user.target")
    assert host.holds(ALL_DOWN) and host.ask("status").host["health"]["verdict"] == "unknown"
    check(host)
    host.wait_until(ALL_UP)
    host.provision(host.toml)


def test_a_check_that_hangs_drains_nothing_and_clears_nothing(host):
    commands = {"scratch": "if test -e /hang; then sleep 999; fi; test ! -e /broken"}
    host.provision(gate_step(commands=commands, timeout=3) + host.workers)
    host.sh("touch /hang")
    assert check(host)["verdict"] == "unknown" and host.holds(f"{ALL_UP} && ! pgrep -x sleep")
    host.sh("mv /hang /broken")
    check(host)
    host.sh("mv /broken /hang")
    assert check(host)["verdict"] == "unfit"
    host.wait_until(ALL_DOWN)
    host.sh("rm /hang")
    host.provision(host.toml)


def test_a_host_that_keeps_going_out_stays_out_until_resume(host):
    host.provision(gate_step(max_returns=1) + host.workers)
    verdicts = [host.sh(change) or check(host)["verdict"] for change in ["touch /broken", "rm /broken"] * 2]
    assert verdicts == ["unfit", "fit", "unfit", "unfit"]
    assert host.ask("resume").host["health"]["verdict"] == "fit"
    host.provision(host.toml)


def test_an_xid_holds_the_host_until_it_is_called_mended(host):
    host.put("/dev/kmsg", "4,7,99,-;NVRM: Xid (PCI:0000:3b:00): 119, Timeout waiting for RPC from GSP\n")
    assert check(host)["action"] == "reset"
    host.ask("resume", code=2)
    host.ask("resume", "--mended")
    assert check(host)["verdict"] == "fit"
    host.sh("rm /dev/kmsg")


def test_the_gate_works_on_a_read_only_disk(host):
    host.sh("touch /broken; mount --bind -o ro /var/lib/hostagent /var/lib/hostagent; systemctl start hostagent-health")
    host.wait_until(ALL_DOWN)
    assert json.loads(host.sh("cat /run/hostagent/health.json"))["health"]["verdict"] == "unfit"
    assert "ends at the next boot" in cli.hostagent("drain", *host.flags()).stdout
    host.sh("umount /var/lib/hostagent")


def phase(host):
    return host.ask("status").host["health"]["phase"]


def test_only_resume_undoes_a_drain(host):
    assert phase(host) == "in_service"
    begin_job(host, "gitlab")
    host.ask("drain", "--timeout", 1, code=1)
    assert phase(host) == "draining"
    host.sh("touch /jobs/gitlab/go")
    host.wait_until(ALL_DOWN)
    host.provision(host.toml), host.reboot()
    host.wait_until("systemctl is-active multi-user.target")
    host.provision(host.toml), check(host)
    assert host.holds(ALL_DOWN) and phase(host) == "drained"
    assert [hold["kind"] for hold in host.ask("status").host["health"]["holds"]] == ["manual"]


def test_a_check_that_hangs_three_times_in_a_row_is_a_fault(host):
    host.provision(gate_step(commands={"scratch": "test ! -e /hang || sleep 999"}, timeout=2) + host.workers)
    host.sh("touch /hang")
    assert [check(host)["verdict"] for _ in range(3)] == ["unknown", "unknown", "unfit"]
    host.wait_until(ALL_DOWN)
    host.sh("rm /hang")
    host.provision(host.toml)


def test_a_worker_that_has_failed_is_a_finding(host):
    host.put("/run/systemd/system/github.service.d/no.conf", "[Service]\nRestart=no\n")
    host.sh("systemctl daemon-reload; systemctl kill -s KILL github")
    host.wait_until("systemctl is-failed github")
    assert [each["detail"] for each in check(host)["checks"] if each["name"] == "workers"] == [
        "github: its unit has failed (signal)"
    ]
    assert "its unit has failed" in cli.hostagent("status", *host.flags()).stdout
    host.sh("rm -r /run/systemd/system/github.service.d; systemctl daemon-reload; systemctl start github")


def test_a_worker_that_an_admin_disabled_meanwhile_stays_out(host):
    host.sh("touch /broken")
    check(host)
    host.wait_until(ALL_DOWN)
    host.sh("systemctl disable github; rm /broken")
    check(host)
    host.wait_until("systemctl is-active gitlab")
    host.sh("! systemctl is-active github; systemctl enable --now github")


@pytest.mark.parametrize("name", ["health.json", "workers/gitlab.json"])
def test_an_empty_file_is_a_finding_that_stops_no_drain_and_is_mended(host, name):
    host.sh(f"truncate -s0 /etc/hostagent/{name}; touch /broken")
    health = check(host)
    assert health["verdict"] == "unfit" and f"/etc/hostagent/{name} is damaged" in str(health["checks"])
    host.wait_until(ALL_DOWN)
    assert len(host.ask("drain").host["workers"]) == 3
    host.provision(host.toml)
    assert host.holds(f"test -s /etc/hostagent/{name}") and "is damaged" not in str(check(host)["checks"])


def test_a_hold_that_lost_its_reason_is_named_and_resume_ends_it(host):
    host.sh("touch /var/lib/hostagent/at-boot/rollout")
    host.reboot()
    host.wait_until("systemctl is-active multi-user.target")
    assert host.holds(ALL_DOWN) and "at-boot/rollout" in cli.hostagent("status", *host.flags()).stdout


def test_a_damaged_record_or_last_run_leaves_no_metric_that_says_fit(host):
    host.sh("cd /var/lib/hostagent; mv last-run.json kept; touch last-run.json /broken; echo junk >health.json")
    assert "health.json.damaged" in str(check(host)["checks"])
    host.sh("""cd /var/lib/hostagent; grep 'verdict="fit"} 0' hostagent.prom; grep junk health.json.damaged""")
    host.sh("cd /var/lib/hostagent; mv kept last-run.json; rm health.json.damaged")


def test_an_idle_runner_that_ignores_its_signal_is_killed_after_a_while(host):
    stop = "/etc/hostagent/workers/stop.py"
    host.sh(f"sed -i 's/^_SECONDS_TO_EXIT = 90/_SECONDS_TO_EXIT = 6/' {stop}")
    host.sh("kill -STOP $(systemctl show -P MainPID gitlab)")
    assert "waiting for gitlab" in cli.hostagent("drain", *host.flags()).stdout and host.holds(ALL_DOWN)
    host.provision(host.toml)


def test_the_timer_acts_on_a_users_check_that_the_controller_no_longer_has(host, tmp_path):
    mine = "import os\nfrom hostagent import Check\nclass Mine(Check):\n  def findings(self):\n"
    mine += "    yield self.fail('No.', action='reboot') if os.path.exists('/broken') else self.warn('Hm.')"
    host.provision(host.config(gate_step(commands={}, interval=1) + host.workers, {"checks/mine.py": mine}))
    host.sh("touch /broken")
    host.wait_until(ALL_DOWN)
    assert host.ask("health", code=2).host["health"]["action"] == "reboot"
    host.ask("collect", "--out", tmp_path)
    assert "mine: No" in cli.hostagent("report", tmp_path, code=2).stdout
    host.provision(gate_step(enabled=False) + host.workers)
    host.wait_until(ALL_UP)
    assert host.ask("status").host["health"] is None and not host.holds("ls /etc/systemd/system/hostagent-health*")
    host.sh("rm /broken")
    host.provision(host.toml)


def test_a_unit_that_is_no_worker_any_more_is_not_gated(host):
    whole = host.toml.read_text()
    host.toml.write_text(whole.replace(step("worker", name="github", unit="github.service", **RUNNERS["github"]), ""))
    host.provision(host.toml, "--prune")
    assert host.sh("systemctl show -P DropInPaths github") == ""
    host.toml.write_text(whole)
    host.provision(host.toml)


def test_pruning_the_step_frees_the_workers_for_good(host):
    host.sh("touch /broken")
    check(host)
    host.wait_until(ALL_DOWN)
    host.toml.write_text(host.workers)
    host.provision(host.toml, "--prune")
    host.wait_until(ALL_UP)
    host.reboot()
    host.wait_until(ALL_UP)
    assert host.provision(host.toml, "--prune").changes == []


def test_a_clone_of_a_quarantined_and_drained_host_starts_clean(host):
    host.provision(gate_step(max_returns=0) + host.workers)
    host.wait_until(ALL_UP)
    host.sh("touch /broken"), check(host), host.sh("rm /broken"), check(host), host.ask("drain")
    assert phase(host) == "quarantined"
    host.sh("tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id")
    host.reboot()
    host.wait_until(ALL_UP)
