import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent import Failure
from hostagent.bench.disturbance import Disturbance
from hostagent.quiet import command, undoing
from hostagent.quiet.child import Outcome
from hostagent.quiet.journal import Journal
from hostagent.quiet.placement import choose
from hostagent.quiet.undoing import Action, Step
from hostagent.system import cpus
from kit.cli import ROOT, hostagent


@given(st.sets(st.integers(0, 300), min_size=1))
def test_a_set_of_cpus_comes_back_from_its_list_and_its_mask(some):
    assert cpus.parse_list(cpus.as_list(some)) == cpus.parse_mask(cpus.as_mask(some)) == some


@pytest.mark.parametrize("text", ["a", "3-1", "1;reboot", "-1", "0-99999999"])
def test_a_bad_list_of_cpus_is_refused(text):
    with pytest.raises(Failure, match="not a list of CPUs"):
        cpus.parse_list(text)


@pytest.mark.parametrize(
    ("count", "allowed", "reserved", "chosen"),
    [
        (None, "0-7", "", "1-3,5-7"),
        (2, "0-7", "", "2-3"),
        (4, "0-7", "", "1-3,7"),
        (7, "0-7", "", "0-3,5-7"),
        (None, "0,4", "", "0,4"),
        (None, "2-3", "", "3"),
        (None, "0,2-4,6-7", "1,5", "1,5"),
        (1, "0,2-4,6-7", "1,5", "1"),
        (3, "0,2-4,6-7", "1,5", "1,3,5"),
    ],
)
def test_the_command_gets_cores_of_its_own_and_the_first_core_last(count, allowed, reserved, chosen):
    found = choose(
        count, cpus.parse_list(allowed), cpus.parse_list(reserved), lambda it: frozenset({it % 4, it % 4 + 4})
    )
    assert cpus.as_list(found) == chosen


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "--run is missing"),
        (["--run", " "], "--run is missing"),
        (["--run", "true", "--cpus", "0"], "1 or more"),
        (["--run", "true", "--cpus", "two"], "1 or more"),
        (["--run", "true", "--cpus", "9999"], "can be used here"),
        (["--run", "true", "--out", "/nowhere/out.json"], "No such file"),
        (["--run", "true", "--cpu", "1"], "unrecognized arguments"),
    ],
)
def test_bad_flags_exit_1_before_anything_is_changed(mocker, capsys, flags, said):
    began = mocker.patch.object(command, "_make_quiet")
    assert command.main(flags) == 1 and said in capsys.readouterr().err and not began.called


def test_no_second_command_follows_quiet_since_sudo_may_allow_only_that():
    assert "unrecognized arguments: roles" in hostagent("quiet", "--dry", "--run", "true", "roles", code=1).stderr
    assert "Would run" in hostagent("quiet", "--dry", "--run", "true").stderr


def test_a_step_that_fails_holds_up_no_other(tmp_path):
    (knob := tmp_path / "knob").write_text("2")
    (tmp_path / "full/inner").mkdir(parents=True)
    journal = Journal(tmp_path / "journal.json")
    journal.note(Step(Action.WRITE, str(knob), "1"), Step(Action.REMOVE_GROUP, str(tmp_path / "full")))
    journal.note(Step(Action.WRITE, str(tmp_path / "gone"), "1"))
    with pytest.raises(Failure, match=r"not everything could be put back: .*full"):
        Journal(tmp_path / "journal.json").undo()
    assert knob.read_text() == "1\n" and sorted(path.name for path in tmp_path.iterdir()) == ["full", "knob"]


def test_the_formats_1(tmp_path, mocker):
    take = mocker.patch.object(undoing.Step, "take", autospec=True)
    shutil.copy(ROOT / "tests/samples/quiet-journal-1.json", tmp_path / "journal.json")
    Journal(tmp_path / "journal.json").undo()
    assert [call.args[0].action for call in take.call_args_list] == list(reversed(Action))
    written = json.loads((ROOT / "tests/samples/quiet-1.json").read_text())
    disturbances = list(map(Disturbance.from_json, written["disturbances"]))
    assert Outcome(0, 4.1, [2, 3], True, disturbances).as_json() == written
