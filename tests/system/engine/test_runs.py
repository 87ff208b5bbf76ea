"""The engine, the bundle and the journal, on a real host."""

import json
import os
import signal

from kit import cli
from tests.system.roles.test_role_edges import step

WATCHED = """
    [[step]]
    role = "file"
    id = "unit"
    path = "/etc/systemd/system/keeper.service"
    content = "[Service]\\nExecStart=/bin/sleep {{ vars.seconds }}\\n"

    [[step]]
    role = "command"
    run = "{{ vars.between }}"
    unless = "test {{ vars.between | quote }} = true"

    [[step]]
    role = "service"
    name = "keeper"
    state = "running"
    watch = ["unit"]

    [vars]
    seconds = 1000
    between = "true"
"""
# The first step runs until the test lets it end.
TWO_STEPS = step(
    "command", run="touch /began; until test -e /go; do echo busy; sleep 0.05; done; touch /first", creates="/first"
)
TWO_STEPS += step("file", path="/second", content="")


def start(host, text, *flags):
    return cli.start("provision", *host.flags(), "--config", host.config(text), *flags)


def test_a_restart_stays_owed_after_a_failure_and_after_a_kill(host):
    config = host.config(WATCHED)
    host.provision(config)
    for seconds, between in (2000, "false"), (3000, "kill -9 $PPID"):
        host.provision(config, "--var", f"seconds={seconds}", "--var", f"between={between}", code=1)
        assert host.ask("status").host["last_run"]["status"] == "failed"
        assert not host.holds(f"pgrep -fx '/bin/sleep {seconds}'")
        assert "restart keeper.service" in host.plan(config, "--var", f"seconds={seconds}", code=2).changes
        host.provision(config, "--var", f"seconds={seconds}")
        assert host.holds(f"pgrep -fx '/bin/sleep {seconds}'")
        assert host.provision(config, "--var", f"seconds={seconds}").changes == []


def test_a_second_run_waits_and_names_the_first(host):
    first = start(host, TWO_STEPS)
    host.wait_until("test -e /began")
    assert host.ask("status").host["last_run"]["status"] == "running"
    second = start(host, TWO_STEPS)
    assert "waiting for another run: provision of" in second.stdout.readline()
    host.put("/go", "")
    assert "changed (2 changed)" in cli.finish(first, code=0).stdout
    assert "ok (2 ok)" in cli.finish(second, code=0).stdout


def test_ctrl_c_finishes_the_step_and_starts_no_other(host):
    run = start(host, TWO_STEPS, "--json")
    host.wait_until("test -e /began")
    os.kill(run.pid, signal.SIGINT)
    assert "Stopping" in run.stderr.readline()
    host.sh("sleep 1; touch /go")
    assert "interrupted before `file /second`" in cli.finish(run, code=1).host["error"]
    assert host.holds("test -e /first -a ! -e /second")


def test_a_cut_connection_lets_the_step_finish(host):
    run = start(host, TWO_STEPS)
    host.wait_until("test -e /began")
    run.kill()
    run.communicate()
    host.sh("sleep 1; touch /go")
    host.wait_until("grep -q interrupted /var/lib/hostagent/last-run.json")
    assert host.holds("test -e /first -a ! -e /second")


def test_the_journal_holds_each_run(host):
    host.provision(step("command", run="echo hello; touch /x", creates="/x"))
    header, *events = map(json.loads, host.sh("cat /var/lib/hostagent/journal/*").splitlines())
    assert header["schema"] == 1
    assert [event["event"] for event in events] == [
        "step-started",
        "progress",
        "output",
        "change",
        "step-ended",
        "run-ended",
    ]
    assert host.ask("status").host["last_run"]["counts"] == {"changed": 1}


def test_looking_leaves_nothing_on_the_host(host):
    listing = "find /etc /opt /root /tmp /var/lib /var/tmp -not -path '/var/lib/systemd/*' -not -path '/var/lib/wtmpdb*' | sort"
    before = host.sh(listing)
    host.plan(step("file", path="/etc/x", content=""), code=2)
    host.provision(step("file", path="/etc/x", content=""), "--dry", code=2)
    assert host.ask("facts").host["facts"]["os"]["codename"] == "bookworm"
    assert host.ask("status").host["last_run"] is None
    assert host.ask("doctor", "--check", "o_direct").host["checks"][0]["status"] == "ok"
    assert host.sh(listing) == before


def test_the_bundle_is_sent_once_and_again_if_it_is_damaged(host):
    config = host.config(step("file", path="/x", content=""))
    host.provision(config)
    inode = "stat -c %i /var/lib/hostagent/bundles/*/hostagent/agent/engine/walk.py"
    before = host.sh(inode)
    host.provision(config)
    assert host.sh(inode) == before
    host.sh("truncate -s 100 /var/lib/hostagent/bundles/*/hostagent/agent/engine/walk.py")
    assert host.provision(config).host["status"] == "ok"


def test_a_disk_too_full_for_the_agent(host):
    host.sh("mkdir /var/lib/hostagent; mount -t tmpfs -o size=64k t /var/lib/hostagent")
    assert "The disk is full" in host.refuses(step("file", path="/x", content=""))
    assert host.sh("ls -A /var/lib/hostagent/bundles") == ""


def test_a_host_with_no_python_gets_one_but_not_from_plan(host):
    host.sh("apt-get purge -y 'python3*' 'libpython3*'")
    config = host.config(step("file", path="/x", content="made"))
    assert "no Python 3.10" in host.plan(config, code=1).host["error"]
    assert not host.holds("command -v python3")
    host.provision(config)
    assert host.sh("cat /x") == "made"


def test_users_roles_templates_and_files_travel(any_host):
    role = """
        from dataclasses import dataclass
        from hostagent import Role
        from .file import File

        @dataclass(frozen=True, kw_only=True)
        class Motd(Role):
            lines: tuple[str, ...]

            def changes(self, host):
                print("a stray print")
                yield File(path="/etc/motd", content="|".join(self.lines))
    """
    text = step("motd", lines=["{{ vars.names }}", "{{ groups | length }}"]) + '[[step]]\ninclude = "more/inner.toml"\n'
    inner = step("file", path="/t", template="t.j2") + step("file", path="/s", source="by-os/{{ facts.os.id }}.txt")
    files = {
        "roles/motd.py": role,
        "more/inner.toml": inner,
        "more/t.j2": "{{ facts.hostname }}\n",
        "more/by-os/debian.txt": "{{ é",
    }
    run = any_host.provision(any_host.config(text + '[vars]\nnames = ["a", "b"]', files))
    assert run.statuses["motd/file /etc/motd"] == "changed"
    assert any_host.sh("cat /etc/motd /t /s") == f"a|b|0{any_host.name}\n{{{{ é"
