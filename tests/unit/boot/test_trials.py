"""What a host remembers of a trial, and how old a bundle it takes from the store."""

import json
import shutil
import time

import pytest

from hostagent.agent.engine.bootstrap_copy import BootstrapCopy, Pulled
from hostagent.boot import last_good, signatures
from hostagent.boot.trial_record import Record, Stage
from hostagent.store import archives, open_store
from kit import cli

SAMPLES = cli.ROOT / "tests/samples"
DAY = 86400
NEWEST = 1000 * DAY


def test_trial_format_1(tmp_path):
    record = Record.load(SAMPLES / "trial-1.json")
    assert record.trial.stage is Stage.SOAKING and record.trial.way_back.changes.files["/etc/added"].before is None
    record.save(tmp_path / "trial.json")
    assert Record.load(tmp_path / "trial.json") == record
    (tmp_path / "trial.json").write_text('{"schema": 1, "trial": {"stage": 3}}')
    assert Record.load(tmp_path / "trial.json") == Record()


def test_archive_format_1_has_parts(tmp_path):
    store = open_store(str(tmp_path))
    store.put("rollouts/bundles/abc.index.json", (SAMPLES / "archive-1.json").read_bytes())
    for number, part in enumerate([b"first ", b"second"]):
        store.put(f"rollouts/bundles/abc.{number}", part)
    with open(tmp_path / "whole", "wb") as file:
        assert archives.load(store, "abc", file)["signed"] == 1798761600.0
    assert (tmp_path / "whole").read_bytes() == b"first second"


@pytest.mark.parametrize(
    ("script", "oldest"),
    [
        ({"written": 990 * DAY, "pins": ["other"]}, 990 * DAY),
        ({"written": 990 * DAY, "pins": ["good"]}, 0),
        ({"written": 1001 * DAY, "pins": ["newest"]}, 970 * DAY),
        ({}, 970 * DAY),
    ],
)
def test_a_new_host_goes_no_further_back_than_its_script(tmp_path, mocker, script, oldest):
    mocker.patch.object(signatures, "newest_date", return_value=NEWEST)
    assert last_good.oldest(script | {"checksum": "newest"}, BootstrapCopy(tmp_path), "good") == oldest


def test_a_host_takes_nothing_older_than_what_it_pulled_or_was_pushed(tmp_path):
    copy = BootstrapCopy(tmp_path)
    copy.current.mkdir(parents=True)
    shutil.copy(SAMPLES / "kept-1.json", copy.current / "kept.json")
    script = {"written": 0, "pins": ["good"]}
    copy.note_pulled(Pulled("bundle", json.loads((SAMPLES / "kept-1.json").read_text()).get("digest"), 900 * DAY))
    assert last_good.oldest(script, copy, "good") == 900 * DAY
    copy.note_pulled(Pulled("bundle", "before a push", 900 * DAY))
    assert last_good.oldest(script, copy, "good") == pytest.approx(time.time(), abs=3600)
