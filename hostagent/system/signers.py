"""The keys whose bundles a host runs, as ssh-keygen's "allowed signers"."""

import base64
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from hostagent.base.errors import Failure
from hostagent.base.store import NAMESPACE

_KEY = r"((?:sk-)?(?:ssh|ecdsa)-[\w@.-]+)[ \t]+(AAAA\S*)"
_OPTION = r'(?i:cert-authority|(?:namespaces|valid-after|valid-before)="[ !#-~]*")'
# The parts of a key after its type. A line that was wrapped or cut has fewer.
_PARTS = {"ssh-ed25519": 1, "ssh-rsa": 2, "ecdsa": 2, "sk-ssh-ed25519": 2, "sk-ecdsa": 3}


def is_key(text: str) -> bool:
    """As against the name of a file."""
    return bool(re.search(_KEY, text)) or "-----BEGIN" in text


def allowed_signers(sources: Iterable[str]) -> str:
    """Each source is public keys, or a file of them or of allowed signers."""
    lines = []
    for source in sources:
        place, text = ("a signer", source) if is_key(source) else (source, _read(source))
        if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key"):
            raise Failure(f"{place} is a private key, which must never reach a host.", "Give its .pub file.")
        written = {number: line.strip() for number, line in enumerate(text.splitlines(), 1)}
        keys = [_signer(line, f"{place}, line {number}") for number, line in written.items() if line[:1] not in "#"]
        if not keys:
            raise Failure(f"{place} holds no key.", "Put the line of each signer's .pub file in it.")
        lines += keys
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(1 << 20)
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


def _signer(line: str, place: str) -> str:
    key = re.match(rf'(?:("[ !#-~]+"|[!#-<>-~]+)[ \t]+(?:({_OPTION}(?:,{_OPTION})*)[ \t]+)?)??{_KEY}(.*)', line)
    if not key or key[1] == "cert-authority":
        fix = "Write the line of a .pub file, or a name, any options and the key, as in ssh-keygen's allowed signers."
        raise Failure(f"{place} is not a public key.", fix)
    if not _is_whole(key[3], key[4]):
        raise Failure(f"{place} has a key that is cut short or mistyped.", "Copy it from its .pub file, as one line.")
    if is_key(key[5]):
        raise Failure(f"{place} has more than one key.", "Put each on a line of its own.")
    if limit := re.search(r'(?i)namespaces="([^"]*)"', key[2] or ""):
        patterns = limit[1].split(",")
        if not any(fnmatchcase(NAMESPACE, each) for each in patterns) or f"!{NAMESPACE}" in patterns:
            raise Failure(f"{place} has a key that may not sign bundles.", f"Add {NAMESPACE} to its `namespaces`.")
    return " ".join(filter(None, (key[1] or "signer", key[2], key[3], key[4])))


def _is_whole(kind: str, encoded: str) -> bool:
    try:
        rest, parts = base64.b64decode(encoded, validate=True), []
    except ValueError:
        return False
    while len(rest) >= (end := 4 + int.from_bytes(rest[:4], "big")):
        parts.append(rest[4:end])
        rest = rest[end:]
    wanted = next((count for start, count in _PARTS.items() if kind.startswith(start)), None)
    return not rest and parts[:1] == [kind.encode()] and len(parts) - 1 == wanted
