"""What users have stored opens whole in every release. Never edit a sample: add one for each new format."""

import hashlib
import io
import json
import shutil

import pytest

from hostagent import Failure
from hostagent.agent.engine.applied import Applied
from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, Pulled
from hostagent.agent.engine.events import Event
from hostagent.agent.engine.history import past_runs
from hostagent.agent.engine.host_config import HostConfig
from hostagent.agent.engine.journal import last_run
from hostagent.agent.engine.ledger import Ledger
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.engine.secrets.past_secrets import PastSecrets
from hostagent.agent.engine.state import State
from hostagent.agent.views.status import show_status
from hostagent.base.terminal import Terminal
from hostagent.bench import request, results, service_run
from hostagent.controller.report.terminal.hosts import show_facts
from hostagent.health import cleanup, news, notify, settings
from hostagent.health.finding import Code, Finding
from hostagent.health.gate import record
from hostagent.health.gate.status import last_verdict
from hostagent.health.workers import runner
from hostagent.system import stored
from kit.cli import ROOT

SAMPLES = ROOT / "tests/samples"


def test_result_and_last_run_format_1(tmp_path):
    shutil.copy(SAMPLES / "last-run-1.json", tmp_path / "last-run.json")
    document, shown = results.load(SAMPLES / "result-1.json"), io.StringIO()
    assert document == json.loads((SAMPLES / "result-1.json").read_text())
    show_status(Terminal(shown), HostOutcome("bot", answers={"last_run": last_run(tmp_path), "benchmark": document}))
    show_facts(Terminal(shown), HostOutcome("bot", answers={"facts": document["host"]}))
    assert all(text in shown.getvalue() for text in ("Last run: changed", "rand_4k", "Debian 12"))


def test_request_format_1_still_finds_its_result():
    asked = request.Request(**stored.load(SAMPLES / "bench-request-1.json", request.SCHEMA)["request"])
    document = results.load(SAMPLES / "result-1.json")
    assert asked.parameters() == document["request"] and asked.complaints(document) == []


def test_state_format_1(tmp_path):
    shutil.copy(SAMPLES / "state-1.json", tmp_path / "state.json")
    state = State(tmp_path, read_only=True)
    assert state.is_owed("service keeper", ["keeper unit"]) and not state.is_owed("command reload", ["keeper unit"])
    assert len(state.recall("apt sources")) == 64


def test_journal_format_1():
    header, *events = map(json.loads, (SAMPLES / "journal-1.jsonl").read_text().splitlines())
    record = HostOutcome()
    for event in events:
        record.hear(Event.from_json(event))
    assert (header["schema"], record.status) == (1, "changed")
    assert record.steps["directory /srv/work"].changes == ["make the folder /srv/work"]


@pytest.mark.parametrize(
    ("text", "said"), [('{"schema": 99}', "from a newer hostagent"), ('{"sch', "is damaged"), ("[]", "is damaged")]
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, said):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(Failure, match=said):
        results.load(tmp_path / "r.json")


def test_service_run_format_1(mocker, tmp_path):
    mocker.patch.multiple(service_run, _RECORD=SAMPLES / "service-run-1.json")
    mocker.patch("os.path.isdir", return_value=False)
    assert service_run.last().error == "the host went down during it."


def test_applied_and_history_format_1(tmp_path):
    shutil.copy(SAMPLES / "applied-1.json", tmp_path / "applied.json")
    shutil.copy(SAMPLES / "history-1.jsonl", tmp_path / "history.jsonl")
    (run,), record = past_runs(tmp_path, 10, print), Applied(tmp_path).configs["hostagent.toml"]
    assert record["since"] and record["digest"] == run["config"]["digest"]
    assert run["changes"][0] == {"step": "file /etc/sample.conf", "description": "write /etc/sample.conf"}


def test_made_format_1(tmp_path, mocker):
    shutil.copy(SAMPLES / "made-1.json", tmp_path / "made.json")
    mocker.patch.object(Ledger, "_mark", return_value=hashlib.sha256(b"x").hexdigest())
    config = HostConfig("hostagent.toml", [], [], [], {}, {}, revision={"source": "git:fleet/."})
    found = Ledger(tmp_path, config, read_only=True).leftovers()
    assert [(each.path, each.is_mount, each.is_edited) for each in found] == [
        ("/etc/sample.conf", False, False),
        ("/srv/fast", True, True),
    ]


def test_the_gates_formats_1(mocker, tmp_path):
    shutil.copy(SAMPLES / "worker-1.json", tmp_path / "gitlab.json")
    mocker.patch.multiple(record, FILE=SAMPLES / "health-record-1.json", _SPARE=tmp_path / "none")
    mocker.patch.multiple(settings, FILE=SAMPLES / "health-settings-1.json", also_use_extensions=print)
    mocker.patch.object(runner, "FOLDER", tmp_path)
    kept, asked, written = record.load(), settings.Settings.installed(), json.loads(record.FILE.read_text())
    with_codes = written["health"] | {"checks": [each | {"code": each["name"]} for each in written["health"]["checks"]]}
    assert kept.last_check.as_json() == with_codes and kept.drains == written["outings"]
    assert [each.name for each in last_verdict(kept, asked).faults] == list(asked.commands) == ["scratch"]
    assert asked.expect == {"mounts": ["/"]}
    assert [(each.name, each.unit) for each in runner.Runner.find()] == [("gitlab", "gitlab.service")]


def test_past_secrets_format_1(tmp_path):
    shutil.copy(SAMPLES / "secrets-1.json", tmp_path / "secrets.json")
    assert list(PastSecrets(tmp_path).found_in("token=M4RKED-7f3a9c1e, M4RKED-not-the-same")) == ["M4RKED-7f3a9c1e"]


def test_pulled_format_1(tmp_path):
    copy = BootstrapCopy(tmp_path)
    copy.folder.mkdir()
    shutil.copy(SAMPLES / "pulled-1.json", copy._pulled)
    assert copy.last_pulled() == Pulled("5f1d0c7a9b3e2d48", "0a1b2c3d4e5f")


def test_status_gives_one_account_and_marks_the_past():
    shown, run = io.StringIO(), json.loads((SAMPLES / "last-run-1.json").read_text())
    answers = {
        "last_run": run | {"status": "failed", "error": "the host is unfit"},
        "benchmark": results.load(SAMPLES / "result-1.json"),
        "standing": json.loads((SAMPLES / "standing-1.json").read_text()) | {"state": "passing", "reasons": []},
        "health": json.loads((SAMPLES / "health-record-1.json").read_text())["health"],
    }
    show_status(Terminal(shown), HostOutcome("bot", answers=answers))
    assert "at the time: the host is unfit" in shown.getvalue() and "Standing: passing" not in shown.getvalue()


def test_the_gates_record_opens_with_unknown_keys_and_is_saved_whole(mocker, tmp_path):
    written = json.loads((SAMPLES / "health-record-1.json").read_text()) | {"later": 1}
    written["faults"][0]["later"] = 1
    mocker.patch.multiple(record, FILE=tmp_path / "health.json", _SPARE=tmp_path / "none")
    record.FILE.write_text(json.dumps(written))
    state = record.load()
    assert [fault.name for fault in state.faults] == ["scratch"]
    state.timeouts, state.claiming, state.asked, state.is_checked = {"a": 2}, ["slurm"], {"u": ("", 1.0)}, True
    state.wrong_data = [Finding("gemm", "fail", "wrong", code=Code.WRONG_DATA)]
    record.save(state)
    assert record.load() == state
    record.FILE.write_text('{"schema": 1, "faults": [{"name": 1}]}')
    assert record.is_damaged() and not record.load().is_checked


def test_the_repairs_formats_1(monkeypatch):
    written = json.loads((SAMPLES / "health-record-repairs-1.json").read_text())
    state = record._state(written)
    assert json.loads(json.dumps(record._document(state)))["repairs"].items() >= written["repairs"].items()
    assert [each.remedy for each in state.attempts] == ["remedies.disk", "reboot"] and state.slots and state.outbox
    assert cleanup.read(SAMPLES / "cleanup-1.json").keep == ["git-mirror"]
    monkeypatch.setattr(news, "RECEIVER", SAMPLES / "notify-1.json")
    assert notify.Receiver.installed() == notify.Receiver("https://chat.example/hooks/1", None)
