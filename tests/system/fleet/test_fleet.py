"""Collecting, re-imaging, reboots and rehearsals, on real hosts."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest

from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.testing import TestHost
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.roles.test_role_edges import step
from tests.system.test_main_job import RESULTS

SAMPLE = json.loads((cli.ROOT / "tests/samples/result-1.json").read_text())
TOUCH = step("file", path="/root/touched", content="")


def result(day, **more):
    return json.dumps(SAMPLE | {"started": f"2027-01-{day:02}T10:00:00Z"} | more)


def together(folder, *hosts):
    (config := folder / "ssh_config").write_text("".join(host.ssh_config.read_text() for host in hosts))
    return ["--hosts", ",".join(host.name for host in hosts), "--ssh-config", config]


def test_collect_fetches_only_what_it_lacks_and_report_reads_it(boot, tmp_path):
    one, other = boot(), boot()
    for host, day in (one, 1), (one, 2), (other, 1):
        host.put(f"{RESULTS}/00000{day}.json", result(day))
    one.put(f"{RESULTS}/cut.json", result(9)[:99])
    one.put("/root/private.json", result(8))
    one.sh(f"ln -s /root/private.json {RESULTS}/link.json")
    out = tmp_path / "out"

    def collect():
        hosts = cli.hostagent("collect", *together(tmp_path, one, other), "--out", out, "--json").json["hosts"]
        return [(host["fetched"], host["already_had"]) for host in hosts], " ".join(hosts[0]["notes"])

    counts, notes = collect()
    assert counts == [(2, 0), (1, 0)] and "cut.json is damaged" in notes and "link.json is not a regular file" in notes
    assert (out / one.name / "000002.json").read_text() == result(2)
    assert collect()[0] == [(0, 2), (0, 1)]

    (out / one.name / "000002.json").write_text("{")
    other.put(f"{RESULTS}/000001.json", result(3))  # as after re-imaging
    assert collect()[0] == [(1, 1), (1, 0)]
    # Both call themselves bot-01 in their results.
    hosts = cli.hostagent("report", out, "--json").json["hosts"]
    assert {host["host"]: host["runs"] for host in hosts} == {one.name: 2, other.name: 2}


def test_a_re_imaged_host_is_taken_back(boot, tmp_path):
    old = boot()
    config = tmp_path / "hostagent.toml"
    config.write_text(TOUCH)
    assert old.provision(config).host["machine"] == {"id": old.sh("cat /etc/machine-id"), "new": True}
    assert old.provision(config).host["machine"]["new"] is False
    old.cut_power()
    new = TestHost(base_image("bookworm"), old.name)
    new.address = old.address
    new.create()
    try:
        (new.root / "root/.ssh/authorized_keys").write_text(Path(f"{old.key}.pub").read_text())
        waiting = cli.start("provision", *old.flags(), "--config", config, "--json", "--boot-wait", "300")
        time.sleep(1)
        new.boot()
        assert "--rekey" in cli.finish(waiting, 1).host["error"]
        run = old.provision(config, "--rekey")
        assert any("this is a new machine" in note for note in run.notes) and new.holds("test -e /root/touched")
    finally:
        new.destroy()


def test_provision_waits_for_cloud_inits_last_stage(host):
    """A stand-in for its unit. The slow test below has the real one."""
    script = "until test -e /run/go; do sleep 0.1; done; touch /run/cloud-init/done"
    host.put("/etc/systemd/system/cloud-final.service", f"[Service]\nType=oneshot\nExecStart=sh -c '{script}'\n")
    host.sh("mkdir /run/cloud-init")
    assert host.provision(TOUCH).notes == [], "with no job, as where cloud-init is disabled"
    host.sh("systemctl daemon-reload; systemctl start --no-block cloud-final")
    config = host.config(step("check", exists=["/run/cloud-init/done"]))
    process = cli.start("provision", *host.flags(), "--config", config)
    assert "waiting for cloud-init" in process.stdout.readline()
    host.sh("touch /run/go")
    assert "cloud-init ended with errors" in cli.finish(process, 0).stdout


def test_provision_waits_for_the_real_cloud_init(host):
    host.provision(step("packages", install=["cloud-init"]))
    settings = "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\nssh_deletekeys: false\ndisable_root: false\nlocale: false\n"
    host.put("/etc/cloud/cloud.cfg.d/99_test.cfg", settings)
    host.put("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: test\n")
    host.put("/var/lib/cloud/seed/nocloud/user-data", "#!/bin/sh\nsleep 15; touch /root/seeded\n")
    host.shut_down()
    config = host.config(step("check", exists=["/root/seeded"]))
    process = cli.start("provision", *host.flags(), "--config", config, "--json", "--boot-wait", "120")
    host.boot()
    assert cli.finish(process, 0).notes == ["waiting for cloud-init to finish"]


@pytest.fixture
def rehearse(boot, tmp_path):
    """Starts a rehearsal, and sees that its host is gone at the end."""
    boot().destroy()  # skips where no host can boot
    folders = []

    def rehearse(text, *flags):
        (tmp_path / "hostagent.toml").write_text(text)
        process = cli.start("rehearse", *flags, "--json", cwd=tmp_path)
        next(line for line in process.stderr if "First run" in line)
        children = subprocess.run(
            ["ps", "-ww", "-o", "args", "--ppid", str(process.pid)], capture_output=True, text=True
        )
        folders.append(re.search(r"--directory=(\S+)/root", children.stdout)[1])
        return process

    yield rehearse
    assert not any(Path(folder).exists() or folder in Path("/proc/mounts").read_text() for folder in folders)


def test_rehearse_passes_a_sound_configuration_through_a_reboot(rehearse):
    config = '[hosts]\nbot-07 = { vars = { who = "seven" } }\n' + "".join(
        [
            step(
                "file",
                id="mark",
                path="/etc/mark",
                content="{{ vars.who }} {{ facts.hostname }} {{ facts.os.codename }}",
            ),
            step("reboot", watch=["mark"]),
            step("check", run="grep -x 'seven bot-07 trixie' /etc/mark"),
        ]
    )
    run = cli.finish(rehearse(config, "--release", "13", "--like", "bot-07"), 0)
    assert (run.host["reboots"], run.host["second_run"]["status"], run.host["changed_again"]) == (1, "ok", [])


def test_rehearse_names_what_failed_and_what_changed_again(rehearse):
    fighting = step("file", id="one", path="/etc/x", content="1") + step("file", id="two", path="/etc/x", content="2")
    assert [each["id"] for each in cli.finish(rehearse(fighting), 2).host["changed_again"]] == ["one", "two"]
    failed = cli.finish(rehearse(step("command", id="build", run="exit 3", creates="/x")), 1).host
    assert failed["error"].startswith("build:") and failed["second_run"] is None


def test_a_cancelled_rehearsal_leaves_nothing(rehearse):
    process = rehearse(step("command", run="sleep 600", creates="/x"))
    for _ in range(30):
        process.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
    assert cli.finish(process).code == 1


def test_a_connection_dropped_during_dpkg_leaves_it_whole(host, tmp_path):
    mirror = Mirror(tmp_path)
    chatty = "#!/bin/sh\ntouch /began; until test -e /go; do echo waiting; sleep 0.1; done; seq 50000\n"
    mirror.add("slow", files={"DEBIAN/postinst": chatty})
    mirror.serve_only(host)
    process = cli.start("provision", *host.flags(), "--config", host.config(step("packages", install=["slow"]) + TOUCH))
    host.wait_until("test -e /began")
    process.kill()
    process.communicate()
    assert host.ask("status").host["last_run"]["status"] == "running"
    host.sh("touch /go")
    host.wait_until("grep -q interrupted /var/lib/hostagent/last-run.json")
    mirror.server.shutdown()
    assert host.sh("dpkg --audit; dpkg-query -W -f '${db:Status-Status}' slow") == "installed"
    run = host.ask("status").host["last_run"]
    assert run["counts"] == {"changed": 1} and "interrupted before `file /root/touched`" in run["error"]


def test_sudos_password_is_asked_once_and_the_terminal_shows_a_live_table(boot, tmp_path):
    hosts = boot(), boot()
    for host in hosts:
        host.add_user("admin", sudo="ALL")
    flags = together(tmp_path, *hosts)
    (tmp_path / "ssh_config").write_text("User admin\n" + (tmp_path / "ssh_config").read_text())
    config = hosts[0].config(
        step("command", id="long build", run="until test -e /go; do sleep 0.1; done", creates="/go")
    )
    screen, device = pty.openpty()
    options = dict.fromkeys(("stdin", "stdout", "stderr"), device) | {"env": {"TERM": "xterm", "COLUMNS": "100"}}
    process = cli.start(
        "provision", *flags, "--config", config, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY), **options
    )
    shown = b""

    def wait_for(words):
        nonlocal shown
        while words not in shown:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 1 << 16)

    try:
        wait_for(b"Password for sudo")
        os.write(screen, b"open sesame\n")
        wait_for(b"long build")
        hosts[0].sh("touch /go")
        wait_for(b"1 of 2 hosts done, 1 at work")
        hosts[1].sh("touch /go")
        wait_for(b"2 hosts: ")
        assert process.wait(60) == 0 and shown.count(b"Password") == 1 and b"sesame" not in shown
    finally:
        process.kill()
        os.close(screen)
        os.close(device)


def test_a_pulling_fleet_follows_the_bundle_by_itself_each_host_at_its_own_time(boot, cloud, tmp_path):
    hosts, config = (boot(), boot()), tmp_path / "hostagent.toml"
    inventory = "[hosts]\n" + "".join(f"{host.name} = {{ vars = {{ n = {n} }} }}\n" for n, host in enumerate(hosts))

    def publish(version, **timer):
        pull = step("bootstrap", url=f"{cloud.url}/files/bundle.zip", **timer)
        config.write_text(inventory + pull + step("file", path="/run/note", content=version + " {{ vars.n }}"))
        cli.hostagent("bundle", "--config", config, "--out", tmp_path / "bundle.zip")
        cloud.serve("bundle.zip", (tmp_path / "bundle.zip").read_bytes())

    publish("v1", schedule="*:*:0/4", spread=2)
    cli.hostagent("provision", "--config", config, *together(tmp_path, *hosts))
    publish("v2", schedule="2099-01-01", spread=80000)
    for number, host in enumerate(hosts):
        host.wait_until(f"grep -x 'v2 {number}' /run/note", seconds=180)
    due = {host.sh("systemctl show -P NextElapseUSecRealtime hostagent-bootstrap.timer") for host in hosts}
    assert len(due) == 2 and all("2099-01-01" in moment for moment in due)
