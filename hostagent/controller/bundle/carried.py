"""Which files a startup script carries: a fetcher, or the part of hostagent that one configuration's run can need."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hostagent.agent.engine.step_ids import role_steps, roles_in
from hostagent.agent.engine.templates import holds_template
from hostagent.base.errors import Failure
from hostagent.base.paths import library_files, package_files
from hostagent.base.registry import IN_BUNDLE
from hostagent.cloud import CLOUDS
from hostagent.health.checks import CHECKS

from . import packing

# The fetcher's stand-ins for two modules that it has no room for.
_API_OF_A_CLOUD = "from .base.retry import Failure, Transient\nfrom .cloud import Cloud\n"
_FIXED_REGISTRY = """\
import importlib
class Registry:
    def __init__(self, base):
        self.all = lambda: [getattr(importlib.import_module(module), name) for module, name in %r]
def name_of(kind):
    return kind.__module__.rpartition(".")[2]
"""
_ENTRIES = "hostagent/boot/start.py", "hostagent/agent/jobs/provision.py", "hostagent/roles/__init__.py"
# A script's own run never gets to these. Each is imported inside a function, so what only it imports stays out too.
_NEVER_REACHED = (
    "hostagent/agent/jobs/_out_of_service.py",  # only a push has --drain
    "hostagent/boot/pulled.py",  # a bundle that is pulled brings its own
    "hostagent/store/fleet.py",  # only a `health` step or a pulled bundle has a use for the store
    "pynvml.py",  # only the gate and the benchmark ask NVML
)
# These are read or installed, and not imported.
_COPIED = "hostagent/agent/engine/mend_copy.py", "hostagent/base/store.py"


def needs_url(cause: str) -> Failure:
    return Failure(cause, "Upload what `hostagent bundle --out FILE` writes, and give its address as --bundle-url.")


def fetcher(entry: str, clouds: set[str], user_files: Mapping[str, Path]) -> dict[str, bytes]:
    """Every byte here is one less for --var, so it has only the clouds that it needs."""
    sources = _read(package_files() | {name: user_files[name] for name in user_files if name.startswith(IN_BUNDLE)})
    homes = {name: f"{IN_BUNDLE}/clouds/{name}" for name in sorted(clouds)}
    homes = {name: home if f"{home}.py" in sources else f"hostagent/cloud/{name}" for name, home in homes.items()}
    kinds = [(home.replace("/", "."), CLOUDS.named(name).__name__) for name, home in homes.items()]
    sources["hostagent/__init__.py"] = _API_OF_A_CLOUD.encode()
    sources["hostagent/base/registry.py"] = (_FIXED_REGISTRY % kinds).encode()
    roots = [f"hostagent/boot/{entry}.py", *(f"{home}.py" for home in homes.values())]
    modules = {name: packing.stripped(sources[name]) for name in packing.needed(roots, sources)}
    theirs = {name: modules.pop(name) for name in _under(modules, IN_BUNDLE)}
    return packing.without_unused(modules, ["main", "import_from"]) | theirs


def agent(written: Mapping[str, Any], user_files: Mapping[str, Path]) -> dict[str, bytes]:
    """The code for the recipe `written`, and the user's files."""
    if sum(path.stat().st_size for path in user_files.values()) > 64 << 20:
        raise needs_url("the configuration's files are far too large for a startup script.")
    ours, theirs = _read(package_files() | library_files()), _read(user_files)
    for name in _NEVER_REACHED:
        del ours[name]
    if not any(b"run_case" in content for content in theirs.values()):
        del ours["hostagent/bench/storage/runner.py"]
    roles = [f"roles/{step['role']}.py" for step in role_steps(written["steps"])]
    roles += [f"hostagent/roles/{role}.py" for role in roles_in(written["steps"])]
    kinds = [f"{IN_BUNDLE}/clouds/{name}.py" for name in CLOUDS.names()] + _under(ours, "hostagent/cloud/")
    kinds += [f"{IN_BUNDLE}/checks/{name}.py" for name in CHECKS.names()]
    modules = packing.needed([*_ENTRIES, *roles, *kinds], ours | theirs)
    for role in "benchmark", "health":
        if f"hostagent/roles/{role}.py" in modules:
            raise needs_url(f"the `{role}` role installs all of hostagent, which is too large for a startup script.")
    naming = [ours[name] for name in _under(modules, "hostagent/roles/")] + list(theirs.values())
    modules |= packing.needed((f"hostagent/health/checks/{name}.py" for name in _checks_named(written, naming)), ours)
    data = ["hostagent/systemd/"]
    if "hostagent/health/workers/_stop.py" in modules:  # it is installed, and must be the same as after a push
        data.append("hostagent/health/workers/_stop.py")
    if "hostagent/bench/storage/runner.py" in modules:
        data.append("hostagent/bench/storage/core/c/")
    files = {name: packing.stripped(ours[name]) for name in modules.union(_COPIED) if name in ours}
    return files | {name: ours[name] for name in _under(ours, *data)} | theirs


def _checks_named(written: Mapping[str, Any], sources: list[bytes]) -> list[str]:
    """Those whose names stand in quotes, in the recipe or in a role. A template could name any."""
    if any(holds_template(step["params"].get("require")) for step in role_steps(written["steps"])):
        return CHECKS.names()
    text = b"\n".join([repr(written).encode(), *sources]).lower().replace(b"-", b"_")
    quoted = set(re.findall(rb"""["'](\w+)(?=["'])""", text))
    return [name for name in CHECKS.names() if name.lower().encode() in quoted]


def _read(files: Mapping[str, Path]) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in files.items()}


def _under(names: Iterable[str], *folders: str) -> list[str]:
    return [name for name in names if name.startswith(folders)]
