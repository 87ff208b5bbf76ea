"""From the path that a user gave to the files of one model."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from hostagent.base.errors import Failure

from .shard import CONVERT, Shard, first_bytes, read_shard

_LONGEST_INDEX = 1 << 30
_USUAL_FILE, _USUAL_INDEX = "model.safetensors", "model.safetensors.index.json"
# Beside the usual file, these hold the same weights again.
_OTHER_COPIES = ("model.*.safetensors", "consolidated*.safetensors")
_NUMBERED = re.compile(r"(.*-)([0-9]{1,6})(-of-([0-9]{1,6})\.safetensors)")
_OTHER_FORMATS = {".bin": "PyTorch .bin", ".pt": "PyTorch .pt", ".pth": "PyTorch .pth", ".gguf": "GGUF"}


@dataclass(frozen=True)
class Model:
    path: str
    shards: Sequence[Shard]
    # The folder's other safetensors files.
    left_out: Sequence[str] = ()

    @property
    def tensors(self) -> int:
        """An index may pick one of several copies. Every loader reads them all."""
        return len({tensor.name for shard in self.shards for tensor in shard.tensors})

    @property
    def size(self) -> int:
        """The tensors' bytes."""
        return sum(tensor.end - tensor.start for shard in self.shards for tensor in shard.tensors)


def read_model(given: str) -> Model:
    # Links stay as they are: in a Hugging Face cache, only the link has the name and the neighbours.
    path = Path(os.path.abspath(given))
    try:
        os.lstat(path)
        if path.is_dir():
            folder = _snapshot(path)
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
            shards = _of_folder(folder, names)
            others = set(_matching(names, "*.safetensors")) - {os.path.basename(shard.path) for shard in shards}
        else:
            shards, others = _of_index(path) if path.suffix == ".json" else [read_shard(str(path))], set()
    except FileNotFoundError as error:
        fix = "Give a .safetensors file, its index, or their folder. hostagent downloads no model."
        raise Failure(f"there is no {error.filename}.", fix) from None
    except OSError as error:
        fix = "Check the path, and that this user may read it and enter each folder on the way."
        raise Failure(f"cannot read {error.filename or path}: {error.strerror}.", fix) from None
    if not (model := Model(str(path), shards, sorted(others))).size:
        raise Failure(f"{path} holds no tensor with any bytes.", "Give another model.")
    return model


def _matching(names: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _snapshot(folder: Path) -> Path:
    """In a Hugging Face cache, a model's folder stands for its revision `main`, or its only one."""
    if not {"snapshots", "blobs"} <= set(os.listdir(folder)):
        return folder
    snapshots, main = sorted((folder / "snapshots").iterdir()), folder / "refs/main"
    if len(snapshots) > 1 and main.is_file():
        snapshots = [each for each in snapshots if os.fsencode(each.name) == main.read_bytes().strip()] or snapshots
    if len(snapshots) > 1:
        raise Failure(f"{folder} holds {len(snapshots)} revisions.", f"Give one: {_listed(snapshots)}.")
    return snapshots[0] if snapshots else folder


def _of_folder(folder: Path, names: Sequence[str]) -> list[Shard]:
    indexes = [_USUAL_INDEX] if _USUAL_INDEX in names else _matching(names, "*.safetensors.index*.json")
    if len(indexes) > 1:
        raise Failure(f"{folder} holds several models.", f"Give the index of one: {_listed(indexes)}.")
    if indexes:
        return _of_index(folder / indexes[0])
    files = _matching(names, "*.safetensors")
    if not files:
        raise _nothing_to_load(folder, names)
    if _USUAL_FILE in files:
        files = [name for name in files if not _matching([name], *_OTHER_COPIES)]
    numbered = filter(None, map(_NUMBERED.fullmatch, files))
    for prefix, width, suffix, count in {(it[1], len(it[2]), it[3], int(it[4])) for it in numbered}:
        # Some publishers count from 0, and then the last number may or may not be the count.
        last = count - (f"{prefix}{0:0{width}}{suffix}" in files)
        _require_shards(folder, [f"{prefix}{number:0{width}}{suffix}" for number in range(1, last + 1)])
    shards = [read_shard(str(folder / name)) for name in files]
    _refuse_two_copies(shards)
    return shards


def _nothing_to_load(folder: Path, names: Sequence[str]) -> Failure:
    if formats := [kind for suffix, kind in _OTHER_FORMATS.items() if _matching(names, f"*{suffix}")]:
        return Failure(f"{folder} has {' and '.join(formats)} files, and no .safetensors file.", CONVERT)
    inner = sorted({path.parent for pattern in ("*/*.safetensors", "*/snapshots") for path in folder.glob(pattern)})
    fix = f"Give one of its folders: {_listed(inner)}." if inner else "Check the path, and that the download ended."
    return Failure(f"{folder} has no .safetensors file.", fix)


def _of_index(index: Path) -> list[Shard]:
    try:
        document = json.loads(
            first_bytes(str(index), min(os.path.getsize(index) if index.exists() else 0, _LONGEST_INDEX))
        )
    except (ValueError, RecursionError) as error:
        raise Failure(f"{index} is not JSON: {error}.", "Download it again.") from None
    files = document.get("weight_map") if isinstance(document, dict) else None
    if not (isinstance(files, dict) and all(isinstance(name, str) and name.isprintable() for name in files.values())):
        fix = "Give a .safetensors.index.json, or the model's folder."
        raise Failure(f"{index} is not an index: it has no `weight_map` from tensors to files.", fix)
    paths = {name: PurePath(name) for name in set(files.values())}
    for name, path in paths.items():
        if path.is_absolute() or ".." in path.parts:
            raise Failure(f"{index} names `{name}`, which is outside its folder.", "Do not trust this model's source.")
    _require_shards(index.parent, wanted := sorted(set(map(str, paths.values()))))
    shards = {name: read_shard(str(index.parent / name)) for name in wanted}
    held = {(tensor.name, name) for name, shard in shards.items() for tensor in shard.tensors}
    for tensor, name in files.items():
        if (tensor, str(paths[name])) not in held:
            cause = f"{index} puts `{tensor}` in {name}, which does not have it."
            raise Failure(cause, "The files may be of two revisions: download the model again.")
    return list(shards.values())


def _require_shards(folder: Path, names: Sequence[str]) -> None:
    if missing := [name for name in names if not os.path.lexists(folder / name)]:
        fix = "The download is incomplete: run it again."
        raise Failure(f"a shard is missing from {folder}: {_listed(missing)}.", fix)


def _refuse_two_copies(shards: Sequence[Shard]) -> None:
    homes: dict[str, str] = {}
    for shard in shards:
        for tensor in shard.tensors:
            if (home := homes.setdefault(tensor.name, shard.path)) != shard.path:
                cause = f"both {home} and {shard.path} hold `{tensor.name}`, so they are not one model."
                raise Failure(cause, "Give one file, or the index of one model.")
