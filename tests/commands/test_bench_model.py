"""`bench --model`. safetensors runs for real; the other libraries do where PyTorch and they are installed."""

import csv
import importlib.util
import json
import mmap
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from safetensors import safe_open

from hostagent.bench.model.case import ModelCase
from hostagent.bench.model.files import read_model
from hostagent.bench.model.loaders import OWN
from hostagent.bench.model.runner import ModelRunner
from hostagent.bench.request import Request
from hostagent.bench.storage.places import examine_folder
from hostagent.bench.storage.sampling import WrongData
from hostagent.bench.suite import run_suite
from kit import cli
from tests.models import MIB, flip_a_byte, in_children, spoil_safetensors, write_model, write_shard


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "it's a $model")


def bench(path, *flags, code=0, repeats=1):
    quick = "--target", "host", "--repeats", str(repeats), "--seconds", "0.01"
    return cli.hostagent("bench", "--model", path, *quick, *flags, code=code)


def on_a_disk(folder):
    if not examine_folder(str(folder)).counts_io:
        pytest.skip("the test's folder is not on a local disk")


def test_a_sharded_model_loads_cold_and_from_the_page_cache_and_is_only_read(model):
    on_a_disk(model)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in model.iterdir()}
    document = bench(model, "--json", repeats=2).json
    (result,), size = document["results"], read_model(str(model)).size
    released = json.loads((cli.ROOT / "tests/samples/result-1.json").read_text())["results"][0]
    assert released.keys() <= result.keys()
    expected = {"case": "model_load", "engine": "hostagent", "tensors": 8, "size": size, "verified": True}
    assert result.items() >= (expected | {"source": "device", "data_path": "host", "window": None}).items()
    assert result["cached"]["source"] == "page-cache"
    for figures, verdict in zip((result, result["cached"]), document["verdicts"], strict=True):
        assert figures["mib_per_s"] * figures["seconds"] == pytest.approx(size / MIB, rel=0.01)
        assert figures["share_of_limit"] == pytest.approx(figures["mib_per_s"] / verdict["storage_mib_per_s"], abs=0.02)
        assert len(figures["samples"]) == 2 and "Doubtful" not in verdict["text"]
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in model.iterdir()} == before


def test_a_tmpfs_has_one_figure():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        document = bench(write_model(Path(folder)), "--json").json
    assert [(result["source"], result["cached"]) for result in document["results"]] == [("memory", None)]
    assert "from a tmpfs" in document["verdicts"][0]["text"]


def test_every_loader_is_verified_or_says_why_not_and_the_best_can_be_pasted(model):
    document = bench(model, "--loader", "all", "--json").json
    results = {(result["engine"], result["backend"]): result for result in document["results"]}
    modules = {"fastsafetensors": "fastsafetensors", "runai": "runai_model_streamer"}
    assert {key: result["status"] for key, result in results.items()} == {
        **dict.fromkeys([("hostagent", None), ("safetensors", "mmap"), ("safetensors", "pread")], "ok"),
        **{(name, None): "ok" if importlib.util.find_spec(it) else "unavailable" for name, it in modules.items()},
        ("instanttensor", None): "unavailable",
    }
    assert all(result["verified"] or result["reason"] for result in results.values())
    for verdict in document["verdicts"]:
        pasted = subprocess.run([sys.executable, "-c", verdict["best"]["python"] + "\nprint(len(tensors))"], stdout=-1)
        assert pasted.stdout == b"8\n"
        assert not verdict["best"]["vllm"] or str(model) in shlex.split(verdict["best"]["vllm"])


def test_a_dry_run_lists_the_loaders(model):
    lines = bench(model, "--loader", "runai,auto", "--dry").stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [["model_load", "hostagent"], ["model_load", "runai"]]


def test_a_loader_that_is_named_and_cannot_run_fails_the_run(model):
    assert "instanttensor unavailable: " in bench(model, "--loader", "instanttensor", code=1).stdout


@pytest.mark.skipif(bool(importlib.util.find_spec("torch")), reason="PyTorch is installed")
def test_only_hostagent_loads_bfloat16_without_pytorch(tmp_path):
    path = write_shard(tmp_path / "m.safetensors", {"a": ("BF16", [100])})
    own, other, _ = bench(path, "--loader", "all", "--json").json["results"][:3]
    assert own["verified"] and other["status"] == "unavailable" and "PyTorch for BF16" in other["reason"]


@pytest.mark.parametrize(
    ("harm", "said", "verified"),
    [
        ('tensors["odd"][4098] ^= 1', "1 of the 8 tensors did not match the files: `odd`.", False),
        ('tensors["left"], tensors["right"] = tensors["right"], tensors["left"]', "`left`, `right`.", False),
        ('del tensors["empty"]; tensors["left"] = tensors["left"].reshape(32, 128)', "`empty`, `left`.", False),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "SIGSEGV", None),
    ],
    ids=["a byte", "a swap", "a loss and a shape", "a crash"],
)
def test_a_loader_that_goes_wrong_gets_no_figure_and_the_others_do(model, tmp_path, monkeypatch, harm, said, verified):
    spoil_safetensors(monkeypatch, tmp_path / "site", harm)
    document = bench(model, "--loader", "safetensors,hostagent", "--json", code=1).json
    own, *spoilt = document["results"]
    assert own["verified"] and len(spoilt) == 2 and not any(verdict["best"] for verdict in document["verdicts"])
    for result in spoilt:
        assert (result["status"], result["mib_per_s"], result["seconds"]) == ("failed", None, None)
        assert result["verified"] is verified and said in result["reason"]


def test_hostagents_own_load_gets_no_figure_for_wrong_bytes(model):
    with ModelRunner(ModelCase(path=str(model), target="host", seconds=0.01)) as runner:
        runner.sample(OWN, cached=True)
        flip_a_byte(runner.model.shards[1].path, 2 * MIB)
        with pytest.raises(WrongData, match="`head`"):
            runner.sample(OWN, cached=True)


def test_a_model_larger_than_the_window_goes_through_it_and_says_so(model):
    document = bench(model, "--window", "5M", "--loader", "auto,safetensors", "--json").json
    assert [(result["verified"], result["window"]) for result in document["results"]] == [(True, 5 * MIB)] * 3
    assert "window of 5 MiB, and was loaded in 2 parts" in document["verdicts"][0]["text"]
    own, other, _ = bench(model, "--window", "4M", "--loader", "auto,safetensors", "--json", code=1).json["results"]
    assert own["verified"] and other["status"] == "unavailable" and "larger than the window" in other["reason"]


def test_a_model_larger_than_a_stand_in_gpu_is_loaded_into_it(tmp_path, monkeypatch, mocker):
    path = write_shard(tmp_path / "m.safetensors", {"a": ("U8", [17 * MIB]), "b": ("F32", [MIB])})
    stand_in = f"""
        import sys; sys.path.insert(1, {str(cli.ROOT)!r})
        from hostagent.bench.storage.core import gpu
        from tests.stand_in_gpu import StandInGpu
        gpu.Gpu = lambda number: StandInGpu()
    """
    in_children(monkeypatch, tmp_path / "site", stand_in)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    mocker.patch("hostagent.bench.storage.admission.find_gpus").return_value = [
        {"driver": "1", "pci": "none", "pcie_width": 16}
    ]
    clock = mocker.patch("hostagent.bench.model.runner.time", wraps=time)
    case = ModelCase(path=str(path), loaders=("all",), repeats=1, seconds=0.01)
    document = run_suite(["model_load"], [], print, model=case)
    clock.sleep.assert_any_call(pytest.approx(12 * MIB / (100 << 30)))  # for the GPU to get over the freed window
    own, *others = document["results"]
    assert own.items() >= {"verified": True, "gpu": 0, "data_path": "bounce", "window": 12 * MIB}.items(), own["reason"]
    assert {result["status"] for result in others} == {"unavailable"}
    assert all(verdict["copy_mib_per_s"] > 0 and "in 2 parts" in verdict["text"] for verdict in document["verdicts"])


def test_a_cold_figure_is_doubted_when_the_pages_cannot_be_dropped(tmp_path):
    on_a_disk(tmp_path)
    path = write_shard(tmp_path / "m.safetensors", {"a": ("U8", [8 * MIB])})
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ):
        document = bench(path, "--loader", "safetensors", "--json").json
    assert document["results"][0]["source"] == "page-cache"
    assert "a process may have the files mapped" in document["verdicts"][0]["text"]


def test_results_go_into_a_report_and_meet_a_floor(model, tmp_path):
    storage = (
        "--probe",
        "storage",
        "--dir",
        tmp_path,
        "--size",
        "4M",
        "--block-size",
        "1M",
        "--log-dir",
        tmp_path / "logs",
    )
    shown = bench(model, *storage, "--loader", "auto,safetensors", "--out", f"{tmp_path}/out/").stdout
    assert "seq_1m" in shown and "safetensors (pread)" in shown and "load_file(" in shown
    assert len(os.listdir(tmp_path / "logs/aio_perf_sweep")) == 1
    report = cli.hostagent("report", tmp_path / "out", "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html")
    assert "model_load (safetensors, pread)" in report.stdout and "fastest library" in (tmp_path / "r.html").read_text()
    rows = [row for row in csv.DictReader((tmp_path / "r.csv").open()) if row["case"] == "model_load"]
    assert [row["engine"] for row in rows if float(row["mib_per_s"])] == ["hostagent", "safetensors", "safetensors"]
    document = json.loads(next((tmp_path / "out").iterdir()).read_text())
    document["results"] = [row | {"disturbances": []} for row in document["results"]]  # by other tests
    complaints = [
        Request("/d", 4 * MIB, "auto", "host", [], 1, {"model_load": floor}, model=str(model)).complaints(document)
        for floor in (0.001, 1e9)
    ]
    assert not complaints[0] and "below its floor" in complaints[1][0]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--model", "MODEL/none"], "there is no "),
        (["--model", ""], "--model is empty"),
        (["--model", "MODEL", "--loader", "safetensor"], "Did you mean `safetensors`"),
        (["--model", "MODEL", "--window", "1K"], "too small"),
        (["--model", "MODEL", "--repeats", "1,2"], "is a list"),
        (["--model", "MODEL", "--gpu", "99"], "no GPU 99"),
        (["--model", "MODEL", "--dir", "/tmp"], "Add storage to --probe"),
        (["--loader", "all"], "Add --model"),
        (["--probe", "model_load"], "needs a model"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_measured(model, flags, said):
    run = cli.hostagent("bench", *(flag.replace("MODEL", str(model)) for flag in flags), "--json", code=1)
    assert said in run.stderr and run.json["results"] == []


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", pytest.param("facebook/bart-large-cnn", marks=pytest.mark.slow)]
)
def test_a_real_model_loads_as_the_hugging_face_cache_lays_it_out(name):
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(name, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    tensors = len(safe_open(path, "numpy").keys())
    results = bench(path.parents[2], "--loader", "all", "--json").json["results"]
    assert [(result["verified"], result["tensors"]) for result in results[:3]] == [(True, tensors)] * 3
