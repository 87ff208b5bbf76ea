from hostagent.agent.engine.events import Output, RunEnded
from hostagent.agent.engine.history import past_runs
from hostagent.agent.engine.journal import Journal


def test_journals_are_bounded_in_number_and_in_size(tmp_path):
    for run in range(60):
        journal = Journal(tmp_path, "config", "tests")
        for _ in range(2000 if run == 59 else 1):
            journal(Output("x" * 4096, step="a"))
        journal.close(RunEnded("ok"))
    kept = sorted((tmp_path / "journal").iterdir())
    assert [int(path.stem) for path in kept] == list(range(11, 61))
    assert 1 << 20 < kept[-1].stat().st_size <= 2 << 20 and "run-ended" in kept[-1].read_text()


def test_runs_that_mattered_outlast_the_journal_within_a_bound(tmp_path, mocker):
    mocker.patch("hostagent.agent.engine.history._LARGEST", 4000)
    for run in range(1, 151):
        Journal(tmp_path, "config", "tests").close(RunEnded("ok" if run % 5 else "changed"))
    numbers = [run["number"] for run in past_runs(tmp_path, 1000, print)]
    assert numbers[:53] == [*range(150, 100, -1), 100, 95, 90] and 5 not in numbers
    assert (tmp_path / "history.jsonl").stat().st_size <= 4000
