"""The `experiment` commands, on this machine."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from kit import cli
from tests.experiments import Lab

SAMPLES = cli.ROOT / "tests/samples"


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def test_the_references_preset_is_three_jobs_and_planning_makes_nothing(tmp_path):
    plan = cli.hostagent("experiment.plan", "--preset", "inferentia-doe", "--json", cwd=tmp_path).json
    assert [job["env"]["BATCH_SIZE"] for job in plan["jobs"]] == ["2", "4", "8"]
    assert (
        plan["jobs"][0]["env"].items()
        >= {
            "MODEL_FAMILY": "bert",
            "INSTANCE_TYPE": "inf1.2xlarge",
            "PROCESSOR": "inf",
            "PROCESSOR_COUNT": "1",
            "JOB_TYPE": "benchmark",
        }.items()
    )
    assert {it["kind"] for it in plan["resources"] if it["cost"]} == {"compute environment", "bucket", "log streams"}
    assert list(tmp_path.iterdir()) == []


def test_the_life_of_a_local_experiment(lab):
    lab.write("matrix = { size = [1, 2, 3] }")
    assert "Add --backend ssh" in lab("run", "--hosts", "node-1", code=1)["error"]
    assert "has not been run" in lab("status", code=1)["error"]
    lab.check_life(started=(lab.folder / "started").read_text, mend=(lab.folder / "mended").touch)
    lab("cleanup", "--delete-results")
    assert not lab.journal.parent.exists() and (lab.folder / "started").exists()


def test_a_job_that_never_arrived_is_sent_on_resuming(lab):
    lab.write("matrix = { size = [1] }")("run")
    lab.forget_answers()
    shutil.rmtree(lab.journal.parent / "spool")
    (lab.folder / "started").unlink()
    assert lab("run")["counts"] == {"succeeded": 1}
    assert (lab.folder / "started").read_text() == "1\n"


def test_jobs_outlive_an_interrupt_and_stop_ends_them_with_their_children(lab):
    lab.write("matrix = { size = [1, 2, 3] }\nparallel = 2", command="sleep 100 & echo $! >>pids; wait")
    running = lab.start("run")
    lab.wait_for(queued=1, running=2)
    assert "another command is running" in lab("run", code=1)["error"]
    assert "last run on local" in lab("run", "--backend", "slurm", code=1)["error"]
    os.killpg(running.pid, signal.SIGINT)
    assert "the same command resumes" in cli.finish(running, 1).json["error"]
    assert lab("status")["counts"] == {"queued": 1, "running": 2}
    assert lab("stop")["counts"] == {"stopped": 3}
    pids = (lab.folder / "pids").read_text().split()
    assert len(pids) == 2 and not any(Path(f"/proc/{pid}/cwd").exists() for pid in pids)


def test_a_timeout_a_missing_program_and_a_killed_worker_are_failures(lab):
    (job,) = lab.write("timeout = 1", command="sleep 100")("run", code=1)["jobs"]
    assert job["reason"] == "ran past its timeout of 1 s"
    (job,) = lab.write("", command=["./absent"])("run", code=1)["jobs"]
    assert "could not start: ./absent" in job["reason"]
    (job,) = lab.write("", command="kill -9 $PPID")("run", code=1)["jobs"]
    assert "worker is gone" in job["reason"]


def test_the_report_keeps_every_machines_rows_and_ranks_them(lab):
    command = """printf 'batch_size,throughput,note\\n%s,%s,=<b>\\n' "$FORCED" "$SPEED" >"$HOSTAGENT_RESULT" """
    lab.write(
        """
        metric = "throughput"
        matrix = { batch_size = [2] }
        machines = [
          { instance_type = "small", speed = 10, forced = 2, price_per_hour = 0.5 },
          { instance_type = "large", speed = 30, forced = 4, price_per_hour = 3 },
          { instance_type = "broken", speed = "1,2", forced = 2 },
        ]
        """,
        command,
    )("run")
    began, run = time.strftime("%Y%m%d"), lab.run("report", code=1)
    small, large, broken = run.json["rows"]
    assert (small["throughput"], large["throughput"], large["batch_size"], large["result.batch_size"]) == (10, 30, 2, 4)
    assert "line 2 has 4 cells under 3 headings" in broken["job_error"] and "result.batch_size" not in small
    assert re.search(r"large .* 30 +10\.0\nsmall .* 10 +20\.0\n", run.stderr)
    assert run.json["csv"] >= f"trial-report-{began}" and "'=<b>" in (lab.folder / run.json["csv"]).read_text()
    assert "=&lt;b&gt;" in (lab.folder / run.json["html"]).read_text()
    assert lab("report", code=1)["csv"] != run.json["csv"]


def test_a_metric_that_is_no_number_is_named(lab):
    command = """echo "{\\"speed\\": \\"$SPEED\\"}" >"$HOSTAGENT_RESULT" """
    lab.write(
        'metric = "speed"\nmatrix = { speed_as_written = ["12.5", "1,250"] }',
        command.replace("$SPEED", "$SPEED_AS_WRITTEN"),
    )("run")
    report = lab("report", code=1)
    assert report["rows"][0]["speed"] == 12.5 and ['is "1,250"' in it for it in report["problems"]] == [True]


def test_the_second_preset_runs_the_benchmark_on_each_row(lab):
    text = (cli.ROOT / "hostagent/controller/config/presets/which-machine.toml").read_text()
    quick = text.replace('"4G"', '"4M"').replace(
        "hostagent bench --dir",
        "hostagent bench --block-size 1M --engine posix --threads 1 --repeats 1 --seconds 0.01 --dir",
    )
    (lab.folder / "hostagent.toml").write_text(re.sub(r'.*"g[56]\.xlarge".*\n', "", quick))
    lab("run", "--backend", "local")
    rows = lab("report")["rows"]
    assert [(row["instance_type"], row["verified"], row["mib_per_s"] > 0) for row in rows] == [
        ("m6i.xlarge", True, True),
        ("g4dn.xlarge", True, True),
    ]


def test_a_state_folder_of_format_1_still_opens(lab):
    shutil.copytree(SAMPLES / "experiment-1", lab.journal.parent)
    lab.write("")
    assert lab("status", code=1)["counts"] == {"succeeded": 1, "failed": 1}
    assert [row.get("speed") for row in lab("report", code=1)["rows"]] == [10, None]
    state = lab.journal.with_name("experiment.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"schema": 2}))
    assert "newer hostagent" in lab("status", code=1)["error"]


def test_jobs_run_again_when_their_script_is_edited(lab):
    (script := lab.folder / "job.sh").write_text("echo old >>started")
    lab.write("", command="sh job.sh")("run")
    lab("run")
    script.write_text("echo new >>started")
    assert lab("run")["counts"] == {"succeeded": 1} and (lab.folder / "started").read_text() == "old\nnew\n"
