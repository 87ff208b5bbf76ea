"""Split an OpenPGP key file by fingerprint (RFC 9580). Small hosts have no gpg; apt checks the signatures."""

import base64
import hashlib
import re
from collections.abc import Iterator

from hostagent import Failure

_SECRET_KEY, _PUBLIC_KEY, _TRUST = 5, 6, 12
_ARMOUR = re.compile(rb"-----BEGIN PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----(.*?)-----END", re.DOTALL)


def keys(data: bytes) -> dict[str, bytes]:
    """Each primary key's fingerprint, and its packets in binary, subkeys included."""
    found: dict[str, bytes] = {}
    fingerprint = ""
    try:
        for tag, body, packet in _packets(_unarmoured(data)):
            if tag == _SECRET_KEY:
                raise Failure("it is a private key.", "Give the public one.")
            if tag == _PUBLIC_KEY:
                fingerprint = _fingerprint(body)
            if not fingerprint:
                raise ValueError
            if tag != _TRUST:
                found[fingerprint] = found.get(fingerprint, b"") + packet
    except (ValueError, IndexError, OverflowError):
        found = {}
    if not found:
        raise Failure("it is not an OpenPGP public key.", "Give the .asc or .gpg file that the repository publishes.")
    return found


def _unarmoured(data: bytes) -> bytes:
    if data[:1] in (b"\x98", b"\x99", b"\x9a", b"\xc6") or not (blocks := _ARMOUR.findall(data)):
        return data
    # Headers hold a colon, and the checksum starts with =.
    bodies = ([line for line in map(bytes.strip, block.splitlines()) if b":" not in line] for block in blocks)
    return b"".join(base64.b64decode(b"".join(x for x in body if not re.fullmatch(rb"=\S{4}", x))) for body in bodies)


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    at = 0
    while at < len(data):
        first, second = data[at], data[at + 1]
        if not first & 0x80:
            raise ValueError
        if not first & 0x40:
            tag, header = first >> 2 & 15, 1 + (1, 2, 4)[first & 3]
            length = int.from_bytes(data[at + 1 : at + header], "big")
        elif second < 192:
            tag, header, length = first & 63, 2, second
        elif second < 224:
            tag, header, length = first & 63, 3, (second - 192 << 8) + data[at + 2] + 192
        elif second == 255:
            tag, header, length = first & 63, 6, int.from_bytes(data[at + 2 : at + 6], "big")
        else:
            raise ValueError  # a partial length, which keys never have
        if (end := at + header + length) > len(data):
            raise ValueError
        yield tag, data[at + header : end], data[at:end]
        at = end


def _fingerprint(body: bytes) -> str:
    if body[0] == 4:
        return hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body).hexdigest().upper()
    prefix = {5: b"\x9a", 6: b"\x9b"}.get(body[0])
    if not prefix:
        raise ValueError
    return hashlib.sha256(prefix + len(body).to_bytes(4, "big") + body).hexdigest().upper()
