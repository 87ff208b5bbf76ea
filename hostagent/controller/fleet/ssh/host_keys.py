"""Check a host's key as OpenSSH would. Fabric on its own accepts any key."""

import base64
import binascii
import hashlib
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from ..errors import Unreachable
from . import known_hosts
from .settings import SshSettings, openssh

_CERTIFICATE = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class _Known:
    file: Path
    marker: str
    kind: str
    key: bytes


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _look_up(name: str, file: Path) -> list[_Known]:
    """ssh-keygen knows hashed names, wildcards and negations."""
    known = []
    for line in openssh("ssh-keygen", "-F", name, "-f", str(file)).stdout.splitlines() if file.is_file() else []:
        words = line.split() if line.startswith("@") else ["", *line.split()]
        if len(words) >= 4 and not line.startswith("#"):
            try:
                known.append(_Known(file, words[0], words[2], base64.b64decode(words[3])))
            except binascii.Error:
                continue  # ssh skips such a line too
    return known


def _is_revoked(key: paramiko.PKey, file: Path) -> bool:
    """RevokedHostKeys names a list of keys, or a KRL. As with ssh, one that cannot be read lets no host in."""
    fix = "Mend that file, or RevokedHostKeys."
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Unreachable(f"RevokedHostKeys names {file}: {error.strerror}.", fix) from None
    blob = key.public_blob
    kind, offered = (blob.key_type, blob.key_blob) if blob else (key.get_name(), key.asbytes())
    if not content.startswith(b"SSHKRL"):
        words = (word for word in re.sub(rb"(?m)^\s*#.*", b"", content).split() if word.startswith(b"AAAA"))
        try:  # a certificate holds its signer's key
            return any(base64.b64decode(word) in key.asbytes() + offered for word in words)
        except binascii.Error:
            raise Unreachable(f"RevokedHostKeys names {file}, which is damaged.", fix) from None
    with tempfile.NamedTemporaryFile("w") as public:
        print(kind, base64.b64encode(offered).decode(), file=public, flush=True)
        answer = openssh("ssh-keygen", "-Q", "-f", str(file), public.name)
    if answer.returncode and "REVOKED" not in answer.stdout:
        raise Unreachable(f"RevokedHostKeys names {file}: {' '.join(answer.stderr.split())}", fix)
    return bool(answer.returncode)


class HostKeyPolicy(paramiko.MissingHostKeyPolicy):
    """The client is given no keys, so that every host's key comes here."""

    def __init__(
        self, name: str, settings: SshSettings, tell: Callable[[str], None], *, accept_new: bool, rekey: bool
    ) -> None:
        self._name = name
        self._settings = settings
        self._tell = tell
        self._strictness = settings.get("stricthostkeychecking")
        self._accept_new = accept_new or rekey or self._strictness in ("accept-new", "false")
        self._rekey = rekey
        # The host may be an impostor, so no password may go to it.
        self.key_has_changed = False
        self._user_files = settings.known_hosts_files("userknownhostsfile")
        files = [*self._user_files, *settings.known_hosts_files("globalknownhostsfile")]
        self._known = [known for file in files for known in _look_up(settings.known_as, file)]

    def in_order_of_preference(self, algorithms: Sequence[str]) -> list[str]:
        """A host has several keys: ask for one that can be checked."""
        kinds = {known.kind for known in self._marked("")}
        plain = [name for name in algorithms if not name.endswith(_CERTIFICATE)]
        plain.sort(key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in kinds)
        return [name + _CERTIFICATE for name in plain if self._marked("@cert-authority")] + plain

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        offered, listed = key.asbytes(), self._marked("")
        shown = f"{key.get_name()} {_fingerprint(offered)}"
        if any(known.key == offered for known in self._marked("@revoked")):
            raise Unreachable(f"its host key ({shown}) is marked @revoked.", "Give the host a new key.")
        for file in self._settings.paths("revokedhostkeys"):
            if _is_revoked(key, file):
                raise Unreachable(f"its host key ({shown}) is revoked in {file}.", "Give the host a new key.")
        if any(known.key == offered for known in listed) or self._is_certified(key):
            return
        if listed and self._rekey:
            self._remember(key, replacing=True)
            self._tell(f"replaced the host key with {shown}")
        elif listed and self._strictness == "false":
            self.key_has_changed = True
            self._tell(f"the host key has changed to {shown}; going on, because StrictHostKeyChecking is off")
        elif listed:
            old = next((known for known in listed if known.kind == key.get_name()), listed[0])
            how = f"{old.file} has {old.kind} {_fingerprint(old.key)}, but it offers {shown}"
            raise known_hosts.changed_key(self._name, how)
        elif self._accept_new:
            self._remember(key, replacing=False)
            self._tell(f"trusted the new host key {shown}")
        else:
            raise known_hosts.new_key(shown)

    def _marked(self, marker: str) -> list[_Known]:
        return [known for known in self._known if known.marker == marker]

    def _is_certified(self, key: paramiko.PKey) -> bool:
        if not key.public_blob:
            return False
        try:
            text = f"{key.public_blob.key_type} ".encode() + base64.b64encode(key.public_blob.key_blob)
            certificate = serialization.load_ssh_public_identity(text)
            assert isinstance(certificate, serialization.SSHCertificate)
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return False
        signer = certificate.signature_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        trusted = {known.key for known in self._marked("@cert-authority")} - {k.key for k in self._marked("@revoked")}
        name = self._settings.get("hostkeyalias") or self._settings.get("hostname")
        return (
            base64.b64decode(signer.split()[1]) in trusted
            and certificate.type is serialization.SSHCertificateType.HOST
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
            and name.encode() in certificate.valid_principals
        )

    def _remember(self, key: paramiko.PKey, *, replacing: bool) -> None:
        name = self._settings.known_as
        with known_hosts.editing:
            if replacing:
                known_hosts.forget(self._settings, {known.file for known in self._marked("")} & {*self._user_files})
            for file in self._user_files[:1]:
                file.parent.mkdir(mode=0o700, exist_ok=True)
                gap = "\n" if file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n") else ""
                written = paramiko.HostKeys.hash_host(name) if self._settings.get("hashknownhosts") == "yes" else name
                with file.open("a") as lines:
                    lines.write(f"{gap}{written} {key.get_name()} {key.get_base64()}\n")
