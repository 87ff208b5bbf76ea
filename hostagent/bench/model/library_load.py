"""A load by another library."""

import gc
import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hostagent.base.errors import explain

from ..storage.case import Unavailable
from ..storage.core.memory import POISON
from .case import SETTLING_BYTES
from .checksums import Piece, wrong_tensors
from .loaders import Loader
from .shard import DTYPES, Tensor

_NOT_IN_NUMPY = ("BF", "F8", "F6", "F4")
_GET_TORCH = "Install PyTorch beside hostagent."


class LibraryLoad:
    def __init__(self, loader: Loader, gpu: int | None, dtypes: Sequence[str]) -> None:
        self.version = _installed_version(loader)
        if loader.needs_gpu and gpu is None:
            raise Unavailable(f"{loader.name} loads only into a GPU, and the target is host memory.")
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        self.framework = "torch" if importlib.util.find_spec("torch") else "numpy"
        if self.framework == "numpy" and (loader.name != "safetensors" or gpu is not None):
            raise Unavailable(f"{loader.name} needs PyTorch, which is not installed.", _GET_TORCH)
        if self.framework == "numpy" and (beyond := [dtype for dtype in dtypes if dtype.startswith(_NOT_IN_NUMPY)]):
            raise Unavailable(f"{loader.name} needs PyTorch for {beyond[0]} tensors.", _GET_TORCH)
        imports, code = loader.program(self.framework, self.device)
        self._code = compile(code, f"<{loader.name}>", "exec")
        self._imported: dict[str, Any] = {}
        self._tensors: dict[str, Any] = {}
        self._cuda: Any = None
        try:
            self._framework = importlib.import_module(self.framework)
            exec(imports, self._imported)
            if gpu is not None:
                self._cuda = self._framework.cuda
                self._cuda.set_device(gpu)
                self._framework.zeros(1, device=self.device)  # starts CUDA
        except Exception as error:
            raise Unavailable(f"{loader.name} cannot start: {explain(error)}") from None

    def prepare(self) -> None:
        if self._cuda:
            self._framework.empty(SETTLING_BYTES, dtype=self._framework.uint8, device=self.device)
            self._cuda.empty_cache()

    def load(self, files: Sequence[str], variables: Mapping[str, str]) -> None:
        """What the user has set in the environment wins over `variables`."""
        names: dict[str, Any] = self._imported | {"files": list(files), "device": self.device}
        added = {name: value for name, value in variables.items() if name not in os.environ}
        os.environ.update(added)
        try:
            exec(self._code, names)
            if self._cuda:
                self._cuda.synchronize()
        finally:
            for name in added:
                del os.environ[name]
        self._tensors = names["tensors"]

    def wrong_tensors(self, pieces: Sequence[Piece]) -> set[str]:
        """Of a tensor that several files hold, a library keeps one. Any of them is right."""
        homes: dict[str, dict[str, None]] = {}
        for piece in pieces:
            homes.setdefault(piece.tensor.name, {})[piece.path] = None
        wrong = []
        for copy in range(max(map(len, homes.values()), default=1)):
            chosen = {name: list(paths)[copy % len(paths)] for name, paths in homes.items()}
            wrong.append(self._unlike([piece for piece in pieces if piece.path == chosen[piece.tensor.name]]))
        return set.intersection(*wrong)

    def _unlike(self, pieces: Sequence[Piece]) -> set[str]:
        expected = {piece.tensor.name: piece.tensor for piece in pieces}
        right = {
            name: self._bytes_of(it) for name, it in self._tensors.items() if self._is_like(it, expected.get(name))
        }

        def loaded(piece: Piece) -> memoryview:
            content = right[piece.tensor.name][piece.start - piece.tensor.start : piece.end - piece.tensor.start]
            return memoryview(content if self.framework == "numpy" else content.cpu().numpy())

        unlike = (expected.keys() | self._tensors.keys()) - right.keys()
        return unlike | wrong_tensors([piece for piece in pieces if piece.tensor.name in right], loaded)

    def release(self) -> None:
        while self._cuda and self._tensors:  # the next load may get this very memory
            self._bytes_of(self._tensors.popitem()[1]).fill_(POISON)
            self._cuda.synchronize()
        self._tensors = {}
        gc.collect()
        if self._cuda:  # so that each load allocates, as a first one does
            self._cuda.empty_cache()

    def _is_like(self, loaded: Any, expected: Tensor | None) -> bool:
        if not expected or str(loaded.device if self.framework == "torch" else "cpu") != self.device:
            return False
        form = str(loaded.dtype).removeprefix("torch."), list(loaded.shape)
        return expected.dtype not in DTYPES or form == (DTYPES[expected.dtype][1], list(expected.shape))

    def _bytes_of(self, tensor: Any) -> Any:
        return tensor.reshape(-1).view(self._framework.uint8)


def _installed_version(loader: Loader) -> str:
    try:
        version = importlib.metadata.version(loader.package)
    except importlib.metadata.PackageNotFoundError:
        fix = f"Install it beside hostagent: pip install {loader.package}"
        raise Unavailable(f"{loader.package} is not installed.", fix) from None
    if tuple(map(int, re.findall("[0-9]+", version)[:2])) < loader.oldest:
        cause = (
            f"{loader.label} needs {loader.package} {'.'.join(map(str, loader.oldest))}, and {version} is installed."
        )
        raise Unavailable(cause, f"Run: pip install --upgrade {loader.package}")
    return version
