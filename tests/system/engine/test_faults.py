"""A host in a bad way: a clear error, and the next run works. And hostile text and links."""

import os
import random
import time
from pathlib import Path

import pytest

from hostagent.testing import step
from kit import cli
from tests.system.apt_mirror import Mirror
from tests.system.conftest import booting

pytestmark = pytest.mark.xdist_group("faults")
SEED = os.environ.get("FAULT_SEED", "1")


@pytest.fixture(scope="module")
def shared(request):
    with booting(request.config) as boot:
        host = boot()
        host.add_user("bot")
        yield host


@pytest.fixture
def mirror(tmp_path):
    mirror = Mirror(tmp_path)
    mirror.add("alpha")
    yield mirror
    mirror.hanging = False
    mirror.server.shutdown()


def watched(content, folder="/srv"):
    return step("file", id="conf", path=f"{folder}/conf", content=content) + step(
        "command", run=f"cp {folder}/conf /applied", watch=["conf"]
    )


def test_first_runs_at_once_take_turns(shared):
    config = shared.config(
        step("command", run="mkdir /turn; echo >> /ran; sleep 0.3; rmdir /turn; touch /done", creates="/done")
    )
    runs = [cli.start("provision", *shared.flags(), "--config", config, "--json") for _ in range(3)]
    assert sorted(cli.finish(run, code=0).host["status"] for run in runs) == ["changed", "ok", "ok"]
    assert shared.sh("wc -l < /ran") == "1"


@pytest.mark.parametrize("folder", ["/var/lib/hostagent", "/srv"])
@pytest.mark.parametrize(
    ("damage", "mend", "said"),
    [
        ("cat /dev/zero > {0}/filler || :", "rm {0}/filler", "The disk is full"),
        ("mount -o remount,ro {0}", "mount -o remount,rw {0}", "read-write"),
    ],
    ids=["full", "read-only"],
)
def test_a_disk_that_takes_no_writes(shared, folder, damage, mend, said):
    shared.provision(watched("old"))
    shared.sh(f"cp -a {folder} /copy; mount -t tmpfs -o size=20m t {folder}; cp -aT /copy {folder}; rm -r /copy")
    try:
        shared.sh(damage.format(folder))
        error = shared.refuses(watched("new"))
        assert said in error and folder in error
        assert shared.sh("cat /srv/conf /applied") == "oldold"
        shared.sh(mend.format(folder))
        shared.provision(watched("new"))
        assert shared.sh("cat /applied") == "new"
    finally:
        shared.wait_until(f"umount {folder}")  # the agent exits a moment after its last word
    shared.sh("rm -f /srv/conf")


def damaged(data, chance):
    at = chance.randrange(16, len(data)) if len(data) > 16 else 0
    return chance.choice(
        [b"", data[:at], data[:at] + bytes(len(data) - at), data[:at] + chance.randbytes(8) + data[at + 8 :]]
    )


@pytest.mark.parametrize("round_", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 5))])
@pytest.mark.parametrize("pattern", ["bundles/**/*.pyc", "bundles/**/*.py", "journal/*", "l*"])
def test_a_damaged_cache_or_journal_does_not_stop_the_next_run(shared, pattern, round_):
    state, chance = shared.root / "var/lib/hostagent", random.Random(f"{SEED} {pattern} {round_}")
    if not (state / "journal").exists():
        shared.provision(watched("first"))
    paths = sorted(state.glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(damaged(path.read_bytes(), chance))
    shared.provision(watched(f"{pattern} {round_}"))
    assert shared.sh("cat /applied") == f"{pattern} {round_}"


def test_a_damaged_record_of_owed_restarts_is_reported_once(shared):
    shared.put("/var/lib/hostagent/state.json", '{"schema": 1, "owed": {"conf": null}}')
    assert "Restart by hand" in shared.refuses(watched("x"))
    shared.provision(watched("x"))


def test_a_new_bundle_is_kept_although_the_clock_went_back(shared):
    shared.sh("cd /var/lib/hostagent; rm -rf bundles; mkdir -p bundles/{1..9}; touch -d '+5 years' bundles/*")
    shared.provision(watched("x"))
    assert sorted(map(len, shared.sh("ls /var/lib/hostagent/bundles").split())) == [1, 1, 1, 1, 32]


def test_a_clock_far_behind_the_mirror(host, mirror):
    mirror.serve_only(host)
    mirror.publish(date=time.time() + 86400 * 30)
    assert "Check the host's clock" in host.refuses(step("packages", install=["alpha"]))
    mirror.publish()
    assert "install alpha" in host.provision(step("packages", install=["alpha"])).changes


def test_a_mirror_that_hangs(host, mirror):
    mirror.serve_only(host)
    mirror.hanging = True
    error = host.refuses(step("packages", install=["alpha"]))
    assert "after 5 tries" in error and mirror.url in error
    mirror.hanging = False
    assert "install alpha" in host.provision(step("packages", install=["alpha"])).changes


PIECES = [
    " ",
    "'",
    '"',
    "$HOME",
    "$(touch pwned)",
    "`id`",
    "%h",
    "%",
    "-",
    "\n",
    "\t",
    "é",
    "日本",
    "\\",
    "#",
    ";",
    "*",
    ",",
    "\\040",
]


@pytest.mark.parametrize("round_", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 10))])
def test_any_text_stays_text(shared, round_):
    chance = random.Random(f"{SEED} {round_}")
    text = "-" + "".join(chance.sample(PIECES, len(PIECES))) + "x"
    one_line, base = text.replace("\n", ""), f"/text{round_}/{text}"
    record = ["sh", "-c", 'printf "%s|%s|%s" "$1" "$WORD" "$PWD" > "$2"', "sh", text]
    config = shared.config(
        step("directory", path=f"{base}/from", owner="bot")
        + step("file", path=f"{base}/from/{text}", content=text, validate="test -s")
        + step("symlink", path=f"{base}/link", target=text)
        + step("line", path=f"{base}/lines", line=one_line, create=True)
        + step("line", path=f"{base}/lines", block=text, marker=one_line)
        + step("tmpfs", path=f"{base}/memory", size="1M")
        + step("mount", path=f"{base}/to", source=f"{base}/from")
        + step("command", run=[*record, "by command"], cwd=base, env={"WORD": text}, creates=f"{base}/by command")
        + step("timer", name="text", schedule="yearly", run=[*record, "by timer"], cwd=base, env={"WORD": text})
    )
    shared.provision(config)
    shared.sh(f"systemctl start hostagent-timer-text; umount /text{round_}/*/{{memory,to}}; mount -a")
    there = Path(f"/proc/{shared.init_pid}/root{base}")
    assert (there / "to" / text).read_text() == os.readlink(there / "link") == text
    assert (there / "by command").read_text() == (there / "by timer").read_text() == f"{text}|{text}|{base}"
    assert (there / "lines").read_text().startswith(f"{one_line}\n# BEGIN hostagent {one_line}\n{text}\n")
    assert shared.provision(config).changes == []
    assert shared.sh(f"find / /text{round_} -maxdepth 2 -name pwned") == ""


VICTIM = "find /victim -printf '%p %U %G %m %s %T@ %D\\n' | sort; cat /victim/file"


def test_a_planted_link_never_leads_root_elsewhere(shared):
    shared.sh("""
        mkdir -p /victim/.ssh; echo secret > /victim/file; chmod 600 /victim/file
        ln -s /victim /home/bot/roots-own; useradd -M -d /home/bot/dir guest
    """)
    shared.sh(
        "cd; ln -s /victim dir; ln -s /victim/file file; ln -s /victim/file file2; ln -s /victim .ssh2; mv roots-own moved",
        user="bot",
    )
    before, steps = shared.sh(VICTIM), []
    for link in "/home/bot/dir", "/home/bot/moved":
        steps += [
            ("directory", {"path": link, "owner": "bot", "mode": "0777"}),
            ("directory", {"path": f"{link}/new", "owner": "bot"}),
            ("file", {"path": f"{link}/file", "content": "x", "owner": "bot"}),
            ("symlink", {"path": f"{link}/file", "target": "/x"}),
            ("line", {"path": f"{link}/file", "line": "x"}),
            ("absent", {"path": f"{link}/file"}),
            ("tmpfs", {"path": link, "owner": "bot"}),
            ("mount", {"path": link, "source": "/home/bot"}),
            ("mount", {"path": "/mnt/exposed", "source": link}),
            ("venv", {"path": f"{link}/venv", "owner": "bot"}),
        ]
    steps += [
        ("line", {"path": "/home/bot/file", "line": "x"}),
        ("user", {"name": "guest", "authorized_keys": ["ssh-ed25519 AAAA x"]}),
    ]
    run = shared.provision("".join(step(role, **given, on_failure="warn") for role, given in steps))
    assert [(one["status"], "link" in one["error"]) for one in run.host["steps"]] == [("warned", True)] * len(steps)
    shared.provision(
        step("file", path="/home/bot/file2", content="x", owner="bot")
        + step("absent", path="/home/bot/dir", recursive=True)
    )
    assert shared.sh(VICTIM) == before


SWAPPER = """
import ctypes, os
os.chdir("/home/bot"); os.mkdir("raced"); os.symlink("/victim", "other")
while True:
    ctypes.CDLL(None).renameat2(-100, b"raced", -100, b"other", 2)
    os.sched_yield()
"""


def test_a_link_planted_between_the_look_and_the_change(shared):
    shared.put("/swapper.py", SWAPPER)
    shared.sh(
        "mkdir -p /victim/tree; echo secret > /victim/file; systemd-run --unit swapper --uid bot python3 /swapper.py"
    )
    before = shared.sh(VICTIM)
    rounds = {"each": "{{ range(60) | list }}", "on_failure": "warn"}
    try:
        shared.wait_until("test -e /home/bot/other")
        run = shared.provision(
            step("file", path="/home/bot/raced/file", content="{{ item }}", owner="bot", **rounds)
            + step("directory", path="/home/bot/raced", mode="07{{ item % 8 }}0", **rounds)
            + step("directory", path="/home/bot/raced/tree/{{ item }}", owner="bot", **rounds)
            + step("absent", path="/home/bot/raced/tree", recursive=True, **rounds)
        )
    finally:
        shared.sh("systemctl stop swapper")
    assert "warned" in run.statuses.values() and shared.sh(VICTIM) == before


def writable_by(host, user, *places):
    listing = f"find {' '.join(places)} -xdev ! -type l \\( ! -user root -o -perm /022 \\) 2>/dev/null || :"
    return [
        path for path in host.sh(listing).splitlines() if not host.attempt(f"test -w {path} -o -O {path}", user).code
    ]


def test_nothing_that_root_runs_is_writable_by_another_user(shared):
    shared.sh("echo 'session optional pam_umask.so umask=0000' >> /etc/pam.d/sshd; rm -r /var/lib/hostagent/bundles")
    shared.provision(
        step("timer", name="roots", run="true", schedule="yearly")
        + step("timer", name="bots", run="true", schedule="yearly", user="bot")
        + step("benchmark_tuning")
    )
    assert (
        writable_by(shared, "bot", "/etc/hostagent", "/etc/systemd/system", "/var/lib/hostagent", "/run/hostagent")
        == []
    )
