"""What deleted steps left: `plan` lists it, and `--prune` removes only what is safe to."""

import re

import pytest

from hostagent.testing import step
from kit import cli, releases
from kit.buildbot_master import Master
from kit.cloud_rig import instance

UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
KEPT = step("directory", path="/srv/kept") + step("user", name="left", state="absent")
SNAPSHOT = "find /etc /var/lib/hostagent/at-boot -xdev ! -type d 2>/dev/null | sort || true; cat /etc/fstab; findmnt -rno TARGET"
SURVEY = """
from dataclasses import dataclass
from hostagent import Role

@dataclass(frozen=True, kw_only=True)
class Survey(Role):
    def changes(self, host):
        host.run(["systemctl", "show", "hostagent-timer-surveyed.timer"])
        yield from ()
"""


def timer(name, **more):
    return step("timer", name=name, run="true", schedule="daily", **more)


def setting(name, **more):
    return step("file", path=f"/etc/{name}", content="x\n", **more)


def daemon(name, which=""):
    unit = step("file", path=f"/etc/systemd/system/{name}.service", content=UNIT)
    return unit + step("service", name=name + which, enabled=True, state="running", stay_up=0)


def said(run, path):
    return " ".join(note for note in run.notes if f" {path}:" in note or f" {path}," in note)


@pytest.fixture
def edit(host):
    """Write the one configuration again."""
    path = host.config("")
    return lambda text: path.write_text(text) and path


def test_prune_takes_the_host_back_to_where_it_was_and_leaves_the_data(host, edit):
    host.sh("mkdir /srv/disk; echo precious > /srv/disk/data; echo old > /etc/theirs")
    named = [f"/etc/modprobe.d/hostagent-{name}.conf" for name in ("mode", "line")]
    host.sh(f"mkdir -p /etc/modprobe.d; echo '# mine' | tee {' '.join(named)}; ln {named[0]} /etc/twin")
    before = host.sh(SNAPSHOT)
    gone = timer("nightly") + daemon("app") + daemon("many@", "one") + setting("app.conf") + setting("theirs")
    gone += step("symlink", path="/etc/app.link", target="app.conf") + step("file", path="/srv/data", content="x")
    gone += step("tmpfs", path="/srv/fast one") + step("mount", path="/srv/bound", source="/srv/disk")
    gone += step("sudoers", name="ops", user="%adm", commands=["ALL"]) + step("sysctl", values={"vm.swappiness": 1})
    gone += step("limits", values={"nofile": 4096}, services=["ssh"]) + step("bootstrap", schedule="yearly")
    gone += step("file", path=named[0], mode="0600") + step("line", path=named[1], line="# more")
    host.provision(edit(KEPT + gone))
    assert not [note for note in host.plan(edit(KEPT + gone)).notes if "prune" in note]
    full = host.sh(SNAPSHOT)

    config = edit(KEPT)
    listed = host.plan(config, code=0)
    for path in "/etc/systemd/system/hostagent-timer-nightly.timer", "/etc/app.conf", "/srv/fast one":
        assert said(listed, path).endswith("--prune removes it"), path
    assert host.provision(config).changes == [] and "stop app.service" in host.plan(config, "--prune", code=2).changes
    assert "does not go with" in host.refuses(config, "--prune", "--skip", "nothing")
    assert host.sh(SNAPSHOT) == full

    host.provision(config, "--prune")
    assert host.sh(SNAPSHOT) == before and not host.holds("pgrep -x sleep")
    assert host.sh("systemctl list-units --all --no-legend 'hostagent-*' app.service 'many@*'") == ""
    assert host.sh("cat /srv/disk/data /etc/theirs /srv/data").split() == ["precious", "x", "x"]
    assert host.provision(config, "--prune").changes == [] and host.plan(config).notes == []


def test_what_was_edited_or_holds_data_stays_and_the_note_says_why(host, edit):
    host.add_user("admin", "NOPASSWD: ALL")
    host.sh("mkdir /srv/theirs; mount -t tmpfs tmpfs /srv/theirs; touch /srv/theirs/data")
    inside = step("directory", path="/srv/used/work")
    gone = timer("edited") + timer("overridden") + setting("edited") + setting("mended") + setting("lines")
    gone += "".join(step("tmpfs", path=f"/srv/{name}") for name in ("full", "tuned", "used", "theirs", "busy"))
    gone += step("sudoers", name="mine", user="admin", commands=["ALL"])
    gone += setting("mode") + step("sudoers", name="number", content=f"#{host.sh('id -u admin')} ALL=NOPASSWD: ALL")
    host.provision(edit(KEPT + gone + inside))
    host.sh("echo mine | tee -a /etc/mended /etc/lines /etc/mode; ln /etc/mode /etc/twin")
    mending = step("file", path="/etc/mended", content="y") + step("line", path="/etc/lines", line="z")
    host.provision(edit(mending + step("file", path="/etc/mode", mode="0600")))
    host.sh("""
        cd /etc/systemd/system; echo '# mine' | tee -a hostagent-timer-edited.service /etc/edited
        mkdir hostagent-timer-overridden.timer.d; echo '[Timer]' > hostagent-timer-overridden.timer.d/override.conf
        echo precious > /srv/full/data; sed -i '\\|/srv/tuned|s/defaults/size=1M/' /etc/fstab
        systemd-run --unit=user --working-directory=/srv/busy sleep infinity
    """)
    config = edit(KEPT + inside)
    run = host.provision(config, "--prune", user="admin", code=1)
    assert "Stop what uses it" in run.host["error"] and host.holds("findmnt /srv/busy; grep /srv/busy /etc/fstab")
    reasons = {
        "/etc/edited": "edited",
        "/etc/lines": "edited",
        "/etc/mode": "edited",
        "/etc/sudoers.d/number": "the login in use",
        "/srv/tuned": "edited",
        "/etc/hostagent/timers/edited.sh": "hostagent-timer-edited.service stays",
        "/etc/systemd/system/hostagent-timer-overridden.timer": "override.conf adds to it",
        "/srv/full": "only in memory",
        "/srv/used": "a step works in it",
        "/etc/sudoers.d/mine": "the login in use",
    }
    assert [path for path, why in reasons.items() if why not in said(run, path) or not host.holds(f"ls {path}")] == []
    host.sh("systemctl stop user")
    host.provision(config, "--prune")
    host.sh("""
        systemctl is-active hostagent-timer-edited.timer hostagent-timer-overridden.timer
        grep precious /srv/full/data; findmnt /srv/tuned; findmnt /srv/used; test -e /srv/theirs/data
        test ! -e /etc/mended; test ! -e /etc/sudoers.d/mine; test -z "$(grep -e busy -e theirs /etc/fstab)"
    """)


def test_a_step_that_is_still_there_keeps_what_it_made(host, edit):
    def config(on, names, more):
        text = f"[vars]\non = {on}\nnames = {names}\n" + setting("{{ item }}", each="{{ vars.names }}") + more
        return edit(text + timer("sometimes", when="vars.on") + '[[step]]\ninclude = "part.toml"\nwhen = "vars.on"\n')

    edit(KEPT).with_name("part.toml").write_text(setting("included"))
    (roles := edit(KEPT).with_name("roles")).mkdir()
    (roles / "survey.py").write_text(SURVEY)
    old = timer("renamed", id="old") + daemon("used") + setting("taken-over") + step("sudoers", name="a", content="")
    old += timer("started") + timer("surveyed")
    old += step("timer", id="same", name="before", run="true", schedule="daily") + step("tmpfs", path="/srv/same")
    host.provision(config("true", ["ann", "bob"], old))
    new = timer("renamed", id="new") + step("service", name="used", state="running")
    new += step("line", path="/etc/taken-over", line="x") + step("sudoers", name="a", content="?", on_failure="warn")
    new += step("service", name="hostagent-timer-started.timer", state="running") + step("survey")
    new += timer("after", id="same") + step("tmpfs", id="new name", path="/srv/same", size="1M")

    host.refuses(config("false", ["ann"], new + step("check", exists="/nowhere")), "--prune")
    host.provision(config("false", ["ann"], new), "--only", "same")
    host.sh("test -e /etc/bob")
    removed = [each for each in host.provision(config("false", ["ann"], new), "--prune").changes if "remove" in each]
    assert len(removed) == 7 and all(re.search("before|bob|surveyed", each) for each in removed), removed
    assert host.provision(config("false", [], new), "--prune").changes == ["remove /etc/ann"]
    host.sh(
        "systemctl is-active used hostagent-timer-{renamed,sometimes,after}.timer; ls /etc/hostagent/timers/started.sh /etc/{included,sudoers.d/a}"
    )


def test_one_configuration_never_prunes_anothers(host):
    ours = host.config(setting("ours") + setting("shared") + KEPT)
    theirs = host.config(setting("theirs") + setting("shared") + setting("more") + timer("theirs"))
    (third := ours.with_name("third.toml")).write_text(KEPT + setting("third"))
    for config in ours, theirs, third:
        assert not [change for change in host.provision(config, "--prune").changes if "remove" in change]
    run = host.provision(host.config(KEPT), "--prune")  # ours, from another copy of its folder
    assert run.changes == ["remove /etc/ours"] and f"from {theirs.parent} keeps it too" in said(run, "/etc/shared")
    theirs.write_text(timer("theirs"))
    host.provision(theirs, "--prune")
    assert host.sh("cd /etc; ls ours shared theirs third 2>/dev/null || true") == "third"


def test_of_what_the_last_release_made_only_hostagents_own_names_are_pruned(host, edit, tmp_path):
    if not releases.check_out("bc090c6", tmp_path):
        pytest.skip("this checkout's history lacks the release")
    both = (
        step("directory", path="/srv/kept") + timer("later") + setting("unknown") + step("tmpfs", path="/srv/unknown")
    )
    host.provision(edit(both + timer("earlier")), env={"PYTHONPATH": str(tmp_path)})
    assert host.ask("status", "--config", edit(both)).host["behind"] is None
    assert host.provision(edit(both), "--prune").changes == []
    run = host.provision(edit(KEPT), "--prune")
    assert "no record of who made it" in said(run, "/etc/systemd/system/hostagent-timer-earlier.timer")
    host.sh("systemctl is-active hostagent-timer-earlier.timer; findmnt /srv/unknown; test -e /etc/unknown")
    assert host.sh("find /etc -name '*later*'") == ""
    assert [each["config"]["digest"] is None for each in host.ask("history").host["runs"]] == [False, False, True]


def test_a_deleted_worker_finishes_its_build_and_its_folder_stays(request, tmp_path):
    with Master(tmp_path, {"bot-1": "open sesame"}) as master, instance(request.config, {}, name="bot-1") as host:
        worker = step("buildbot_worker", basedir="/b", master=master.address, password="open sesame")
        host.provision(config := host.config(KEPT + step("tmpfs", path="/b") + worker))
        build = master.request("bot-1", "touch /b/began; until test -e /b/go; do sleep 0.1; done")
        host.wait_until("test -e /b/began")
        config.write_text(KEPT)
        run = cli.start("provision", *host.flags(), "--config", config, "--prune")
        host.wait_until("systemctl show -P ActiveState hostagent-worker-bot-1 | grep deactivating")
        host.sh("touch /b/go")
        cli.finish(run, 0)
        assert master.succeeded(build) and not host.holds("pgrep -u buildbot")
        assert (
            host.sh("test -e /b/began; find /etc /run/hostagent -name 'hostagent-worker*' ! -name '*.admitted'") == ""
        )


def test_what_lets_the_login_in_stays(host, edit):
    key, settings = host.key.with_suffix(".pub").read_text(), "/etc/ssh/sshd_config.d"
    gone = "".join(step("file", path=f"/etc/ssh/keys/{name}", content=key) for name in ("root", "left"))
    gone += step("file", path=f"{settings}/keys.conf", content="AuthorizedKeysFile /etc/ssh/keys/%u\n")
    gone += step("file", path=f"{settings}/quiet.conf", content="PrintLastLog no\n")
    host.provision(edit(KEPT + gone))
    host.sh("rm /root/.ssh/authorized_keys; systemctl try-restart ssh")
    run = host.provision(edit(KEPT), "--prune")
    assert run.changes == [f"remove {settings}/quiet.conf", "remove /etc/ssh/keys/left"]
    assert "the login in use" in said(host.plan(edit(KEPT)), "/etc/ssh/keys/root")
