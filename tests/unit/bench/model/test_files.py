"""Finding a model's files, and refusing what is not one."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from hostagent import Failure
from hostagent.bench.model.files import read_model
from tests.models import FIRST, header_bytes, write_model, write_shard

A, B = {"a": ("F32", [4])}, {"b": ("F16", [2, 3])}
INDEX, ONE, TWO = "model.safetensors.index.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def names(path):
    return [os.path.basename(shard.path) for shard in read_model(str(path)).shards]


def refusal(path):
    with pytest.raises(Failure) as caught:
        read_model(str(path))
    assert caught.value.fix
    return str(caught.value)


@pytest.mark.parametrize("padding", [0, 3])
def test_each_tensor_is_where_the_safetensors_library_finds_it(tmp_path, padding):
    path = write_shard(tmp_path / "m.safetensors", FIRST, padding)
    (shard,), content = read_model(str(path)).shards, path.read_bytes()
    with safe_open(path, "numpy") as theirs:
        expected = {name: theirs.get_tensor(name).tobytes() for name in theirs.keys()}  # noqa: SIM118
    assert {tensor.name: content[tensor.start : tensor.end] for tensor in shard.tensors} == expected


def test_a_folder_its_index_and_its_bare_shards_are_the_same_model(tmp_path):
    model = read_model(str(write_model(tmp_path, (A, B))))
    assert (model.tensors, model.size) == (2, 28)
    assert names(tmp_path) == names(tmp_path / INDEX) == [ONE, TWO]
    (tmp_path / INDEX).unlink()
    assert names(tmp_path) == [ONE, TWO] and names(tmp_path / TWO) == [TWO]


def test_a_hugging_face_cache_is_followed_to_its_blobs(tmp_path):
    snapshot = write_model(tmp_path / "snapshots/new", (A, B))
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(tmp_path / f"blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")
    assert names(tmp_path) == names(snapshot) == names(snapshot / INDEX) == [ONE, TWO]
    write_shard(tmp_path / "snapshots/old/model.safetensors", A)
    assert "2 revisions" in refusal(tmp_path)
    (tmp_path / "refs").mkdir()
    (tmp_path / "refs/main").write_text("new\n")
    assert names(tmp_path) == [ONE, TWO]
    (tmp_path / "blobs/1").unlink()
    assert f"{TWO} is a link to ../../blobs/1, which is gone" in refusal(tmp_path)


def test_one_of_several_copies_is_taken_and_the_rest_are_named(tmp_path):
    for name, tensors in ("model", A), ("model.fp16", A), ("consolidated", B):
        write_shard(tmp_path / f"{name}.safetensors", tensors)
    (tmp_path / "._model.safetensors").write_bytes(b"\0\5\x16\7 what macOS adds")
    assert names(tmp_path) == ["model.safetensors"]
    assert read_model(str(tmp_path)).left_out == ["consolidated.safetensors", "model.fp16.safetensors"]
    write_shard(tmp_path / "mine.safetensors", A)
    assert "hold `a`, so they are not one model" in refusal(tmp_path)
    assert names(write_model(tmp_path, (A, B))) == [ONE, TWO]


def test_shards_may_be_counted_from_zero(tmp_path):
    write_shard(tmp_path / "model-00000-of-00002.safetensors", A)
    assert "a shard is missing" in refusal(tmp_path)
    write_shard(tmp_path / ONE, B)
    assert len(names(tmp_path)) == 2


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(tmp_path, indexed):
    (write_model(tmp_path, (A, B)) / TWO).unlink()
    if not indexed:
        (tmp_path / INDEX).unlink()
    assert f"a shard is missing from {tmp_path}: {TWO}" in refusal(tmp_path)


def test_a_download_cut_anywhere_is_called_that(tmp_path):
    whole = (path := write_shard(tmp_path / "m.safetensors", A)).read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert "is cut short" in refusal(path)


def tensor(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"GGUF\3\0\0\0" + bytes(50), "a GGUF file"),
        (b"PK\3\4" + bytes(50), "PyTorch checkpoint"),
        (b"<!DOCTYPE html><html>Sign in</html>", "a web page"),
        (bytes(4096), "not a safetensors file"),
        ((200_000_000).to_bytes(8, "little") + b"{}", "not a safetensors file"),
        ((4).to_bytes(8, "little") + b"{\xff\xff}", "damaged header"),
        (header_bytes({}), "no tensor"),
        (header_bytes({"a": tensor()}) + b"123", "1 bytes after its last tensor"),
        (header_bytes({"a": tensor("F32")}) + b"12", "not the size of F32 [2]"),
        (header_bytes({"a": tensor(), "b": tensor(offsets=(1, 3))}) + b"123", "`b` does not start where"),
        (header_bytes({"a": tensor(offsets=(1, 3))}) + b"123", "`a` does not start where"),
        (header_bytes({"a": tensor(offsets=(2, 0))}), "lacks a proper"),
        (header_bytes({"a": tensor(shape=(-1, -2))}) + b"12", "lacks a proper"),
        (header_bytes({"a": 5}), "lacks a proper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_refused_with_its_cause(tmp_path, content, said):
    (tmp_path / "model.safetensors").write_bytes(content)
    assert said in refusal(tmp_path)


@pytest.mark.parametrize(
    ("index", "said"),
    [
        ({"weight_map": {"a": "../outside.safetensors"}}, "outside its folder"),
        ({"weight_map": {"a": "/etc/hostname"}}, "outside its folder"),
        ({"weight_map": {"a": TWO}}, f"puts `a` in {TWO}, which does not have it"),
        ({"weight_map": {"a": ""}}, "not a regular file"),
        ({"weight_map": {"a": "x\0"}}, "not an index"),
        ({"weight_map": {"a": 1}}, "not an index"),
        ({"weight_map": {}}, "no tensor"),
        ([], "not an index"),
        ('{"weight_map": {"a', "not JSON"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(tmp_path, index, said):
    write_shard(tmp_path / "outside.safetensors", A)
    folder = write_model(tmp_path / "model", (A, B))
    (folder / INDEX).write_text(index if isinstance(index, str) else json.dumps(index))
    assert said in refusal(folder)


def test_an_index_saved_on_windows_reads_the_same(tmp_path):
    index = write_model(tmp_path, (A, B)) / INDEX
    index.write_text(json.dumps(json.loads(index.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    assert names(tmp_path) == [ONE, TWO]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("pytorch_model.bin", "has PyTorch .bin files"),
        ("llama.Q4_K_M.gguf", "has GGUF files"),
        ("config.json", "no .safetensors file"),
        ("unet/model.safetensors", "Give one of its folders"),
    ],
)
def test_a_folder_without_a_model_says_what_it_has(tmp_path, name, said):
    write_shard(tmp_path / name, A)
    assert said in refusal(tmp_path)


def test_a_path_that_is_absent_or_a_pipe_is_refused_at_once(tmp_path):
    assert "downloads no model" in refusal(tmp_path / "openai-community/gpt2")
    os.mkfifo(tmp_path / "model.safetensors")
    assert "not a regular file" in refusal(tmp_path)


@given(st.data())
def test_any_damage_to_a_header_gives_a_model_or_a_message(tmp_path_factory, data):
    path = write_shard(tmp_path_factory.getbasetemp() / "damaged.safetensors", A | B)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        assert read_model(str(path)).size == 28
    except Failure as failure:
        assert str(path) in failure.cause


def test_an_index_may_pick_one_of_two_copies(tmp_path):
    assert read_model(str(write_model(tmp_path, (A, A | B | {"c": B["b"]})))).tensors == 3
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"a": ONE, "b": TWO, "c": TWO}}))
    assert names(tmp_path) == [ONE, TWO] and read_model(str(tmp_path)).tensors == 3
    (tmp_path / INDEX).unlink()
    assert "index" in refusal(tmp_path)
