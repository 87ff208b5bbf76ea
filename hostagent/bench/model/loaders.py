"""The loaders, each with its best settings. The code that is shown to the user is the code that was timed."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hostagent.base.errors import Failure, nearest


@dataclass(frozen=True)
class Loader:
    name: str
    backend: str | None = None
    # Its package, and the oldest release that this code is right for.
    package: str = ""
    oldest: tuple[int, ...] = ()
    imports: str = ""
    # From `files` and `device`, it makes `tensors`.
    code: str = ""
    vllm: str | None = None
    # By default it goes past the page cache. These variables make it read from there.
    through_cache: Mapping[str, str] = field(default_factory=dict)
    needs_gpu: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} ({self.backend})" if self.backend else self.name

    def program(self, framework: str, device: str) -> tuple[str, str]:
        """Its imports, and its work. `framework` is torch, or numpy where safetensors has to do without."""
        imports = self.imports.format(framework=framework)
        if framework == "numpy":
            return imports, self.code.replace(", device", "")
        if self.backend == "mmap" and device == "cpu":  # until it is copied, such a tensor has not been read
            return imports, self.code.replace("name: tensor", "name: tensor.clone()")
        return imports, self.code

    def python(self, files: Sequence[str], framework: str, device: str, variables: Mapping[str, str]) -> str:
        imports, code = self.program(framework, device)
        settings = ["import os", f"os.environ.update({dict(variables)!r})"] if variables else []
        return "\n".join([*settings, imports, f"files, device = {list(files)!a}, {device!r}", code])

    def vllm_command(self, folder: str, variables: Mapping[str, str]) -> str | None:
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return self.vllm and " ".join([*settings, "vllm serve", shlex.quote(folder), "--load-format", self.vllm])


def _safetensors(backend: str, argument: str, oldest: tuple[int, ...], vllm: str | None) -> Loader:
    each = f"load_file(file, device{argument}).items()"
    code = f"tensors = {{name: tensor for file in files for name, tensor in {each}}}"
    imports = "from safetensors.{framework} import load_file"
    return Loader("safetensors", backend, "safetensors", oldest, imports, code, vllm)


OWN = Loader("hostagent")
LOADERS = (
    OWN,
    _safetensors("mmap", "", (0, 4), "safetensors"),
    _safetensors("pread", ', backend="pread"', (0, 8), None),
    Loader(
        "fastsafetensors",
        package="fastsafetensors",
        oldest=(0, 5),
        imports="from fastsafetensors import fastsafe_open",
        code="with fastsafe_open(files, device=device) as model:\n"
        "    tensors = {name: model.get_tensor(name) for name in model.keys()}",
        vllm="fastsafetensors",
        through_cache={"FASTSAFETENSORS_ODIRECT": "0"},
    ),
    Loader(
        "runai",
        package="runai-model-streamer",
        oldest=(0, 17),
        imports="from runai_model_streamer import SafetensorsStreamer",
        code="with SafetensorsStreamer() as streamer:\n"
        "    streamer.stream_files(files, device=device, owned=True)\n"
        "    tensors = dict(streamer.get_tensors())",
        vllm="runai_streamer",
        through_cache={"RUNAI_STREAMER_FS_STRATEGY": "sync_buffered"},
    ),
    Loader(
        "instanttensor",
        package="instanttensor",
        oldest=(0, 2),
        imports="from instanttensor import safe_open",
        code='with safe_open(files, framework="pt", device=device, copy=True) as model:\n'
        "    tensors = dict(model.tensors())",
        vllm="instanttensor",
        through_cache={"INSTANTTENSOR_BACKEND": "BUFFERED"},
        needs_gpu=True,
    ),
)


def loaders_named(names: Sequence[str]) -> list[Loader]:
    known = ["auto", "all", *(loader.name for loader in LOADERS)]
    for name in names:
        if name not in known:
            raise Failure(f"there is no loader `{name}`.", nearest(name, known))
    return [it for it in LOADERS if it.name in names or "all" in names or (it is OWN and "auto" in names)]
