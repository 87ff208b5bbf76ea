"""A step that passes has left the host as it says, and one that fails says why."""

import json
import signal

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.conftest import RELEASES, booting
from tests.system.fleet.test_ssh import keygen

pytestmark = pytest.mark.xdist_group("true outcomes")
UNITS = "/etc/systemd/system"


@pytest.fixture(scope="module", params=RELEASES)
def host(request):
    with booting(request.config) as boot:
        yield boot(request.param)


def unit(name, text):
    return step("file", path=f"{UNITS}/{name}", content=text)


def test_status_gives_root_a_commands_output_and_the_metrics_need_no_benchmark(host):
    host.refuses(step("command", run="echo out of $(echo luck); exit 7", creates="/never"))
    assert host.ask("status").host["last_run"]["error"].endswith("exited 7:\nout of luck")
    public = json.loads(host.sh("cat /var/lib/hostagent/last-run.json", user="daemon"))["error"]
    assert public.endswith("exited 7. As root, `hostagent status` shows the rest.")
    written = host.sh("cat /var/lib/hostagent/hostagent.prom")
    assert "\nhostagent_provision_last_run_success 0\n" in written and "bench" not in written


def test_a_service_must_stay_up(host):
    brief = unit("brief.service", "[Service]\nExecStart=/bin/sh -c 'sleep 2; echo gone; exit 1'\n")
    assert "did not stay up" in host.refuses(brief + step("service", name="brief", state="running"))
    assert host.provision(step("service", name="brief", state="running", stay_up=0)).changes == ["start brief.service"]


def test_a_new_schedule_leaves_a_running_job_alone(host):
    def timer(schedule):
        return step("timer", name="long", run="sleep 600", schedule=schedule)

    host.provision(timer("2099-01-01"))
    host.sh("systemctl start --no-block hostagent-timer-long")
    host.wait_until("systemctl show -P MainPID hostagent-timer-long | grep -vx 0")
    before = host.sh("systemctl show -P MainPID hostagent-timer-long")
    host.provision(timer("2098-01-01"))
    assert host.sh("systemctl show -P MainPID hostagent-timer-long") == before
    assert "2098" in host.sh("systemctl show -P NextElapseUSecRealtime hostagent-timer-long.timer")


def test_a_units_links_follow_its_install_section(host):
    def links(install):
        config = unit("app.service", f"[Service]\nExecStart=/bin/true\n[Install]\n{install}\n")
        host.provision(config := config + step("service", name="app", enabled=True))
        host.plan(config, code=0)
        return set(host.sh(f"cd {UNITS}; find * -lname '*/app.service'").split())

    assert links("WantedBy=a.target\nAlias=old.service") == {"a.target.wants/app.service", "old.service"}
    assert links("WantedBy=b.target\nRequiredBy=c.target") == {
        "b.target.wants/app.service",
        "c.target.requires/app.service",
    }
    assert links("WantedBy=b.target") == {"b.target.wants/app.service"}
    host.sh("systemctl add-wants multi-user.target app.service")
    assert links("WantedBy=b.target") == {"b.target.wants/app.service", "multi-user.target.wants/app.service"}
    host.sh("rm /var/lib/hostagent/state.json")
    assert links("WantedBy=b.target\nAlias=new.service") > {"multi-user.target.wants/app.service", "new.service"}


def test_a_unit_counts_as_enabled_only_where_systemd_says_so(host):
    link = f"{UNITS}/a.target.wants/lone.service"
    host.put("/usr/lib/systemd/system/lone.service", "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=a.target\n")
    host.provision(config := step("service", name="lone", enabled=True))
    for by_hand in f"rm {link}", f"ln -s /dev/null {UNITS}/lone.service", "systemctl mask --runtime lone":
        host.sh(by_hand)
        assert host.provision(config).changes, by_hand
        assert host.sh("systemctl is-enabled lone").strip() == "enabled"
        host.plan(config, code=0)


def test_a_unit_with_only_also_enables_its_socket(host):
    host.put(f"{UNITS}/echo.service", "[Service]\nExecStart=/bin/cat\n[Install]\nAlso=echo.socket\n")
    host.put(f"{UNITS}/echo.socket", "[Socket]\nListenStream=/run/echo\n[Install]\nWantedBy=sockets.target\n")
    config = step("service", name="echo", enabled=True)
    host.check_contract(config, holds="systemctl is-enabled echo.socket", breaks="systemctl disable echo.socket")
    host.provision(step("service", name="echo", enabled=False))
    assert not host.holds("systemctl is-enabled echo.socket")


def test_a_key_has_exactly_the_options_that_the_step_lists(host, tmp_path):
    key, other = keygen(tmp_path / "key").strip(), keygen(tmp_path / "other").strip()
    restricted = [f'command="/bin/true ssh-agent sh",no-pty {key}', f'from="10.0.0.1" {key}']
    host.provision(step("user", name="deploy", authorized_keys=[other, key]))
    host.sh(f"echo '# {key}' >> ~deploy/.ssh/authorized_keys")
    for lines in restricted, [key]:
        assert host.provision(step("user", name="deploy", authorized_keys=lines)).changes
        assert host.sh("cat ~deploy/.ssh/authorized_keys").splitlines() == [other, f"# {key}", *lines]
    assert host.provision(step("user", name="deploy", authorized_keys=[f"{key} another comment"])).changes == []


@pytest.mark.parametrize("given", [{"role": "file", "content": "new\n"}, {"role": "line", "match": ".", "line": "new"}])
def test_a_bind_mounted_file_is_written_in_place(host, given):
    path = f"/etc/bound-{given['role']}"
    host.sh(f"echo 'old and long' > /srv/real; touch {path}; mount --bind /srv/real {path}")
    assert "written in place" in host.provision(step(**given, path=path)).notes[0]
    assert (
        host.sh(f"cat /srv/real /var/lib/hostagent/backups{path}/1; ls -A /etc | grep -c hostagent- || true")
        == "new\nold and long\n0"
    )


def test_a_dependency_that_is_asked_for_outlives_autoremove(host, tmp_path):
    mirror = Mirror(tmp_path)
    mirror.add("library")
    mirror.add("program", fields="Depends: library\n")
    mirror.serve_only(host)
    host.provision(step("packages", install=["program"]))
    config = step("packages", install=["library"])
    host.check_contract(config, holds="apt-mark showmanual | grep -x library", breaks="apt-mark auto library")
    host.sh("apt-get -y autoremove program; dpkg -s library")
    mirror.server.shutdown()


def test_a_capture_that_does_not_fit_fails(host):
    assert "longer than 4 MiB" in host.refuses(step("capture", var="all", run="seq 1 700000"))


@pytest.mark.parametrize(
    ("sleep", "log"), [(4, "begin end begin end"), (600, "begin begin end")], ids=["ends", "hangs"]
)
def test_a_command_that_outlives_its_agent_never_runs_beside_its_repeat(host, sleep, log):
    script = "echo $PPID > /agent; echo begin >> /log; sleep $(cat /sleep); echo end >> /log"
    host.sh(f"rm -f /log /agent; echo {sleep} > /sleep")
    config = host.config(
        step(
            "command", run=script, unless="test -e /agent && grep end /log && test $(grep -c begin /log) = 2", timeout=8
        )
    )
    first = cli.start("provision", *host.flags(), "--config", config)
    host.wait_until("pgrep -f '^sleep [46]0*$' -P $(pgrep -P $(cat /agent) -x bash)")
    host.sh("kill -9 $(cat /agent); echo 0 > /sleep")
    cli.finish(first, 1)
    assert "a command that a killed run left running" in host.provision(config).notes[0]
    assert host.sh("xargs < /log") == log


def test_a_stopped_controller_holds_up_neither_a_command_nor_its_timeout(host):
    host.sh("rm -f /began /go /printed")
    script = "touch /began; until test -e /go; do sleep 0.1; done; seq 6000000; touch /printed; sleep 600"
    run = cli.start(
        "provision",
        *host.flags(),
        "--verbose",
        "--config",
        host.config(step("command", run=script, creates="/never", timeout=8)),
    )
    host.wait_until("test -e /began")
    run.send_signal(signal.SIGSTOP)
    try:
        host.wait_until("touch /go; test -e /printed; flock -n /var/lib/hostagent/lock true")
    finally:
        run.kill()
        run.communicate()
    assert "was stopped after 8 s" in host.ask("status").host["last_run"]["error"]


def test_verbose_shows_every_line_of_a_command(host):
    config = host.config(step("command", run="seq 50000; touch /counted", creates="/counted"))
    shown = cli.hostagent("provision", *host.flags(), "--verbose", "--config", config).stdout
    assert [
        int(line.split()[-1]) for line in shown.splitlines() if line.split()[-1:] and line.split()[-1].isdecimal()
    ] == list(range(1, 50001))


def test_a_state_folder_that_fills_is_named_and_the_run_does_not_look_killed(host):
    host.sh("mount --mkdir -t tmpfs -o size=16M small /var/lib/hostagent")
    try:
        fill = step(
            "command", run="cat /dev/zero > /var/lib/hostagent/filler || seq 9999; touch /filled", creates="/filled"
        )
        errors = [host.refuses(fill + step("file", path="/etc/motd", content="new"))]
        errors.append(host.ask("status").host["last_run"]["error"])
    finally:
        host.sh("umount --lazy /var/lib/hostagent")
    assert all("/var/lib/hostagent/" in error and "No space left" in error for error in errors), errors
