"""Cut a first run off at seeded random points. FAULT_SEED chooses other points; `--slow` tries 30 for each kind."""

import contextlib
import os
import random
import time

import psutil
import pytest

from hostagent.agent.stub import MARK
from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror

SEED = os.environ.get("FAULT_SEED", "1")
POINTS, QUICK_POINTS = 30, 3
# A whole first run writes a few more journal lines than this. Below 0 is while the bundle arrives.
JOURNAL_LINES = 100
OLD, NEW, FSTAB = "old\n" * 500_000, "new\n" * 500_000, "# theirs\n"
UNIT = "[Service]\nExecStart=/bin/sh -c 'cp /etc/app.conf /run/loaded; exec sleep infinity'\n[Install]\nWantedBy=multi-user.target\n"
CONFIG = "".join(
    [
        step("file", id="conf", path="/etc/app.conf", content="{{ 'new\\n' * 500000 }}"),
        step("packages", install=["alpha", "beta"]),
        step("user", name="bot", groups=["builders"], authorized_keys=["ssh-ed25519 AAAA bot"]),
        step("tmpfs", path="/b", size="16M", owner="bot"),
        step("directory", path="/srv/work", owner="bot", mode="0750"),
        step("mount", path="/mnt/work", source="/srv/work", options="nosuid"),
        step("line", path="/etc/shared.conf", line="ours = 1"),
        step("sudoers", name="bot", user="bot", commands=["/usr/bin/id"]),
        step("symlink", path="/usr/local/bin/tool", target="/bin/true"),
        step("timer", name="tidy", run="true", schedule="yearly"),
        step("service", name="app", state="running", watch=["conf"]),
        step("command", run="cp /etc/app.conf /applied", watch=["conf"]),
    ]
)
CONVERGED = """
    for copy in /etc/app.conf /run/loaded /applied; do test "$(uniq $copy)" = new -a $(wc -l < $copy) = 500000; done
    test -z "$(dpkg --audit)$(dpkg --verify alpha beta)"; test -e /configured -a -e /usr/share/beta/199
    test "$(id -nG bot)" = 'bot builders'; pwck -qr; grpck -r
    test "$(stat -c %U /b /srv/work /home/bot /home/bot/.ssh/authorized_keys | uniq)" = bot
    test $(grep -c -e ' /b ' -e ' /mnt/work ' /proc/self/mountinfo) = 2 -a $(wc -l < /etc/fstab) = 3; findmnt -M /mnt/work | grep nosuid
    test "$(xargs < /etc/shared.conf)" = 'theirs ours = 1'; runuser -u bot -- sudo -n id
    systemctl is-active hostagent-timer-tidy.timer; /usr/local/bin/tool
    test -z "$(find /etc /home /srv /usr/local /var/lib/hostagent -name '.hostagent-*')"
"""


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    mirror = Mirror(tmp_path_factory.mktemp("mirror"))
    mirror.add("alpha", files={"DEBIAN/postinst": "#!/bin/sh\nsleep 0.1; touch /configured\n"})
    mirror.add("beta", files={f"usr/share/beta/{number}": "x" for number in range(200)})
    yield mirror
    mirror.server.shutdown()


def agent_and_children(host):
    found = []
    for process in psutil.Process(host.init_pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process, *process.children(recursive=True)] if MARK in " ".join(process.cmdline()) else []
    return found


def kill(host, run):
    while processes := agent_and_children(host):
        for act in psutil.Process.suspend, psutil.Process.kill:  # stopped first, so that none starts another unseen
            for process in [*processes, *agent_and_children(host)]:
                with contextlib.suppress(psutil.Error):
                    act(process)


def cut_connection(host, run):
    run.kill()


def switch_off(host, run):
    host.cut_power()
    host.boot()


def progress(host):
    state = host.root / "var/lib/hostagent"
    with contextlib.suppress(FileNotFoundError):
        return (state / "journal/00000001.jsonl").read_bytes().count(b"\n")
    return 0 if state.exists() else -100


def assert_nothing_is_half_written(host):
    def text(path):
        return (host.root / path).read_text() if (host.root / path).exists() else None

    assert text("etc/app.conf") in (OLD, NEW)
    assert text("etc/shared.conf") in ("theirs\n", "theirs\nours = 1\n")
    assert text("etc/fstab") == FSTAB or (text("etc/fstab").startswith(FSTAB) and text("etc/fstab").endswith(" 0 0\n"))
    assert (text("etc/sudoers.d/bot") or "/usr/bin/id\n").endswith("/usr/bin/id\n")
    assert (text("var/lib/hostagent/state.json") or "}\n").endswith("}\n")


@pytest.mark.parametrize("fault", [kill, cut_connection, switch_off])
@pytest.mark.parametrize(
    "point", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK_POINTS)) for n in range(POINTS)]
)
def test_the_next_run_converges(host, mirror, fault, point, record_property):
    mirror.serve_only(host)
    for path, content in {
        "app.conf": OLD,
        "shared.conf": "theirs\n",
        "fstab": FSTAB,
        "systemd/system/app.service": UNIT,
    }.items():
        host.put(f"/etc/{path}", content.encode())
    host.sh("systemctl enable --now app")
    config, chance = host.config(CONFIG), random.Random(f"{SEED} {fault.__name__} {point}")
    line, delay = chance.randrange(-5, JOURNAL_LINES), chance.choice([0, 0.002, 0.02]) * chance.random()

    run = cli.start("provision", *host.flags(), "--config", config, "--json")
    while progress(host) < line:
        assert run.poll() is None, cli.finish(run)
        time.sleep(0.001)
    time.sleep(delay)
    fault(host, run)
    run.kill()
    run.communicate()
    assert_nothing_is_half_written(host)

    record_property("changes left", len(host.provision(config).changes))
    host.sh(CONVERGED)
    host.plan(config, code=0)
