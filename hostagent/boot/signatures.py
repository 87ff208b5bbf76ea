"""A bundle's label is its zip comment: JSON with the git `commit`, when it was `signed`, and the `signature`.

Checksums and signatures are of the bundle without its label, so the same files always have the same checksum.
"""

import contextlib
import json
import os
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any

from hostagent.base.errors import Failure
from hostagent.base.store import NAMESPACE, SIGNERS, SIGNING, checksum_of

SCHEMA = 1
_NEWEST = f"{SIGNING}/newest.json"
# A date further ahead than this would keep every later bundle out.
_CLOCK_SLACK = 86400


def signed_message(checksum: str, label: Mapping[str, Any]) -> bytes:
    return json.dumps([checksum, label.get("signed"), label.get("commit")]).encode()


def vet(wanted: Mapping[str, Any], name: str, file: IO[bytes], label: Mapping[str, Any]) -> None:
    """Raise, unless the bundle may run here.

    `wanted` may have the host's `fleet`, when its startup script was `written`, and the `pins` of that script's files.
    """
    checksum = checksum_of(file)
    is_the_scripts = checksum[:32] in wanted.get("pins", ())
    check_fleet = partial(_check_fleet, name, file, wanted.get("fleet"))
    verify(name, checksum, label, check_fleet, 0 if is_the_scripts else wanted.get("written", 0))


def vet_earlier(name: str, file: IO[bytes], label: Mapping[str, Any], fleet: str | None, oldest: float) -> None:
    """For a bundle from before the newest, which the host has seen and does not run."""
    _check_signature(name, checksum_of(file), label)
    _check_fleet(name, file, fleet)
    if label["signed"] < oldest:
        raise Failure(f"{name} is refused: it is older than what this host has had.", "Sign those files again.")


def has_signers() -> bool:
    return os.path.lexists(SIGNERS)


def _check_fleet(name: str, file: IO[bytes], wanted: str | None) -> None:
    fleet = json.loads(zipfile.ZipFile(file).read("recipe.json")).get("fleet")
    if wanted not in (None, fleet):
        cause = f"{name} is refused: it is for the fleet {fleet or 'with no name'}, and this is {wanted}."
        raise Failure(cause, "Publish this fleet's own bundle there.")


def verify(
    name: str, checksum: str, label: Mapping[str, Any], check_content: Callable[[], object] = bool, oldest: float = 0
) -> None:
    """No bundle signed before this one passes afterwards. `oldest` is for a host that has had none."""
    if not has_signers():
        check_content()
        return
    _check_signature(name, checksum, label)
    check_content()
    if label["signed"] > time.time() + _CLOCK_SLACK:
        raise Failure(f"{name} is refused: it is dated in the future.", "Check this clock, and the signer's.")
    newest, again = newest_date(), "To go back to those files, sign them again."
    if label["signed"] < newest:
        raise Failure(f"{name} is refused: it is older than a bundle that this host has had.", again)
    if not newest and label["signed"] < oldest:
        raise Failure(f"{name} is refused: it is older than this host's startup script.", again)
    if label["signed"] > newest:
        replace_file(_NEWEST, json.dumps({"schema": SCHEMA, "signed": label["signed"]}))


def _check_signature(name: str, checksum: str, label: Mapping[str, Any]) -> None:
    if "signature" not in label:
        raise Failure(f"{name} is refused: it is not signed, or was altered.", "Upload what `bundle --sign` writes.")
    with tempfile.NamedTemporaryFile(dir=SIGNING) as file:
        file.write(str(label["signature"]).encode(errors="replace"))
        file.flush()
        signers = _ssh_keygen(b"", "find-principals", "-s", file.name).splitlines()
        if not signers:
            cause = f"{name} is refused: it is not signed by one of this host's signers."
            raise Failure(cause, "Sign it with one of their keys.")
        checks = (("verify", "-s", file.name, "-n", NAMESPACE, "-I", signer) for signer in signers)
        if not any(_ssh_keygen(signed_message(checksum, label), *check) for check in checks):
            raise Failure(f"{name} is refused: it was altered after it was signed.", "Find out who wrote it there.")


def _ssh_keygen(message: bytes, *words: str) -> str:
    """Empty if it fails."""
    try:
        done = subprocess.run(["ssh-keygen", "-Y", *words, "-f", SIGNERS], input=message, capture_output=True)
    except FileNotFoundError:
        raise Failure("a signature cannot be checked without ssh-keygen.", "Install OpenSSH's client.") from None
    return "" if done.returncode else os.fsdecode(done.stdout)


def newest_date() -> float:
    try:
        with contextlib.suppress(FileNotFoundError), open(_NEWEST) as file:
            return float(json.load(file)["signed"])
    except (ValueError, LookupError, TypeError):
        raise Failure(f"{_NEWEST} is damaged, so no bundle is known to be new.", "Remove it.") from None
    return 0


def adopt_signers(signers: str) -> None:
    """A startup script's, once: at later boots they must not undo a rotation."""
    with contextlib.suppress(FileNotFoundError), open(f"{SIGNERS}.script", "rb") as file:
        if file.read() == signers.encode() and os.path.exists(SIGNERS):
            return
    os.makedirs(SIGNING, exist_ok=True)
    for path in SIGNERS, f"{SIGNERS}.script":
        replace_file(path, signers)


def replace_file(path: str, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=SIGNING, delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
