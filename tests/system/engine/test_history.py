"""What is on a host, and since when."""

import signal
import subprocess

from hostagent.testing import step
from kit import cli

CONFIG = """
[vars]
word = "one"
[groups.big]
vars = { word = "big" }
[hosts]
bot-1 = {}
bot-2 = { groups = ["big"] }
bot-3 = {}
[[step]]
role = "file"
id = "note"
path = "/etc/note"
template = "{{ vars.word }}.j2"
[[step]]
role = "bootstrap"
"""


def git(folder, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder):
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def test_status_names_the_hosts_that_are_behind_and_history_says_how_they_got_there(boot, write, tmp_path):
    def run(command, *flags, code=0):
        return cli.hostagent(command, "--ssh-config", "ssh", *flags, code=code, cwd=tmp_path)

    def behind():
        return [host["host"] for host in run("status", "--hosts", "all", "--json").json["hosts"] if host["behind"]]

    hosts = [boot(name=f"bot-{number}") for number in (1, 2, 3)]
    write(CONFIG, {"one.j2": "1", "big.j2": "9", "ssh": "".join(host.ssh_config.read_text() for host in hosts)})
    git(tmp_path, "init", "-q")
    first = commit(tmp_path)
    run("provision", "--hosts", "bot-1,bot-2")
    assert "Behind hostagent.toml: bot-3\n" in run("status", "--hosts", "all").stdout
    run("provision", "--hosts", "bot-3")
    one, two, three = (host["last_run"]["config"] for host in run("status", "--hosts", "all", "--json").json["hosts"])
    assert one == three and (one["name"], one["commit"]) == ("hostagent.toml", first) and one["digest"] != two["digest"]

    write(CONFIG.replace("[hosts]", "# A comment, and one more host.\n[hosts]\nbot-4 = {}"))
    second = commit(tmp_path)
    run("plan", "--hosts", "bot-1,bot-2", code=0)
    write(CONFIG, {"big.j2": "99"})
    assert behind() == ["bot-2"]
    assert "`bootstrap` keeps another revision" in run("provision", "--hosts", "bot-2", "--only", "note", code=1).stdout
    run("provision", "--hosts", "bot-2", "--only", "note,bootstrap")
    assert behind() == ["bot-2"], "only a whole run counts"
    run("provision", "--hosts", "bot-2")
    hosts[1].sh("systemctl start hostagent-bootstrap; systemctl start hostagent-bootstrap")
    assert behind() == []

    runs = run("history", "--hosts", "bot-2", "--json").host["runs"]
    assert [each["status"] for each in runs] == ["ok", "ok", "ok", "changed", "changed"]
    assert [each["config"]["commit"] for each in runs] == [second] * 4 + [first]
    assert runs[0]["by"] == "bootstrap" and runs[0]["config"] == runs[2]["config"] and runs[-1]["config"] == two
    assert runs[3]["only"] == ["note", "bootstrap"]
    assert runs[3]["changes"][0] == {"step": "note", "description": "update /etc/note"}
    shown = run("history", "--hosts", "bot-2").stdout
    assert "by bootstrap; and 1 more like it" in shown and f"(commit {second[:10]}) --only note,bootstrap, by " in shown

    write(CONFIG + "misspelt = 1")
    unsure = run("status", "--hosts", "bot-1", "--json")
    assert unsure.host["behind"] is None and "not known which hosts are behind" in unsure.stderr


def test_history_has_failed_and_killed_runs_and_outlasts_the_journal(host):
    assert host.ask("history").host["runs"] == [] and not host.holds("test -e /var/lib/hostagent")
    host.provision(step("file", path="/etc/first", content=""))
    host.refuses(step("command", run="echo out of luck; false", creates="/never"))
    config = host.config(step("command", run="echo $PPID > /agent; sleep 2", creates="/never"))
    process = cli.start("provision", *host.flags(), "--config", config)
    host.wait_until("test -s /agent")
    host.sh(f"kill -{signal.SIGKILL} $(cat /agent)")
    cli.finish(process, 1)
    killed, failed, _ = host.ask("history").host["runs"]
    assert killed["status"] == failed["status"] == "failed" and "killed" in killed["error"]
    assert "out of luck" in failed["error"] and len(host.ask("history", "--last", "2").host["runs"]) == 2
    host.sh("cd /var/lib/hostagent; rm journal/00000001.jsonl; echo '{' > journal/00000002.jsonl")
    assert [each["number"] for each in host.ask("history").host["runs"]] == [3, 2, 1]
    assert not host.attempt("cat /var/lib/hostagent/history.jsonl", user="daemon").stdout
