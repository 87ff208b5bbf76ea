"""A model with the tensor shapes of Llama 3 8B in bfloat16, sharded as on Hugging Face. Its bytes mean nothing."""

import json
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hostagent.bench.storage.core.bindings import library
from hostagent.bench.storage.core.memory import HostBuffer

LAYERS = 32
_WORDS, _WIDTH, _INNER, _KEYS = 128256, 4096, 14336, 1024
_SHARD_BYTES = 5_000_000_000
_OF_A_LAYER = {
    "self_attn.q_proj": [_WIDTH, _WIDTH],
    "self_attn.k_proj": [_KEYS, _WIDTH],
    "self_attn.v_proj": [_KEYS, _WIDTH],
    "self_attn.o_proj": [_WIDTH, _WIDTH],
    "mlp.gate_proj": [_INNER, _WIDTH],
    "mlp.up_proj": [_INNER, _WIDTH],
    "mlp.down_proj": [_WIDTH, _INNER],
    "input_layernorm": [_WIDTH],
    "post_attention_layernorm": [_WIDTH],
}


def _headers(layers: int) -> list[dict[str, dict[str, Any]]]:
    shapes = {
        "model.embed_tokens": [_WORDS, _WIDTH],
        **{f"model.layers.{layer}.{name}": shape for layer in range(layers) for name, shape in _OF_A_LAYER.items()},
        "model.norm": [_WIDTH],
        "lm_head": [_WORDS, _WIDTH],
    }
    headers: list[dict[str, dict[str, Any]]] = [{}]
    end = 0
    for name, shape in shapes.items():
        if end + (size := 2 * math.prod(shape)) > _SHARD_BYTES:
            headers.append({})
            end = 0
        headers[-1][f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + size]}
    return headers


def _write_shard(path: Path, header: dict[str, dict[str, Any]]) -> None:
    text, chunk, seed = json.dumps(header).encode(), HostBuffer(8 << 20), secrets.randbits(63)
    text += b" " * (-len(text) % 8)
    size = max(tensor["data_offsets"][1] for tensor in header.values())
    with open(path, "xb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for offset in range(0, size, chunk.size):
            library().core_fill(chunk.address, chunk.size, seed, offset)
            file.write(chunk.view[: size - offset])


def write_llama(folder: Path, layers: int = LAYERS) -> None:
    headers = _headers(layers)
    names = [f"model-{number + 1:05}-of-{len(headers):05}.safetensors" for number in range(len(headers))]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_write_shard, map(folder.joinpath, names), headers))
    files = {tensor: name for name, header in zip(names, headers, strict=True) for tensor in header}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
