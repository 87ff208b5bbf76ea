"""One safetensors file: eight bytes of length, a JSON header, and the tensors' bytes with no gap."""

import json
import math
import os
import stat
from collections.abc import Sequence
from typing import Any, NamedTuple

from hostagent.base.errors import Failure

_LONGEST_HEADER = 100_000_000
_AGAIN = "Download it again."
CONVERT = "Only safetensors models are measured: download that form of the model, or convert it."
# By their first bytes.
_OTHER_FILES = {
    b"version https://git-lfs": ("a Git LFS pointer, not the weights", "Run `git lfs pull` in its repository."),
    b"GGUF": ("a GGUF file", CONVERT),
    b"PK\x03\x04": ("a zip archive, such as a PyTorch checkpoint", CONVERT),
    b"\x80\x02\x8a\x0a": ("a PyTorch pickle", CONVERT),
    b"<!doctype": ("a web page, not the weights", _AGAIN),
    b"<html": ("a web page, not the weights", _AGAIN),
}
# Their bytes, and their names in PyTorch and NumPy. Of any other, such as a packed one, only the bytes are checked.
DTYPES = {
    **{
        f"{kind}{bits}": (bits // 8, f"{name}{bits}")
        for kind, name in (("I", "int"), ("U", "uint"))
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": (bits // 8, f"float{bits}") for bits in (16, 32, 64)},
    "BOOL": (1, "bool"),
    "BF16": (2, "bfloat16"),
    "C64": (8, "complex64"),
    "F8_E4M3": (1, "float8_e4m3fn"),
    "F8_E5M2": (1, "float8_e5m2"),
}


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: Sequence[int]
    # From the start of the file.
    start: int
    end: int


class Shard(NamedTuple):
    path: str
    size: int
    # In the file's order.
    tensors: Sequence[Tensor]


def first_bytes(path: str, count: int) -> bytes:
    """Of a file of the model, which may be anything but what its name says."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Failure(f"{path} is not a regular file.", "Give a .safetensors file, its index, or their folder.")
        with open(path, "rb") as file:
            content = file.read(count)
    except FileNotFoundError:
        if os.path.islink(path):
            raise Failure(f"{path} is a link to {os.readlink(path)}, which is gone.", _AGAIN) from None
        raise
    for start, (kind, fix) in _OTHER_FILES.items():
        if content[: len(start)].lower() == start.lower():
            raise Failure(f"{path} is {kind}.", fix)
    return content


def read_shard(path: str) -> Shard:
    """Only the header is read."""
    start, size = first_bytes(path, 32), os.path.getsize(path)
    length = int.from_bytes(start[:8], "little")
    if size > 8 and not (0 < length <= _LONGEST_HEADER and start[8:].lstrip()[:1] in b"{"):
        raise Failure(f"{path} is not a safetensors file: it does not start with a header.", _AGAIN)
    _require_size(path, size, 8 + max(length, 1))
    try:
        header = json.loads(first_bytes(path, 8 + length)[8:].decode())
        tensors = [_tensor(name, entry, 8 + length) for name, entry in header.items() if name != "__metadata__"]
        tensors.sort(key=lambda tensor: (tensor.start, tensor.end))
        end = 8 + length
        for tensor in tensors:
            if tensor.start != end:
                raise ValueError(f"`{tensor.name}` does not start where the tensor before it ends")
            end = tensor.end
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} has a damaged header: {error}.", _AGAIN) from None
    _require_size(path, size, end)
    if size > end:
        raise Failure(f"{path} has {size - end:,} bytes after its last tensor.", _AGAIN)
    return Shard(path, size, tensors)


def _require_size(path: str, size: int, needed: int) -> None:
    if size < needed:
        cause = f"{path} is cut short: it has {size:,} bytes, and needs at least {needed:,}."
        raise Failure(cause, f"Its download is incomplete. {_AGAIN}")


def _tensor(name: str, entry: Any, data_start: int) -> Tensor:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, end]} if (
            all(type(number) is int and number >= 0 for number in (*shape, start, end)) and start <= end
        ):
            if dtype in DTYPES and math.prod(shape) * DTYPES[dtype][0] != end - start:
                raise ValueError(f"`{name}` has {end - start:,} bytes, which is not the size of {dtype} {shape}")
            return Tensor(name, dtype, shape, data_start + start, data_start + end)
    raise ValueError(f"`{name}` lacks a proper dtype, shape or data_offsets")
