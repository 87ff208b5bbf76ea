"""Commands on many hosts, over real SSH to agents that are played back."""

import json
import resource
import shlex
import signal
import subprocess
import threading
import time

from kit import cli
from tests.played_fleet import SAMPLES, Rebooter, attachment, ended, failing, started

RESULT = (SAMPLES / "result-1.json").read_text()


def test_the_summary_groups_failures_and_its_command_retries_just_those(fleet):
    broken = failing("bot-02", "bot-03", "bot-04", "bot-07")
    fleet.agent = lambda name, job: [ended("failed", "disk: full.")] if name == "bot-08" else broken(name, job)
    shown = fleet.run("provision", "bot-[01:09]", "--var", "x=it's a b", code=1).stdout
    assert "4 failed: bot-[02:04], bot-07\n    as on bot-02: build: bot-02 exited 1." in shown
    assert "1 failed: bot-08\n    disk: full." in shown
    asked = {}
    fleet.agent = lambda name, job: asked.update({name: job["config"]["vars"][-1]}) or [ended()]
    program, *arguments = shlex.split(shown.partition("To retry those: ")[2])
    cli.hostagent(*arguments, cwd=fleet.ssh_config.parent)
    assert program == "hostagent" and sorted(asked) == ["bot-02", "bot-03", "bot-04", "bot-07", "bot-08"]
    assert "it's a b" in str(asked["bot-02"])


def test_the_retry_of_a_dry_run_is_a_dry_run(fleet):
    asked = []
    fleet.agent = lambda name, job: asked.append(job["dry"]) or failing("bot-02")(name, job)
    shown = cli.hostagent("--dry", "drain", *fleet.flags("bot-01,bot-02"), code=1, cwd=fleet.ssh_config.parent).stdout
    cli.hostagent(*shlex.split(shown.partition("To retry those: ")[2])[1:], code=1, cwd=fleet.ssh_config.parent)
    assert asked == [True] * 3


def test_a_host_that_is_still_booting_is_waited_for(unstarted):
    flags = [*unstarted.flags("bot-01"), "--json"]
    assert "--boot-wait" in unstarted.run("facts", "bot-01", "--json", "--boot-wait", "0", code=1).host["error"]
    process = cli.start("provision", *flags, "--boot-wait", "120", cwd=unstarted.ssh_config.parent)
    time.sleep(2)
    unstarted.start()
    assert cli.finish(process, 0).host["status"] == "ok"


def test_ctrl_c_twice_still_says_where_each_host_stands(fleet):
    over = threading.Event()

    def agent(name, job):
        if name == "bot-02":
            yield started("build")
            yield {"event": "note", "step": "build", "text": "under way"}
            over.wait(120)
        yield ended()

    fleet.agent = agent
    process = cli.start("provision", *fleet.flags("bot-[01:03]"), "--parallel=1", "--json", cwd=fleet.ssh_config.parent)
    for cue in "under way", "Stopping":
        next(line for line in process.stderr if cue in line)
        process.send_signal(signal.SIGINT)
    done, busy, waiting = cli.finish(process, 1).json["hosts"]
    over.set()
    assert (done["status"], waiting["status"]) == ("ok", "skipped") and "`build` was still running" in busy["error"]


def test_many_hosts_at_once_fit_a_low_limit_on_open_files(fleet):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    flags = [*fleet.flags("bot-[01:60]"), "--parallel", "60"]
    assert (
        "60 hosts: 60 ok"
        in cli.finish(cli.start("plan", *flags, cwd=fleet.ssh_config.parent, preexec_fn=limit), 0).stdout
    )


def test_a_run_goes_on_after_a_reboot(fleet):
    host = Rebooter(fleet, 1)
    run = fleet.run("provision", "bot-01", "--json")
    assert run.statuses == {"kernel": "changed", "reboot": "changed", "rest": "ok"} and host.asked == 2
    assert (run.host["status"], run.host["reboots"], run.changes) == ("changed", 1, ["make kernel", "make reboot"])
    assert "rebooting" not in run.host


def test_many_hosts_get_a_line_each_and_plan_shows_no_benchmark(fleet):
    last_run = json.loads((SAMPLES / "last-run-1.json").read_text())
    fleet.agent = lambda *_: [attachment("benchmark", json.loads(RESULT)), attachment("last_run", last_run), ended()]
    for command in "provision", "status":
        lines = fleet.run(command, "bot-[01:05]").stdout.splitlines()
        assert len([line for line in lines if "5,503" in line and "2,607" in line]) == 5 and len(lines) < 10
    assert "5,503" not in fleet.run("plan", "bot-01").stdout + fleet.run("plan", "bot-[01:05]").stdout


def test_control_codes_and_damaged_answers_do_not_reach_the_terminal(fleet):
    codes = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e"
    result = json.loads(RESULT)
    benchmarks = {
        "bot-03": result | {"results": [result["results"][0] | {"case": codes}]},
        "bot-04": result | {"results": [result["results"][0] | {"mib_per_s": 10**400}]},
    }

    def agent(name, job):
        yield from [{"event": "note", "text": codes}, attachment("facts", {"fqdn": codes})]
        yield from [attachment("benchmark", benchmarks.get(name, [codes])), attachment("workers", [codes])]
        yield ended("failed", codes) if name == "bot-01" else ended()

    fleet.agent = agent
    for command in "facts", "provision", "status", "drain":
        shown = fleet.run(command, "bot-[01:04]", code=1).stdout
        assert "To retry those" in shown
        assert "its answer is damaged" in shown and not set(shown) & set("\x1b\x07\x9b\u202e")


def test_collect_keeps_every_file_inside_the_hosts_folder(fleet, tmp_path):
    names = ["../../up.json", f"{tmp_path}/absolute.json", "...json", ".json", "a\0\x1b.json", "x" * 999 + ".json"]
    files = [{"event": "result-file", "name": name, "text": RESULT} for name in names]
    fleet.agent = lambda name, job: [*(files if name == "bot-01" else [files[0] | {"name": ".bashrc"}]), ended()]
    before = set(tmp_path.rglob("*"))
    good, bad = fleet.run("collect", "bot-01,bot-02", "--out", "out/inner", "--json", code=1).json["hosts"]
    written = {path for path in set(tmp_path.rglob("*")) - before if path.is_file() and path.name != ".collected"}
    assert {path.parent for path in written} == {tmp_path / "out/inner/bot-01"} and len(written) == good["fetched"] == 6
    assert "not a result file" in bad["error"]


def test_a_list_comes_from_a_pipe(fleet):
    process = cli.start(
        "plan", *fleet.flags("@-,!bot-02"), "--json", cwd=fleet.ssh_config.parent, stdin=subprocess.PIPE
    )
    answer, _ = process.communicate("bot-01\tbot-02\tNone\nbot-03\n")
    assert [host["host"] for host in json.loads(answer)["hosts"]] == ["bot-01", "bot-03"]
