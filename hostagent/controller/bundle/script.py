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
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hostagent.agent import recipe
from hostagent.agent.engine.step_ids import is_built_in, role_steps
from hostagent.agent.engine.templates import holds_template, render
from hostagent.base import store
from hostagent.base.errors import Failure
from hostagent.base.paths import bundled_name
from hostagent.boot import outcome, signatures
from hostagent.cloud import Cloud, object_store
from hostagent.controller.config.load import Config
from hostagent.system.commands import PATH
from hostagent.system.signers import allowed_signers, is_key

from . import carried, launcher, packing
from .archive import Bundle

_HERE = Path(__file__).parent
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


@dataclass(frozen=True)
class Written:
    # What `status` and `fleet` call it.
    bundle: str
    sha256: str
    is_signed_by_a_stranger: bool


def write_bundle(
    config: Config, groups: Sequence[str], assignments: Sequence[str], key: str | None, output: IO[bytes]
) -> Written:
    if key is not None and not shutil.which("ssh-keygen"):
        raise Failure("--sign needs ssh-keygen.", "Install OpenSSH's client.")
    written, files = config.recipe(groups, assignments, for_unlisted=bool(groups))
    with recipe_bundle(written, files) as bundle:
        label = {"schema": signatures.SCHEMA, "commit": config.origin().get("commit")}
        if key is not None:
            label = _signed_label(checksum(bundle), label, key)
        bundle.write(output, _encoded(label) if key or label["commit"] else b"")
    signers = _signers_in(written, files) if key else ""
    is_a_strangers = bool(signers) and not _is_by_one_of(signers, str(label["signature"]))
    return Written(bundle.digest, store.checksum_of(output), is_a_strangers)


def _signers_in(written: Mapping[str, Any], files: Mapping[str, Path]) -> str:
    """Of all `bootstrap` steps. Empty if only a host can tell, as with a template."""
    sources = []
    for step in role_steps(written["steps"]):
        given = step["params"].get("signers", ()) if is_built_in(step, "bootstrap") else ()
        if holds_template(given):
            return ""
        for signer in [given] if isinstance(given, str) else given:
            if is_key(signer):
                sources.append(signer)
            elif path := files.get(bundled_name(step["folder"], signer)):
                sources.append(str(path))
    return allowed_signers(sources)


def _is_by_one_of(signers: str, signature: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "signers").write_text(signers)
        Path(folder, "signature").write_text(signature)
        command = ["ssh-keygen", "-Y", "find-principals", "-f", "signers", "-s", "signature"]
        return not subprocess.run(command, cwd=folder, capture_output=True).returncode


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
    identity = recipe.identity_in(written)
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
        files = carried.fetcher(entry := "fetch_signed", clouds, user_files)
    elif url:
        request |= {"url": url, "pins": pins}
        files = carried.fetcher(entry := "fetch", clouds, user_files)
    elif cloud.script_limit < _LEAST_LIMIT_TO_CARRY:
        raise carried.needs_url(f"{cloud.name.upper()}'s user data is too small to carry hostagent.")
    else:
        files, entry = carried.agent(written, user_files) | {recipe.FILE: _encoded(written)}, "unattended"
    payload = packing.pack(files)
    identity["script"] = hashlib.sha256(payload + _encoded(request)).hexdigest()[:16]
    script = _shell(payload, _digest(files), entry, request, publish=cloud.shell_publisher, poweroff=poweroff)
    script = cloud.user_data(script)
    if len(script) > cloud.script_limit:
        cause = f"the script would have {len(script):,} bytes, and {cloud.name.upper()} takes {cloud.script_limit:,}."
        fix = "Move long --var values into the configuration." + " Give fewer signers, or Ed25519 keys." * bool(signers)
        raise Failure(cause, fix) if url else carried.needs_url(cause)
    return script


def _pin(written: Mapping[str, Any], files: Mapping[str, Path]) -> tuple[str, str]:
    with recipe_bundle(written, files) as bundle:
        return checksum(bundle), bundle.digest


def _digest(files: packing.Sources) -> str:
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, str(number)) for number, name in enumerate(files)}
        for name, path in paths.items():
            path.write_bytes(files[name])
        return store.digest(paths)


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
