"""One more kind of each seam, from a user's own folder, used from end to end."""

import csv
import json

import pytest

from hostagent import testing
from hostagent.testing import step
from kit import cli
from kit.cloud_rig import instance
from tests import idle_machine

from .test_main_job import RESULTS

PROBES = {
    "probes/matmul.py": """
        from pathlib import Path
        from hostagent import Probe

        class Matmul(Probe):
            unit = "TFLOP/s"

            def measure(self):
                for number, speed in enumerate(Path("/etc/tflops").read_text().split()):
                    samples = [float(speed) * share for share in (0.999, 1, 1.001)]
                    yield self.measured(samples, f"GPU {number}", verified=True, size=8192)
    """,
    "probes/launch.py": """
        from pathlib import Path
        from hostagent import Probe

        class Launch(Probe):
            unit, better = "ms", "lower"

            def measure(self):
                yield self.measured([float(Path("/etc/launch").read_text())] * 3)
    """,
}


def test_two_probes_reach_the_result_file_floors_metrics_report_page_and_csv(boot, tmp_path, tmp_path_factory):
    idle = idle_machine.for_a_host(tmp_path_factory.mktemp("counters"))
    host = boot(packages=("gcc", "libc6-dev", "libaio-dev", "liburing-dev", "python3-venv"), nspawn_options=idle)
    floor = {"matmul": 600, "launch": 0.5}
    benchmark = step("benchmark", size="8M", seconds=0.01, engine="posix", probes=list(floor), floor=floor)
    config = host.config(benchmark, PROBES)

    def measure(tflops, launch):
        host.sh(f"echo {tflops} > /etc/tflops; echo {launch} > /etc/launch")
        return host.attempt("systemctl start hostagent-bench").code

    measure("650 660", 0.25)
    rows = host.provision(config).host["benchmark"]["results"]
    assert [(row["case"], row["subject"], row["value"], row["unit"], row["better"]) for row in rows[3:]] == [
        ("matmul", "GPU 0", 650, "TFLOP/s", "higher"),
        ("matmul", "GPU 1", 660, "TFLOP/s", "higher"),
        ("launch", "", 0.25, "ms", "lower"),
    ]
    assert all(row["mib_per_s"] > 0 for row in rows[:3]) and host.provision(config).changes == []
    assert json.loads(host.sh(f"cat {RESULTS}/0*.json"))["results"] == rows

    assert [measure("650 660", 0.25), measure("650 660", 0.25), measure("650 330", 0.75)] == [0, 0, 1]
    assert host.ask("status").host["standing"]["reasons"] == [
        "matmul on GPU 1, size 8192 reached 330 TFLOP/s, below its floor of 600.",
        "launch reached 0.75 ms, above its limit of 0.5.",
    ]
    metrics = host.sh("cat /var/lib/hostagent/hostagent.prom").splitlines()
    assert (
        'hostagent_bench_value{case="matmul",subject="GPU 1",settings="size 8192",unit="TFLOP/s",better="higher"} 330'
        in metrics
    )
    assert 'hostagent_bench_floor_value{case="launch"} 0.5' in metrics
    assert "TFLOP/s" in cli.hostagent("status", *host.flags()).stdout

    host.ask("collect", "--out", tmp_path / "results")
    report = cli.hostagent("report", "results", "--csv", "r.csv", "--html", "r.html", "--json", code=2, cwd=tmp_path)
    found = {each["case"]: each for each in report.json["regressions"] if each["unit"] != "MiB/s"}
    assert {case: (each["value"], each["usual"], each["mib_per_s"]) for case, each in found.items()} == {
        "matmul (GPU 1)": (330, 660, None),
        "launch": (0.75, 0.25, None),
    }
    page = (tmp_path / "r.html").read_text()
    assert all(text in page for text in ("History, TFLOP/s", "History, ms", found["launch"]["what"]))
    with open(tmp_path / "r.csv") as file:
        last = list(csv.DictReader(file))[-1]
    assert [last[key] for key in ("case", "value", "unit", "mib_per_s", "flags")] == [
        "launch",
        "0.75",
        "ms",
        "",
        "regression",
    ]
    assert json.loads(host.sh("cd /; hostagent bench --probe launch --json"))["results"][0]["value"] == 0.75

    measure("650 660", 0.25)
    (source := config.parent / "probes/launch.py").write_text(source.read_text().replace("* 3", "* 3 + [9] * 4"))
    assert "launch reached 9 ms" in host.refuses(config)


CHECK = """
    import os
    from hostagent import Check

    class Licence(Check):
        def findings(self):
            if not os.path.exists("/etc/licence"):
                yield self.fail("There is no licence.", "Copy one.", action="replace")
            else:
                yield self.warn("It ends soon.") if open("/etc/licence").read() else self.ok("It is there.")
"""


def test_a_check_runs_in_doctor_and_in_the_check_role_and_can_warn(host):
    config = host.config(step("check", require=["licence"]), {"checks/licence.py": CHECK, "checks/other.py": "1 / 0"})
    assert host.ask("doctor", "--config", config, code=1).host["checks"][-1] == {
        "name": "licence",
        "status": "fail",
        "detail": "There is no licence.",
        "fix": "Copy one.",
        "action": "replace",
        "code": "licence",
    }
    assert "There is no licence." in host.refuses(config)
    host.put("/etc/licence", "a week")
    assert host.provision(config).notes == ["licence: It ends soon."]
    assert host.ask("doctor", "--config", config, "--check", "licence").host["checks"][0]["status"] == "warn"


WORKER = """
    from pathlib import Path
    from hostagent import Worker

    class Spooler(Worker):
        @classmethod
        def find(cls):
            return [cls(path.name) for path in Path("/srv/queues").glob("*")]

        def file(self, name):
            return Path("/srv/queues", self.name, name)

        def state(self):
            if not self.file("closed").exists():
                return "running"
            return "drained" if "drain by" in self.file("closed").read_text() else "stopped"

        def busy(self):
            return len(list(self.file("").glob("job")))

        def drain(self, reason):
            self.file("closed").write_text(reason)

        def resume(self):
            self.file("closed").unlink(missing_ok=True)
"""


def test_a_worker_is_drained_and_resumed(host):
    config = host.config("", {"workers/spooler.py": WORKER})

    def states(*command, code=0):
        return {
            each["name"]: each["state"] for each in host.ask(*command, "--config", config, code=code).host["workers"]
        }

    host.sh("mkdir -p /srv/queues/busy /srv/queues/idle; touch /srv/queues/busy/job")
    assert states("drain", "--timeout", "1", code=1) == {"busy": "draining", "idle": "drained"}
    host.sh("grep 'drain by' /srv/queues/busy/closed; rm /srv/queues/busy/job")
    assert states("resume") == {"busy": "resumed", "idle": "resumed"}
    assert not host.holds("ls /srv/queues/*/closed") and states("resume") == {"busy": "running", "idle": "running"}

    host.sh("cd /srv/queues; echo bad disk > idle/closed; mkdir -p broken/closed")
    assert states("drain", code=1) == {"broken": "unknown", "busy": "drained", "idle": "stopped"}
    assert states("resume", code=1) == {"broken": "unknown", "busy": "resumed", "idle": "stopped"}
    assert host.sh("cat /srv/queues/*/closed 2>/dev/null || :") == "bad disk"


LINK = """
    from hostagent import ProcessLink

    class Enter(ProcessLink):
        def argv(self, command):
            return ["nsenter", "--target", self.route.target.address, "--all", "--root", "--wd", "sh", "-c", command]
"""


def test_a_link_carries_provisioning_and_experiments(host):
    text = f'[hosts.box]\naddress = "{host.init_pid}"\n[experiment]\nbackend = "ssh"\nhosts = ["box"]\n'
    text += 'command = "touch /srv/ran"\n' + step("directory", path="/srv/made")
    folder = host.config(text, {"links/enter.py": LINK}).parent
    host.sh("systemctl stop ssh")
    assert cli.hostagent("provision", "--transport", "enter", "--json", cwd=folder).changes
    cli.hostagent("experiment.run", "--transport", "enter", cwd=folder)
    host.sh("test -d /srv/made; test -e /srv/ran")


CLOUD = """
    from pathlib import Path
    from hostagent import Cloud
    from ._base import Base

    ROOT = Path("/srv/acme")

    class Acme(Base):
        object_scheme, secret_scheme = "acme", "acme-vault"

        def is_detected(self):
            return ROOT.exists()

        def instance(self):
            return {"id": "7", "type": "huge"}

        def settings(self, prefix):
            return {"hostagent-var-size": "9"}

        def open_object(self, bucket, name):
            return open(ROOT / bucket / name, "rb")

        def secret(self, name):
            return (ROOT / name).read_bytes()

        def publish(self, name, value):
            (ROOT / name).write_text(value)

        def user_data(self, script):
            return script + "# for acme\\n"
"""


def test_a_cloud_gives_facts_settings_secrets_and_objects_and_hears_the_outcome(request):
    content = "{{ facts.cloud }} {{ facts.instance.type }} {{ vars.size }} {{ secrets.it }}"
    text = 'vars.size = 1\nsecrets.it = "acme-vault:key"\n' + step("file", path="/srv/note", content=content)
    with instance(request.config, {}, packages=()) as host:
        folder = host.config(
            text, {"clouds/acme-1.py": CLOUD, "clouds/_base.py": "from hostagent import Cloud\nclass Base(Cloud): pass"}
        ).parent
        cli.hostagent("bundle", "--out", "b.zip", cwd=folder)
        script = cli.hostagent(
            "startup-script", "--cloud", "acme-1", "--bundle-url", "acme://b/b.zip", cwd=folder
        ).stdout
        host.put("/srv/acme/b/b.zip", (folder / "b.zip").read_bytes())
        host.put("/srv/acme/key", "open sesame")
        host.run_script(script)
        assert script.endswith("# for acme\n") and host.sh("cat /srv/note") == "acme-1 huge 9 open sesame"
        assert host.sh("cat /srv/acme/status") == "changed"


ROLE = """
from dataclasses import dataclass
from functools import partial
from hostagent import Change, Role

@dataclass(frozen=True, kw_only=True)
class Motd(Role):
    text: str
    def changes(self, host):
        if %s:
            yield Change("greet", partial(host.files.write, "/etc/motd", self.text))
"""


def test_hostagent_testing_holds_a_users_role_to_the_contract(boot, tmp_path):
    boot()  # skips, where no host can boot
    (role := tmp_path / "roles/motd.py").parent.mkdir()
    contract = {"holds": "grep -x hello /etc/motd", "breaks": "echo bye > /etc/motd"}
    with testing.boot("debian-12", project=tmp_path) as host:
        role.write_text(ROLE % 'host.files.read_text("/etc/motd") != self.text')
        host.check_contract(step("motd", text="hello"), **contract)
        host.sh("rm /etc/motd")
        role.write_text(ROLE % 'not host.files.stat("/etc/motd")')
        with pytest.raises(AssertionError, match="plan missed this: echo bye"):
            host.check_contract(step("motd", text="hello"), **contract)
