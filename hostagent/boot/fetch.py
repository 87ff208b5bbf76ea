"""Fetch a bundle and hand over to it. With what it imports, this is all that fits in EC2's user data."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

from hostagent.base.errors import Failure, explain
from hostagent.base.retry import retry
from hostagent.base.store import BUNDLES, checksum_of, hold, install, is_intact
from hostagent.base.web import public_form
from hostagent.cloud import open_url

from . import outcome

_START = "hostagent/boot/start.py"
# Given an address, the archive and its label, it raises if that bundle may not run.
Vet = Callable[[str, IO[bytes], Mapping[str, Any]], None]


def fetch(url: str, vet: Vet, store: str = BUNDLES) -> tuple[str, dict[str, Any]]:
    """The folder of the unpacked bundle, and what to tell it of itself."""
    os.makedirs(store, mode=0o700, exist_ok=True)
    with tempfile.TemporaryFile(dir=store) as file:
        label = download(url, file)
        bundle = unpack(public_form(url), file, label, vet, store)
        return bundle, {"commit": label.get("commit"), "signed": label.get("signed"), "checksum": checksum_of(file)}


def download(url: str, file: IO[bytes]) -> dict[str, Any]:
    """Gives the label, and leaves the archive without it."""
    retry(lambda: _download(url, file), 5, outcome.say)
    return _take_label(file)


def unpack(name: str, file: IO[bytes], label: Mapping[str, Any], vet: Vet, store: str = BUNDLES) -> str:
    """Nothing is unpacked before `vet` has passed it."""
    try:
        vet(name, file, label)
        with zipfile.ZipFile(file) as archive:
            archive.getinfo("recipe.json"), archive.getinfo(_START)
            return install(archive.extractall, store)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError):
        raise Failure(f"{name} is not a whole bundle.", "Upload what `hostagent bundle` writes.") from None


def _download(url: str, file: IO[bytes]) -> None:
    file.seek(0)
    file.truncate()
    with open_url(url) as body:
        while chunk := body.read():
            file.write(chunk)


def _take_label(file: IO[bytes]) -> dict[str, Any]:
    """Cut the comment off. A zip ends in a mark, 16 bytes, the comment's length in 2, and the comment."""
    file.seek(max(file.tell() - (1 << 17), 0))
    ending = file.read().rpartition(b"PK\5\6")[2][16:]
    if int.from_bytes(ending[:2], "little") == len(ending) - 2:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            label = dict(json.loads(ending[2:]))
            file.seek(-len(ending), os.SEEK_END)
            file.write(bytes(2))
            file.truncate()
            return label
    return {}


def run_newest(url: str, request: Mapping[str, Any], vet: Vet, store: str = BUNDLES) -> tuple[int, str]:
    """The exit code and the bundle. Raises if it did not get as far as to report an outcome."""
    bundle, about = fetch(url, vet, store)
    code = hand_over(bundle, {**request, **about})
    if code > 0 and code != outcome.REPORTED:
        raise Failure(f"the newest bundle could not start (exit code {code}); the run's log says why.")
    return code, bundle


def hand_over(bundle: str, request: Mapping[str, Any]) -> int:
    """Let the bundle's own code run it: that may be another version of hostagent."""
    hold(bundle)
    command = [sys.executable, "-I", "-S", "-X", "utf8", f"{bundle}/{_START}", json.dumps(request)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        before = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    signal.signal(signal.SIGTERM, before)
    return process.returncode


def main(request: Mapping[str, Any], _: str) -> int:
    """`pins` gives the name of the unpacked folder for each checksum, so that a later boot fetches nothing."""

    def vet(name: str, file: IO[bytes], _: object) -> None:
        if (checksum := checksum_of(file)) not in request["pins"]:
            cause = f"{name} has the checksum {checksum}, not the {next(iter(request['pins']))} of this script."
            raise Failure(cause, "Run `hostagent bundle` and `startup-script` on the same files, and upload both.")

    try:
        bundle = next(filter(is_intact, (f"{BUNDLES}/{name}" for name in request["pins"].values())), None)
        bundle, about = (bundle, {}) if bundle else fetch(request["url"], vet)
    except Exception as error:
        return outcome.fail_early(request, explain(error))
    return hand_over(bundle, {**request, **about})
