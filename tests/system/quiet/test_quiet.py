"""`quiet` on a host that shares this machine's kernel, and so can do all but shield. test_shield.py has the rest."""

import json

import pytest

from hostagent.testing import step
from tests.system.conftest import booting
from tests.system.health.rig import begin_job, gate_step, install_runners

pytestmark = pytest.mark.xdist_group("quiet")
# It runs until /tmp/end exists.
LASTING = "'touch /tmp/began; until rm /tmp/end; do sleep 0.1; done 2>/dev/null'"
IS_BACK = "systemctl is-active gitlab && systemctl is-active tick.timer && ! ls /run/hostagent/quiet*.json"


@pytest.fixture(scope="module")
def host(request):
    with booting(request.config) as boot:
        host = boot()
        host.put("/etc/systemd/system/tick.timer", "[Timer]\nOnCalendar=*:*:0/2\nAccuracySec=1ms\n")
        host.put("/etc/systemd/system/tick.service", "[Service]\nExecStart=/usr/bin/touch /tmp/ticked\n")
        host.provision(gate_step() + install_runners(host, "gitlab"))
        host.sh("systemctl start tick.timer; systemd-run --unit=later --on-active=1h true")
        host.add_user("ci", sudo="NOPASSWD: /usr/local/bin/hostagent quiet *")
        host.wait_until(IS_BACK)
        yield host


def in_the_background(host, command):
    host.sh(f"rm -f /tmp/began; systemd-run --collect -p KillMode=process --unit=by-hand {command}")


def test_input_output_and_the_exit_code_pass_through_and_a_container_is_not_shielded(host):
    run = host.attempt("echo é | hostagent quiet --cpus 1 --out /tmp/out --run 'cat; nproc; exit 7'")
    assert (run.code, run.stdout) == (7, "é\n1\n") and "not shielded: this is a container" in run.stderr
    outcome = json.loads(host.sh("cat /tmp/out"))
    assert (outcome["code"], outcome["shielded"], len(outcome["cpus"])) == (7, False, 1)


def test_a_hog_gives_exit_code_2_and_is_named_to_a_user_who_is_not_root(host):
    script = """
        for cpu in $(seq 0 $(($(nproc) - 1))); do taskset -c $cpu sha1sum /dev/zero >/dev/null 2>&1 & done
        jobs -p >/tmp/hogs
        exec hostagent quiet --json --cpus 1 --run 'timeout 2 md5sum /dev/zero; true'
    """
    run = host.attempt(script, "ci")
    host.sh("kill $(cat /tmp/hogs)")
    details = {each["kind"]: each["detail"] for each in run.json["disturbances"]}
    assert run.code == 2 and "sha1sum (pid" in details["cpu"] and "takes root" in run.stderr


def test_sudo_lends_root_neither_to_the_command_nor_to_its_output(host):
    run = host.attempt("cd; JOB=7 sudo hostagent quiet --out out --run 'id -un; id -Gn; echo $HOME $JOB'", "ci")
    assert run.stdout.split() == ["ci", "ci", "/home/ci", "7"] and host.sh("stat -c %U /home/ci/out") == "ci"
    run = host.attempt("cd; ln -s /etc/passwd link; sudo hostagent quiet --out link --run 'touch ran'", "ci")
    assert run.code == 1 and "Permission denied" in run.stderr and host.holds("id ci; test ! -e /home/ci/ran")


def test_by_hand_it_waits_for_the_job_pauses_timers_and_puts_all_back_after_a_kill(host):
    host.wait_until(IS_BACK)
    begin_job(host, "gitlab")
    in_the_background(host, f"hostagent quiet --run {LASTING}")
    host.wait_until("test -e /run/hostagent/quiet.hold")

    # Meanwhile the job itself uses `quiet`, twice over. It must wait neither for itself nor for the other.
    join = "for top in /sys/fs/cgroup{,/unified,/systemd}; do echo $$ >$top/system.slice/gitlab.service/cgroup.procs || true; done"
    inner = "hostagent quiet --run 'systemctl is-active tick.timer'"
    run = host.attempt(f'{join}; timeout 100 hostagent quiet --run "{inner}"')
    assert run.stdout == "inactive\n" and not host.holds("test -e /tmp/began")

    host.sh("touch /jobs/gitlab/go")
    host.wait_until("test -e /tmp/began")
    states = host.sh("systemctl is-active gitlab tick.timer later.timer hostagent-health.timer || true")
    assert states.split() == ["inactive", "inactive", "active", "active"]
    host.sh("rm -f /tmp/ticked; sleep 2.5; test ! -e /tmp/ticked")
    # What waits to put things back is killed too. The command is not.
    host.sh("systemctl kill -s KILL 'run-*.service'; systemctl kill -s KILL --kill-who=main by-hand")
    host.wait_until(f"{IS_BACK} && test -e /tmp/ticked")
    assert not host.holds("pgrep -f 'until r[m] /tmp/end'")
    assert "aborted" not in host.sh("cat /jobs/gitlab/log")


def test_it_keeps_hostagents_own_benchmarks_waiting_on_a_host_that_has_never_measured(host):
    results = "/var/lib/hostagent/results"
    host.sh(f"rm -rf {results}")
    in_the_background(host, f"hostagent quiet --run {LASTING}")
    host.wait_until("test -e /tmp/began")
    is_locked = host.holds(f"test -d {results} && ! flock -n {results} true")
    host.sh("touch /tmp/end")
    host.wait_until(IS_BACK)
    assert is_locked
    host.wait_until(f"flock -n {results} true")


def test_a_signal_reaches_the_command(host):
    in_the_background(host, f"hostagent quiet --out /tmp/out --run {LASTING}")
    host.wait_until("test -e /tmp/began")
    host.sh("sleep 0.3; systemctl kill --kill-who=main by-hand")
    host.wait_until(f"""grep '"code": 143' /tmp/out && {IS_BACK}""")


def test_a_timer_that_has_elapsed_does_not_fire_again(host):
    host.put("/etc/systemd/system/once.timer", "[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\n")
    host.put("/etc/systemd/system/once.service", "[Service]\nExecStart=/usr/bin/touch /tmp/once\n")
    host.sh("systemctl start once.timer")
    host.wait_until("test $(systemctl show -P SubState once.timer) = elapsed && rm /tmp/once")
    host.attempt("hostagent quiet --run true")
    host.wait_until(IS_BACK)
    assert host.holds("sleep 0.5; test ! -e /tmp/once")


def test_a_dry_run_runs_nothing_and_a_server_outlives_a_run_that_ends_well(host):
    assert "Would run" in host.attempt("hostagent --dry quiet --run 'touch /tmp/dry'").stderr
    host.attempt("hostagent quiet --run 'sleep 600 >/dev/null 2>&1 & echo $! >/tmp/server'")
    host.wait_until(IS_BACK)
    host.sh("test ! -e /tmp/dry; kill $(cat /tmp/server)")


def test_by_hand_it_does_not_use_a_one_job_machine_up(host):
    host.put("/etc/systemd/system/single.service", "[Service]\nExecStart=/bin/sleep infinity\n")
    host.provision(step("worker", name="single", unit="single", drain_signal="SIGTERM", one_job=True))
    host.wait_until("systemctl start single; systemctl is-active single")
    run = host.attempt("hostagent quiet --run 'touch /tmp/ran'")
    assert run.code == 1 and "inside its job" in run.stderr
    host.sh(f"test ! -e /tmp/ran; systemctl is-active single; {IS_BACK}")
