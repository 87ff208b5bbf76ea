"""The `bench` command."""

import json
import os
import signal
import time

import psutil
import pytest

from hostagent.bench.storage.places import examine_folder
from kit import cli

SMALL = ["--size", "16M", "--target", "host", "--json"]


def bench(*flags, code=0):
    return cli.hostagent("bench", *SMALL, "--seconds", "0.01", *flags, code=code)


def test_the_default_cases_give_a_whole_result_file(tmp_path):
    document = bench("--dir", tmp_path, "--out", tmp_path / "out.json").json
    assert os.listdir(tmp_path) == ["out.json"] and json.loads((tmp_path / "out.json").read_text()) == document
    assert document["host"]["storage"][0]["path"] == str(tmp_path)
    assert [result["case"] for result in document["results"]] == ["seq_4m", "rand_64k", "rand_4k"]
    for result in document["results"]:
        assert (result["status"], result["verified"], result["data_path"], len(result["samples"])) == (
            "ok",
            True,
            "host",
            6,
        )
        assert result["ci95"][0] <= result["mib_per_s"] <= result["ci95"][1]
        assert result["iops"] == pytest.approx(result["mib_per_s"] * 2**20 / result["block_size"], rel=0.01, abs=1)
        assert 0 < result["latency_us"]["p50"] <= result["latency_us"]["p99"]


@pytest.mark.usefixtures("no_other_benchmark")
def test_a_closed_pipe_loses_no_result(tmp_path):
    process = cli.start(
        "bench", "--size", "4M", "--seconds", "0.01", "--repeats", "1", "--target", "host", "--out", tmp_path / "r"
    )
    process.stdout.close()
    process.wait()
    assert len(json.loads((tmp_path / "r").read_text())["results"]) == 3


def test_the_source_is_observed(tmp_path):
    if not examine_folder(str(tmp_path)).counts_io:
        pytest.skip("the test's folder is not on a local disk")

    def source(*flags):
        return bench("--block-size", "1M", "--engine", "posix", *flags).json["results"][0]["source"]

    with open(tmp_path / "holes", "wb") as holes:
        holes.truncate(16 << 20)
    assert [source("--dir", tmp_path), source("--dir", "/dev/shm"), source("--file", holes.name)] == [
        "device",
        "memory",
        "memory",
    ]


def test_an_existing_file_is_only_read(tmp_path):
    (path := tmp_path / "mine").write_bytes(content := os.urandom((16 << 20) + 5))
    assert bench("--file", path).json["results"][0]["verified"]
    assert "only ever read" in bench("--file", path, "--op", "write", code=1).stderr
    assert "is not a result file" in bench("--out", path, code=1).stderr
    assert path.read_bytes() == content


def test_an_engine_that_cannot_run_says_why_and_fails_only_if_named(tmp_path):
    (result,) = bench("--engine", "kvikio", "--block-size", "1M", code=1).json["results"]
    assert (result["status"], result["mib_per_s"]) == ("unavailable", None) and "GPU" in result["reason"]
    statuses = {
        result["engine"]: result["status"] for result in bench("--engine", "all", "--block-size", "1M").json["results"]
    }
    assert (statuses["posix"], statuses["kvikio"]) == ("ok", "unavailable")


def busy_worker(process):
    for _ in range(1200):
        for child in psutil.Process(process.pid).children():
            if child.num_threads() > 1:
                return child
        time.sleep(0.05)
    raise AssertionError("no worker started")


def test_a_crash_costs_one_result(tmp_path):
    flags = ["--engine", "posix", "--threads", "1", "--block-size", "1M", "--repeats", "1", "--seconds", "60,0.01"]
    process = cli.start("bench", *SMALL, "--dir", tmp_path, *flags)
    busy_worker(process).send_signal(signal.SIGSEGV)
    crashed, later = cli.finish(process, code=1).json["results"]
    assert "SIGSEGV" in crashed["reason"] and later["status"] == "ok"
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_leaves_no_file_and_no_worker(tmp_path, number):
    process = cli.start("bench", *SMALL, "--dir", tmp_path, "--engine", "posix", "--threads", "1", "--seconds", "60")
    worker = busy_worker(process)
    process.send_signal(number)
    run = cli.finish(process)
    assert number == signal.SIGKILL or (run.code, run.json["results"][0]["reason"]) == (1, "interrupted.")
    for _ in range(200):
        if not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.05)
    else:
        raise AssertionError("the worker lives on")
    assert os.listdir(tmp_path) == []
