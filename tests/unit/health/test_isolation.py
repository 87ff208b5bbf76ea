import os
import time

import psutil
import pytest

from hostagent.health import isolation
from hostagent.health.quick import quick_level
from hostagent.health.settings import Settings
from hostagent.health.workers._stop import has_job
from hostagent.system import commands


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_STUCK", tmp_path / "stuck")


def hangs():
    yield os.getpid()
    time.sleep(600)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_hang_and_a_crash_cost_no_other_check_and_keep_what_was_said(tmp_path):
    def command():
        yield commands.run(f"echo $$ >{tmp_path}/pid; exec sleep 600", timeout=600)

    works = {"fine": lambda: [1, 2], "hangs": hangs, "dies": lambda: os.kill(os.getpid(), 9), "command": command}
    said = isolation.run_apart(works, 3)
    assert said["fine"] == isolation.Said([1, 2], None) and said["dies"] == isolation.Said()
    assert said["hangs"].error == said["command"].error == "it gave no answer within 3 s"
    assert not psutil.wait_procs(
        [
            psutil.Process(pid)
            for pid in (*said["hangs"].values, int((tmp_path / "pid").read_text()))
            if not has_ended(pid)
        ],
        10,
    )[1]


def test_a_daemon_that_a_check_leaves_holds_nothing_up():
    def work():
        if not (pid := os.fork()):
            time.sleep(600)
        yield pid

    said = isolation.run_apart({"forks": work}, 600)["forks"]
    os.kill(said.values[0], 9)
    assert said.error is None


def test_children_that_cannot_be_killed_do_not_pile_up(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "killpg", lambda *_: None)
        (pid,) = isolation.run_apart({"gpu": hangs}, 2)["gpu"].values
    try:
        assert isolation.run_apart({"gpu": hangs}, 2)["gpu"] == isolation.Said(
            [], f"an earlier check still hangs, as process {pid}", has_hung=True
        )
    finally:
        os.kill(pid, 9)
        os.waitpid(pid, 0)
    assert isolation.run_apart({"gpu": lambda: [1]}, 60)["gpu"].values == [1]


def test_a_thousand_commands_each_get_their_own_time():
    scripts = {f"c{number}": "true" for number in range(999)} | {"last": "false"}
    health = quick_level(Settings(commands=scripts), {})
    said = {each.name: each.status for each in health.checks if each.name in scripts}
    assert said == dict.fromkeys(scripts, "ok") | {"last": "fail"}


@pytest.mark.parametrize("script", ["yes | grep -q y", "false; true", "! pgrep -f 'its own [w]ords, its own words'"])
def test_a_command_exits_as_it_does_by_hand(script):
    assert [each.status for each in quick_level(Settings(commands={"it": script}), {}).checks if each.name == "it"] == [
        "ok"
    ]


@pytest.mark.parametrize(
    ("busy", "answer"),
    [
        ("yes | grep -q y", True),
        ("false; true", True),
        ("true && exit 0", True),
        ("echo | grep -q y  # a comment", False),
        ("ls /no/such/*.job", False),
        ("no-such-program", None),
        ("no-such-program | grep -q job", None),
        ("/etc/passwd | grep -q job", None),
        ('test -n "$(no-such-program)"', None),
        ("if then", None),
        ("kill -9 $$", None),
        ("sleep 60", None),
        ('test "$HOSTAGENT_PIDS" = 7,11', True),
    ],
)
def test_busy_is_idle_only_if_it_ran_and_said_no(busy, answer):
    assert has_job(busy, [11, 7], 1 if "sleep" in busy else 60) is answer
