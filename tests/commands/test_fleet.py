"""`fleet` and `report`, from a store."""

import csv
import json
import os
import re
import shutil
import subprocess
import time
from html import unescape

import pytest

from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.html.fleet_page import fleet_page
from hostagent.controller.report.store_access import open_as_user
from hostagent.controller.report.store_view import StoreView
from hostagent.store import budget, documents, records, rollout
from hostagent.store.fleet import Purpose
from hostagent.store.waves import Rollout
from kit.browser import chromium
from kit.cli import ROOT, hostagent
from kit.cloud import GOOGLE_TOKEN
from kit.stores import member, standing
from tests.result_files import MARKUP, SAMPLE

HOSTILE = f"=1+1\x1b[2J\x1b]0;x\x07\nbot-9 in_service {MARKUP}"


@pytest.fixture
def share(tmp_path):
    (share := tmp_path / "share").mkdir()
    return share


def silence(share, host, seconds):
    os.utime(share / records.HOSTS.key(host), (time.time() - seconds,) * 2)


def test_fleet_shows_who_is_out_and_releases_a_dead_host(share, tmp_path, write):
    config = write(f'[fleet]\nstore = "{share}"\nmax_out = 2')
    hosts = [member(share, f"bot-{number}", tmp_path, "2") for number in range(4)]
    for host in hosts:
        host.publish(standing())
    for host in hosts[1:3]:
        host.take_slot(Purpose.REPAIR, "scratch: gone")
        host.publish(standing("repairing", "gone", remedies=["reboot"]))
    hosts[2].leave(replaced=True)
    hosts[3].take_slot(Purpose.DRAIN, "scratch: gone", share=0.9, force=True)
    hosts[3].publish(standing("drained", "gone"))
    for name in "bot-1", "bot-3":
        silence(share, name, 7200)
    said = hostagent("fleet", "--config", config, "--json", code=2).json
    assert [(each["host"], each["phase"], each["silent"]) for each in said["hosts"]] == [
        ("bot-0", "in_service", False),
        ("bot-1", "repairing", True),
        ("bot-3", "drained", True),
        ("bot-2", "repairing", False),
    ]
    assert (said["budget"]["max_out"], said["budget"]["out"], said["rollout"]) == (2, ["bot-1", "bot-2"], None)
    shown = hostagent("fleet", "--store", share, code=2).stdout
    assert re.search(r"bot-1 +repairing +2027-01-05T10:00:00Z +\S+Z +reboot +scratch: gone", shown)
    assert "2 of 2 slots: bot-1, bot-2.\nFaults have drained 2 hosts, of at most 1: bot-1, bot-3." in shown
    assert "Did you mean `bot-1`" in hostagent("fleet", "--config", config, "--release", "bot1", code=1).stderr
    assert hostagent("fleet", "--config", config, "--release", "bot-1", "--json").json["budget"]["out"] == ["bot-2"]
    budget.release(hosts[0].store, "bot-2")
    assert not StoreView(hosts[0].store).is_in_trouble  # bot-3 vanished


def test_a_halted_rollout_and_a_damaged_budget_are_said(share, tmp_path):
    (host := member(share, "bot", tmp_path)).publish(standing())
    halted = Rollout("a81d", "gs://bots/bundle", failed={"bot-03": "unfit", "bot-11": "unfit"}, is_halted=True)
    rollout.update(host.store, lambda rollouts, now: rollouts.all.append(halted))
    said = hostagent("fleet", "--store", share, "--json", code=2).json
    assert (said["rollout"]["state"], said["rollout"]["failed"]) == ("halted", ["bot-03", "bot-11"])
    assert hostagent("fleet", "--store", share, "--resume-rollout", "--json").json["rollout"]["state"] != "halted"
    (share / budget.KEY).write_text("{")
    said = hostagent("fleet", "--store", share, "--json", code=1).json
    assert len(said["hosts"]) == 1 and said["budget"] is None and budget.MEND in said["error"]


def test_the_users_own_login_is_used(cloud, monkeypatch, tmp_path, mocker):
    mocker.patch.dict(os.environ, cloud.environment() | {"AWS_CONFIG_FILE": os.devnull})
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        del os.environ[name]
    (tmp_path / "gcloud").write_text(f"#!/bin/sh\necho {GOOGLE_TOKEN}")
    (tmp_path / "gcloud").chmod(0o755)
    (tmp_path / "keys").write_text("[ops]\naws_access_key_id = OF-THE-USER\naws_secret_access_key = x")
    os.environ.update(PATH=str(tmp_path), AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"), AWS_PROFILE="ops")
    assert StoreView(open_as_user("gs://bots/ci")).hosts == []
    cloud.faults["key"] = [404]
    assert open_as_user("s3://bots/ci").read("key") is None
    assert "OF-THE-USER" in cloud.requests[-1][1]["Authorization"]


def places(value, path=()):
    yield path
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(inner, (*path, key))


def test_no_value_of_a_wrong_type_hides_another_host(share, tmp_path):
    (host := member(share, "good", tmp_path)).publish(standing("drained", "gone", remedies=["clean"]))
    record = documents.load(host.store, records.HOSTS.key("good"), 1)
    record["health"]["workers"] = [{"name": "ci", "state": "drained", "by": "hostagent", "reason": "x", "since": "y"}]
    changes = [(path, wrong) for path in list(places(record))[1:] for wrong in (None, 99, "x" * 9999, [[]], {"a": 1})]
    for number, (path, wrong) in enumerate(changes):
        inner = damaged = json.loads(json.dumps(record))
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = wrong
        (share / records.HOSTS.key(f"bad-{number}")).write_text(json.dumps(damaged))
    (copy := tmp_path / "copy").mkdir()
    report = FleetReport(copy, StoreView(host.store, copy_to=copy))
    assert len(report.states) == len(changes) + 1 and report.standings["good"].tried == ["clean"]
    assert str(copy) not in fleet_page(report) + json.dumps(report.document())


@pytest.fixture
def troubled(share, tmp_path):
    """The sample, and hosts that write what they like."""
    shutil.copytree(ROOT / "tests/samples/store-1", share, dirs_exist_ok=True, copy_function=shutil.copy)
    for name, phase in ("../../=1+1 <img src=x onerror=ran=1>", "quarantined"), ("bot-02", "waiting"):
        host = member(share, name, tmp_path / "a/b")
        host.publish(standing(phase, HOSTILE + "x" * 300, remedies=[HOSTILE]))
        results = [SAMPLE | {"host": SAMPLE["host"] | {"kernel": HOSTILE}}, {"schema": 1}, 7]
        documents.save(host.store, records.RESULTS.key(name), 1, {"results": results})
    member(share, HOSTILE[:30], tmp_path).publish(standing())
    (share / records.HOSTS.key("huge")).write_bytes(bytes(5 << 20))
    return share


def test_what_hosts_wrote_stays_text(troubled, tmp_path):
    said = hostagent("report", troubled, "--csv", tmp_path / "all.csv", "--json", code=2)
    shown = hostagent("fleet", "--store", troubled, code=2)
    assert not re.search(r"\x1b|\x07|^bot-9", shown.stdout + shown.stderr, re.M) and "\x1b" not in said.stderr
    assert re.search(r"huge +unchecked +its record cannot be read", shown.stdout)
    assert said.json["budget"]["out"] == ["bot-07"] and "bot-01" in [each["host"] for each in said.json["hosts"]]
    assert all(each["file"].startswith(str(troubled)) for each in said.json["skipped"])
    rows = list(csv.DictReader((tmp_path / "all.csv").open(newline="")))
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
    assert {row["result_file"] for row in rows} >= {f"{troubled}/results/bot-01.results.json"}


def test_collected_results_show_who_is_out_too(tmp_path):
    said = standing("quarantined", "gone", remedies=["reboot", "reboot"])
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/.health.json").write_text(json.dumps({"schema": 1, "health": said.pop("health") | said}))
    page = fleet_page(FleetReport(tmp_path))
    assert re.search(r"Out of service.*>bot<.*quarantined.*2027-01-05 10:00.*scratch: gone.*reboot, reboot", page, re.S)


PROBE = """<script>
const sections = [...document.querySelectorAll("section")].map(it => [it.firstElementChild.innerText, it.innerText]);
const seen = {...Object.fromEntries(sections), ran: !!window.ran, overflows: document.documentElement.scrollWidth > innerWidth};
document.body.innerHTML = "<pre id=seen></pre>";
document.getElementById("seen").textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_of_a_store_in_a_browser(troubled, tmp_path):
    hostagent("report", troubled, "--html", page := tmp_path / "page.html", code=2)
    page.write_text(page.read_text("utf-8").replace("</body>", PROBE), "utf-8")
    browser = chromium(page, tmp_path / "profile", "1280,900", "--dump-dom")
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=300).stdout
    seen = json.loads(unescape(re.search(r'<pre id="seen">(.*)</pre>', shown, re.S)[1]))
    assert re.search(r"bot-07\s+repairing\s+2027-01-05 10:00\s+scratch: .*\s+scratch, reboot", seen["Out of service"])
    assert "bot-02" in seen["Unfit and still working"] and "<img src=x" in seen["Unfit and still working"]
    assert "1 of 1 slot: bot-07" in seen["Budget"] and not (seen["ran"] or seen["overflows"])
