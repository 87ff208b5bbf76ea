"""Bundles for hosts that nobody pushes to, and the startup scripts that carry or fetch one."""

import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hostagent.agent import recipe
from hostagent.agent.engine.step_ids import role_steps, roles_in
from hostagent.agent.engine.templates import render
from hostagent.base import store
from hostagent.base.errors import Failure
from hostagent.base.paths import library_files, package_files
from hostagent.base.registry import IN_BUNDLE
from hostagent.boot import outcome, signatures
from hostagent.cloud import CLOUDS, Cloud, object_store
from hostagent.controller.config.load import Config
from hostagent.health.checks import CHECKS
from hostagent.system.commands import PATH

from . import launcher, packing
from .archive import Bundle

_HERE = Path(__file__).parent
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
# Less than this cannot carry hostagent, whatever the configuration.
_LEAST_LIMIT_TO_CARRY = 100_000


def _encoded(written: Mapping[str, Any]) -> bytes:
    return json.dumps(written, separators=(",", ":")).encode()


@contextmanager
def recipe_bundle(written: Mapping[str, Any], files: Mapping[str, Path]) -> Iterator[Bundle]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(_encoded(written))
        file.flush()
        yield Bundle({**files, recipe.FILE: Path(file.name)})


def checksum(bundle: Bundle) -> str:
    with tempfile.TemporaryFile() as file:
        bundle.write(file)
        return store.checksum_of(file)


def write_bundle(
    config: Config, groups: Sequence[str], assignments: Sequence[str], key: str | None, output: IO[bytes]
) -> str:
    """Gives the SHA-256 of what it wrote."""
    if key is not None and not shutil.which("ssh-keygen"):
        raise Failure("--sign needs ssh-keygen.", "Install OpenSSH's client.")
    with recipe_bundle(*config.recipe(groups, assignments, for_unlisted=bool(groups))) as bundle:
        label = {"schema": signatures.SCHEMA, "commit": config.origin().get("commit")}
        if key is not None:
            label = _signed_label(checksum(bundle), label, key)
        bundle.write(output, _encoded(label) if key or label["commit"] else b"")
    return store.checksum_of(output)


def _signed_label(checksum: str, label: Mapping[str, Any], key: str) -> dict[str, Any]:
    label = {**label, "signed": time.time()}
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/bundle", "wb") as file:
            file.write(signatures.signed_message(checksum, label))
        # It keeps the terminal, to ask for a passphrase or a touch.
        if subprocess.run(
            ["ssh-keygen", "-q", "-Y", "sign", "-n", store.NAMESPACE, "-f", key, path], stdout=2
        ).returncode:
            fix = "Give a private key that only you can read, or the .pub file of one in your SSH agent."
            raise Failure(f"ssh-keygen could not sign with {key}.", fix)
        with open(f"{path}.sig") as signature:
            return label | {"signature": signature.read()}


def startup_script(
    config: Config,
    groups: Sequence[str],
    assignments: Sequence[str],
    *,
    cloud: Cloud,
    url: str | None,
    poweroff: bool,
    signers: str | None = None,
) -> str:
    written, user_files = config.recipe(groups, assignments, for_unlisted=True)
    identity = {"groups": written["groups"], "overrides": written["overrides"]}
    request: dict[str, Any] = {"by": "the startup script", "config": written["config"], "identity": identity}
    clouds = {cloud.name, (object_store(url or "") or cloud).name}
    pins: dict[str, str] = {}
    if url or signers:
        recipes = [(written, user_files)]
        if groups or assignments:
            with suppress(Failure):  # one bundle, made with no flags, can serve many scripts
                recipes.append(config.recipe((), (), for_unlisted=False))
        pins = dict(_pin(*each) for each in recipes)
    if signers:
        # A new host takes a bundle of these very files, or one that was signed from now on.
        now = int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
        request |= {"signers": signers, "written": now, "pins": [pin[:32] for pin in pins], "fleet": config.fleet}
    if url and signers:
        request["url"] = url
        files = _fetcher(entry := "fetch_signed", clouds, user_files)
    elif url:
        request |= {"url": url, "pins": pins}
        files = _fetcher(entry := "fetch", clouds, user_files)
    elif cloud.script_limit < _LEAST_LIMIT_TO_CARRY:
        raise _needs_url(f"{cloud.name.upper()}'s user data is too small to carry hostagent.")
    else:
        files, entry = _light_tier(written, user_files), "unattended"
    payload = packing.pack(files)
    identity["script"] = hashlib.sha256(payload + _encoded(request)).hexdigest()[:16]
    script = _shell(payload, _digest(files), entry, request, publish=cloud.shell_publisher, poweroff=poweroff)
    script = cloud.user_data(script)
    if len(script) > cloud.script_limit:
        cause = f"the script would have {len(script):,} bytes, and {cloud.name.upper()} takes {cloud.script_limit:,}."
        fix = "Move long --var values into the configuration." + " Give fewer signers, or Ed25519 keys." * bool(signers)
        raise Failure(cause, fix) if url else _needs_url(cause)
    return script


def _needs_url(cause: str) -> Failure:
    return Failure(cause, "Upload what `hostagent bundle --out FILE` writes, and give its address as --bundle-url.")


def _pin(written: Mapping[str, Any], files: Mapping[str, Path]) -> tuple[str, str]:
    with recipe_bundle(written, files) as bundle:
        return checksum(bundle), bundle.digest


def _digest(files: packing.Sources) -> str:
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, str(number)) for number, name in enumerate(files)}
        for name, path in paths.items():
            path.write_bytes(files[name])
        return store.digest(paths)


def _read(files: Mapping[str, Path]) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in files.items()}


def _under(sources: packing.Sources, *folders: str) -> list[str]:
    """For what is found by name or copied, and so not imported."""
    return [name for name in sources if name.startswith(folders)]


def _fetcher(entry: str, clouds: set[str], user_files: Mapping[str, Path]) -> dict[str, bytes]:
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


def _light_tier(written: Mapping[str, Any], user_files: Mapping[str, Path]) -> dict[str, bytes]:
    if sum(path.stat().st_size for path in user_files.values()) > 64 << 20:
        raise _needs_url("the configuration's files are far too large for a startup script.")
    ours, theirs = _read(package_files() | library_files()), _read(user_files)
    del ours["hostagent/agent/jobs/_out_of_service.py"]  # only a push has --drain
    if not any(b"run_case" in content for content in theirs.values()):
        del ours["hostagent/bench/storage/runner.py"]
    roles = [f"roles/{step['role']}.py" for step in role_steps(written["steps"])]
    roles += [f"hostagent/roles/{role}.py" for role in roles_in(written["steps"])]
    entries = [f"hostagent/{name}.py" for name in ("boot/start", "agent/jobs/provision", "roles/__init__")]
    kinds = [f"{IN_BUNDLE}/clouds/{name}.py" for name in CLOUDS.names()] + _under(ours, "hostagent/cloud/")
    kinds += [f"{IN_BUNDLE}/checks/{name}.py" for name in CHECKS.names()]
    modules = packing.needed([*entries, *roles, *kinds], ours | theirs)
    if "hostagent/health/checks/__init__.py" in modules:
        modules |= packing.needed(_under(ours, "hostagent/health/checks/"), ours)
    modules |= {"hostagent/agent/engine/mend_copy.py", "hostagent/base/store.py"}
    for role in (role for role in ("benchmark", "health") if f"hostagent/roles/{role}.py" in modules):
        raise _needs_url(f"the `{role}` role installs all of hostagent, which is too large for a startup script.")
    data = (
        "hostagent/systemd/",
        *modules & {"hostagent/health/workers/_stop.py"},  # it is installed, and must be the same as after a push
        *(["hostagent/bench/storage/core/c/"] if "hostagent/bench/storage/core/build.py" in modules else []),
    )
    files = {name: packing.stripped(ours[name]) for name in modules if name in ours}
    files |= {name: content for name, content in ours.items() if name.startswith(data)}
    return files | theirs | {recipe.FILE: _encoded(written)}


def _shell(payload: bytes, digest: str, entry: str, request: Mapping[str, Any], **choices: Any) -> str:
    return str(
        render(
            (_HERE / "startup.sh.j2").read_text(),
            {
                "path": PATH,
                "pythons": shlex.join(launcher.PYTHONS),
                "usable_python": launcher.USABLE_PYTHON,
                "install_python": launcher.INSTALL_PYTHON,
                "reported": outcome.REPORTED,
                "bundles": store.BUNDLES,
                "digest": digest,
                "entry": entry,
                "request": ascii(dict(request)),
                "payload": "\n".join(re.findall(".{1,200}", base64.b85encode(payload).decode())),
                **choices,
            },
            typed=False,
        )
    )
