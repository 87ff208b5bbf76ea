import shutil

import pytest

from hostagent import Failure
from hostagent.controller.config.inventory import Target, destination
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.reimage import Reimaging, host_of
from hostagent.controller.fleet.reimage_state import ReimageState, Stage, read_entries
from kit.cli import ROOT

HOSTS = ["bot-01", "bot-02", "bot-03"]


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """The sample's command is `true`."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def state(command="true"):
        return ReimageState(tmp_path / "hostagent.toml", command)

    state().path.parent.mkdir()
    shutil.copy(ROOT / "tests/samples/reimage-1.json", state().path)
    return state


@pytest.mark.parametrize(
    ("command", "afresh", "stages"),
    [
        ("true", False, ["done", "wiped", "waiting"]),
        ("true", True, ["waiting", "wiped", "waiting"]),
        ("another image", True, ["waiting", "wiped", "waiting"]),
    ],
)
def test_a_run_goes_on_from_format_1(unfinished, command, afresh, stages):
    state = unfinished(command)
    state.read(HOSTS, afresh=afresh)
    assert [state[host].stage for host in HOSTS] == stages
    assert (state["bot-02"].command != state.digest) == afresh  # so it is wiped once more, when it is back


def test_a_mended_command_wipes_no_finished_host(unfinished):
    with pytest.raises(Failure, match="has re-imaged bot-01 with another command"):
        unfinished("mended").read(HOSTS, afresh=False)
    (state := unfinished("mended")).read(HOSTS[1:], afresh=False)
    assert [state[host].stage for host in HOSTS] == ["done", "wiped", "waiting"]


def test_a_host_whose_command_failed_is_taken_before_any_other(unfinished):
    with (state := unfinished()).kept(["a", "b"], afresh=False):
        state.advance("b", Stage.WAITING)
    (state := unfinished("mended")).read(["a", "b"], afresh=False)
    in_turn = Reimaging(Options(parallel=1), state=state).idle_first([Target("a"), Target("b")])
    assert [target.name for target in in_turn] == ["b", "a"]


def test_finished_hosts_are_remembered_until_the_last_of_their_run_is_done(unfinished):
    for host, remembered in ("bot-02", HOSTS), ("elsewhere", HOSTS), ("bot-03", []):
        with (state := unfinished()).kept([host], afresh=False):
            state.advance(host, Stage.DONE)
        assert list(read_entries(state.path)) == remembered


def test_two_runs_at_once_and_a_damaged_file_are_refused(unfinished):
    with unfinished().kept(HOSTS, afresh=False), pytest.raises(Failure, match="another `reimage`"):
        unfinished().kept(HOSTS, afresh=False).__enter__()
    for damage in "", '{"schema": 1}', '{"schema": 1, "hosts": {"bot-01": {"stage": "done"}}}':
        unfinished().path.write_text(damage)
        with pytest.raises(Failure, match="is damaged"):
            unfinished().read(HOSTS, afresh=False)


def test_the_command_gets_the_bare_name():
    targets = destination("admin@bot-01:2222"), Target("bot-02", "10.0.0.2", "admin")
    assert list(map(host_of, targets)) == ["bot-01", "bot-02"]
