"""Experiments that are interrupted, edited or damaged."""

import json
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from hostagent.controller.experiment.backend import Attempt
from kit import cli
from tests.experiments import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_reordering_the_file_runs_nothing_again(lab):
    command = 'echo "$GPU$A$B" >>started; echo "{\\"saw\\": \\"$GPU\\"}" >"$HOSTAGENT_RESULT"'
    lab.write('matrix = { a = [1], b = [2] }\nmachines = [{ gpu = "x" }]', command)("run")
    lab.write('matrix = { b = [2], a = [1] }\nmachines = [{ gpu = "y" }, { gpu = "x" }]', command)("run")
    assert (lab.folder / "started").read_text().split() == ["x12", "y12"]
    assert [(row["gpu"], row["saw"]) for row in lab("report")["rows"]] == [("y", "y"), ("x", "x")]
    assert "Write `label`" in lab.write('machines = [{ LABEL = "a" }]')("plan", code=1)["error"]


def test_cleanup_keeps_the_log_of_every_attempt(lab):
    lab.write("", 'echo "try $HOSTAGENT_ATTEMPT"')("run")
    lab("run", "--again")
    lab("cleanup")
    assert [log.read_text() for log in sorted(lab.journal.parent.glob("logs/*"))] == ["try 1\n", "try 2\n"]


def test_stop_lets_a_jobs_children_tidy_up_in_whichever_process_group(lab):
    child = 'trap "sleep 0.5; touch tidied; exit" TERM; echo $$ >pid; sleep 60 & wait'
    lab.write("", f"timeout 60 sh -c '{child}'; echo done")("run", "--detach")
    wait_until((lab.folder / "pid").exists)
    assert lab("stop")["counts"] == {"stopped": 1}
    assert (lab.folder / "tidied").exists()
    assert not Path(f"/proc/{int((lab.folder / 'pid').read_text())}/cwd").exists()


def test_a_terminated_worker_ends_its_job_and_starts_no_other(lab):
    lab.write("matrix = { size = [1, 2] }", "echo $$ >>pid; kill $PPID; sleep 60")
    assert ["worker is gone" in job["reason"] for job in lab("run", code=1)["jobs"]] == [True, True]
    assert not Path(f"/proc/{int((lab.folder / 'pid').read_text())}/cwd").exists()


def test_a_result_that_is_no_file_fails_its_job(lab):
    (job,) = lab.write("", 'mkdir "$HOSTAGENT_RESULT"')("run", code=1)["jobs"]
    assert job["reason"] == "its result is not a file that this user can read"


def test_an_interrupted_rerun_names_the_command_that_repeats_nothing(lab):
    running = lab.write("", "touch started; sleep 60").start("run", "--again")
    wait_until((lab.folder / "started").exists)
    running.send_signal(signal.SIGINT)
    assert "the same command without --again resumes" in cli.finish(running, 1).json["error"]
    assert lab("stop")["counts"] == {"stopped": 1}


def test_cleanup_does_not_look_for_the_jobs_of_an_earlier_back_end(lab):
    lab.write("", "true")("run")
    with lab.journal.open("a") as journal:
        print(json.dumps(vars(Attempt("trial-on-aws", 1, "stopped", {"queue": "q"}))), file=journal)
    assert [it["kind"] for it in lab("cleanup")["removed"]] == ["folder"]


def test_slurm_may_not_be_sent_to_another_folder(lab):
    lab.write('backend = "slurm"\nslurm = { options = ["--chdir=/scratch"] }')
    assert "--chdir=/scratch, which hostagent sets" in lab("plan", code=1)["error"]


def test_an_outcome_that_a_power_cut_emptied_fails_only_its_job(lab):
    lab.write("matrix = { size = [1, 3] }")("run")
    lab.forget_answers()
    min(lab.journal.parent.glob("spool/jobs/*/end")).write_text("")
    assert lab("status", code=1)["counts"] == {"succeeded": 1, "failed": 1}
    lab.journal.write_text(lab.journal.read_text().replace("\n", "\n\n?", 1))
    assert "damaged at line 3" in lab("status", code=1)["error"]


def test_removing_the_state_folder_ends_the_run_and_its_jobs(lab):
    running = lab.write("matrix = { size = [1, 2] }", "echo $$ $PPID >>pids; sleep 60").start("run")
    lab.wait_for(queued=1, running=1)
    wait_until((lab.folder / "pids").exists)
    shutil.rmtree((lab.folder / ".hostagent").rename(lab.folder / "gone"))
    assert "was removed" in cli.finish(running, 1, timeout=30).json["error"]
    wait_until(lambda: not any(Path(f"/proc/{it}/cwd").exists() for it in (lab.folder / "pids").read_text().split()))
    assert len((lab.folder / "pids").read_text().splitlines()) == 1 and not (lab.folder / ".hostagent").exists()


def test_the_ranking_is_by_what_was_measured_and_names_who_is_missing(lab):
    command = """case $QPS in 100) echo qps,x; echo 95,1;; 200) echo qps,x; echo 40,1;; *) echo x; echo 1;; esac"""
    lab.write('metric = "qps"\nmatrix = { qps = [100, 200, inf] }', f'{command} >"$HOSTAGENT_RESULT"')("run")
    report = lab.run("report")
    assert re.search(r"qps +result.qps\n100 +95\n200 +40\n(?!inf)", report.stderr)
    assert [bool(re.search(r"no qps.*trial-inf-", note)) for note in report.json["notes"]] == [True]
    json.loads(report.stdout, parse_constant=pytest.fail)


def test_a_number_reaches_the_job_as_typed(lab):
    lab.write(
        "matrix = { py = [3.1, 3.10, 0.00001] }\nmachines = [{ price_per_hour = 3.20, v = 1.50 }]", "echo $PY $V >>seen"
    )
    lab("run")
    assert (lab.folder / "seen").read_text().splitlines() == ["3.1 1.50", "3.10 1.50", "0.00001 1.50"]
    assert lab("status")["counts"] == {"succeeded": 3}


def test_new_resources_or_a_new_timeout_run_the_jobs_again(lab):
    for runs, table in (
        (1, "timeout = 50"),
        (2, "timeout = 60"),
        (3, "timeout = 60\nresources = { vcpus = 1 }"),
        (3, "timeout = 50"),
    ):
        lab.write(table, "echo >>seen")("run")
        assert len((lab.folder / "seen").read_text()) == runs


def test_a_killed_workers_job_is_ended(lab):
    lab.write("", "echo $$ >pid; sleep 1; kill -9 $PPID; timeout 300 sleep 300")("run", code=1)
    deadline = time.monotonic() + 30
    while Path(f"/proc/{int((lab.folder / 'pid').read_text())}/cwd").exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_state_that_lacks_its_keys_is_named(lab):
    lab.write("", "true")("run")
    lab.journal.with_name("experiment.json").write_text('{"schema": 1}')
    assert "experiment.json is damaged: it lacks `experiment`" in lab("status", code=1)["error"]
