"""The `sweep` and `tune` commands."""

import json
import os
import signal
import time

import pytest

from hostagent.bench.storage import kernel
from kit import cli

SMALL = ["--size", "4M", "--seconds", "0.01", "--repeats", "1", "--target", "host", "--json"]


GRID = ["--block-size", "128K,1M", "--queue-depth", "2,4"]


needs_libaio = pytest.mark.skipif(not kernel.works("libaio"), reason="libaio does not work here")


def test_the_default_grid():
    cases = cli.hostagent("sweep", "--dry", "--json").json["cases"]
    assert len(cases) == 40 and {(case["engine"], case["op"]) for case in cases} == {("libaio", "write")}
    assert {case["queue_depth"] for case in cases} == {8, 16, 32, 64, 128}
    assert {case["block_size"] >> 10 for case in cases} == {128, 256, 512, 1024, 2048, 4096, 8192, 16384}


@needs_libaio
def test_deepspeeds_logs_and_the_heat_map_and_nobody_elses_files(tmp_path):
    logs = tmp_path / "aio_perf_sweep"
    logs.mkdir()
    (theirs := logs / "write_block_overlap_t1_p1_d2_bs1M.txt").write_text("theirs")
    (tmp_path / "data").write_text("precious")
    for _ in range(2):
        run = cli.hostagent("sweep", *SMALL, *GRID, "--dir", tmp_path, "--log-dir", tmp_path, cwd=tmp_path)
    assert (theirs.read_text(), (tmp_path / "data").read_text()) == ("theirs", "precious")
    assert len(os.listdir(tmp_path / "hostagent-results")) == 2 and len(os.listdir(logs)) == 4
    lines = dict(
        line.split(" = ") for line in (logs / "write_block_overlap_t1_p1_d2_bs128K.txt").read_text().splitlines()[1:]
    )
    (speed, unit), latency = lines["E2E Write Speed"].split(), float(lines["E2E Write Latency"].removesuffix(" sec"))
    assert (float(speed) * 1024, unit) == (pytest.approx(run.json["results"][0]["mib_per_s"], abs=0.01), "GB/sec")
    assert float(speed) * latency * 1024 == pytest.approx(4, rel=0.01)
    assert "by block size and queue depth" in run.stderr and "#" in run.stderr and "3 of 4 cases, about" in run.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.usefixtures("no_other_benchmark")
def test_an_interrupted_sweep_keeps_its_results_and_resumes(tmp_path, number):
    out = tmp_path / "out.json"
    flags = [
        "--size",
        "4M",
        "--target",
        "host",
        "--json",
        "--dir",
        tmp_path,
        "--out",
        out,
        "--engine",
        "posix",
        "--op",
        "read",
    ]
    flags += ["--block-size", "1M", "--repeats", "1", "--seconds"]
    process = cli.start("sweep", *flags, "0.01,2")
    assert process.stderr.readline().startswith("1 of 2 cases")
    process.send_signal(number)
    assert cli.finish(process).code != 0
    (kept,) = json.loads(out.read_text())["results"]
    assert "unfinished sweep of other cases" in cli.hostagent("sweep", *flags, "0.01", code=1).stderr
    assert "unfinished sweep" in cli.hostagent("bench", *flags, "0.01", code=1).stderr
    resumed = cli.hostagent("sweep", *flags, "0.01,2").json
    assert resumed["finished"] and resumed["results"][0] == kept and len(resumed["results"]) == 2
    assert os.listdir(tmp_path) == ["out.json"]


def test_default_settings_that_do_not_fit_the_file_are_left_out():
    cases = cli.hostagent("tune", "--size", "1M", "--dry", "--json").json["cases"]
    assert max(case["block_size"] * case["threads"] for case in cases) == 1 << 20


def test_a_sweep_names_what_the_race_chose(tmp_path):
    run = cli.hostagent("sweep", *SMALL, *GRID, "--engine", "auto", "--dir", tmp_path, cwd=tmp_path)
    best = max(run.json["results"], key=lambda result: result["mib_per_s"])
    assert f"with --engine {best['engine']} " in run.stderr


def test_a_sweep_checks_the_environment_first(tmp_path):
    run = cli.hostagent("sweep", *SMALL, code=1, cwd=tmp_path, env={"CC": "false"})
    assert "compiler:" in run.stderr and os.listdir(tmp_path) == []


@needs_libaio
def test_tune_measures_its_winner_again_and_gives_three_forms(tmp_path):
    document = cli.hostagent("tune", *SMALL, *GRID, "--threads", "2", "--dir", tmp_path).json
    read, write = document["results"]
    assert (read["op"], write["op"], read["verified"], write["verified"]) == ("read", "write", True, True)
    assert document["best"]["deepspeed"] == {
        "aio": {
            "block_size": read["block_size"],
            "queue_depth": read["queue_depth"],
            "intra_op_parallelism": 2,
            "single_submit": False,
            "overlap_events": True,
            "use_gds": False,
        }
    }
    assert document["best"]["kvikio"]["KVIKIO_TASK_SIZE"] == str(read["block_size"])
    (again,) = cli.hostagent("bench", *document["best"]["flags"], "--dry", "--json").json["cases"]
    assert all(again[name] == read[name] for name in ("engine", "block_size", "queue_depth", "threads"))


def test_no_sample_starts_before_its_slot(tmp_path):
    start = time.time() + 2
    flags = ["--start-at", start, "--slot", "0.3", "--engine", "posix", "--threads", "1", "--block-size", "4K,1M"]
    first, second = cli.hostagent("bench", *SMALL, "--dir", tmp_path, *flags).json["results"]
    assert first["began"][0] >= start - 0.01 and second["began"][0] >= start + 0.59
