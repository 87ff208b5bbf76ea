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
from hostagent.agent.engine.templates import render
from hostagent.base import store
from hostagent.base.errors import Failure
from hostagent.boot import outcome, signatures
from hostagent.cloud import Cloud, object_store
from hostagent.controller.config.load import Config
from hostagent.system.commands import PATH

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
