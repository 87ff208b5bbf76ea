"""What S3 and GCS have in common."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import quote, urlencode

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient
from hostagent.base.values import show

from . import Store, Version
from ._connections import Connections, Reply

# Both clouds hand out a new identity five minutes before the old one ends.
_SECONDS_TO_KEEP_AN_IDENTITY = 240


class Bucket(Store):
    # The header of a reply that has the object's tag.
    tag_header: str
    # What to do about a request that is forbidden.
    permission: str

    def __init__(self, address: str) -> None:
        super().__init__(address)
        scheme, _, rest = address.partition("://")
        self._bucket, *folders = rest.rstrip("/").split("/")
        if not re.fullmatch(r"[\w.-]+", self._bucket, re.ASCII) or {"", ".", ".."} & set(folders):
            raise Failure(f"{show(address)} is not the address of a store.", f"Write {scheme}://BUCKET/NAME.")
        self._prefix = "".join(f"{folder}/" for folder in folders)
        # The server's time, less the monotonic clock's.
        self._offset: float | None = None
        self._identity: tuple[float, dict[str, str]] | None = None
        self._connections: Connections | None = None

    def new_identity(self) -> dict[str, str]:
        """Empty for none."""
        raise NotImplementedError

    def get(self, name: str) -> Reply:
        """`name` is the object's whole name in the bucket, as in the next three."""
        raise NotImplementedError

    def upload(self, name: str, data: bytes, *, conditional: bool, tag: str | None = None) -> Reply:
        raise NotImplementedError

    def remove(self, name: str) -> Reply:
        raise NotImplementedError

    def objects(self, prefix: str) -> Iterator[tuple[str, float]]:
        raise NotImplementedError

    def read(self, key: str) -> Version | None:
        reply = self.get(self._prefix + key)
        if not self._succeeded(reply, 404):
            return None
        if not (tag := reply.headers[self.tag_header]):
            raise Failure(f"{self.place(key)} came with no {self.tag_header}.", "Use another store.")
        return Version(reply.data, tag)

    def write(self, key: str, data: bytes, tag: str | None) -> bool:
        reply = self.upload(self._prefix + key, data, conditional=True, tag=tag)
        return self._succeeded(reply, 412, 404) if tag else self._succeeded(reply, 412)

    def put(self, key: str, data: bytes) -> None:
        self._succeeded(self.upload(self._prefix + key, data, conditional=False))

    def delete(self, key: str) -> None:
        self._succeeded(self.remove(self._prefix + key), 404)

    def written(self, prefix: str) -> dict[str, float]:
        return {name.removeprefix(self._prefix): when for name, when in self.objects(self._prefix + prefix)}

    def now(self) -> float:
        if self._offset is None:
            self.read("clock")  # any reply has the time
        return self._time()

    def _time(self) -> float:
        return time.time() if self._offset is None else time.monotonic() + self._offset

    def _own_identity(self) -> dict[str, str]:
        kept = self._identity
        if not kept or time.monotonic() > kept[0]:
            kept = self._identity = time.monotonic() + _SECONDS_TO_KEEP_AN_IDENTITY, self.new_identity()
        return kept[1]

    def _send(self, method: str, server: str, path: str, headers: Mapping[str, str], data: bytes | None) -> Reply:
        if not self._connections or self._connections.server != server:
            self._connections = Connections(server, self.address)
        reply = self._connections.request(method, path, headers, data)
        with suppress(TypeError, ValueError):
            self._offset = parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.monotonic()
        return reply

    def _succeeded(self, reply: Reply, *expected: int) -> bool:
        """False for a refusal that is expected. It raises for any other."""
        if 200 <= reply.status < 300:
            return True
        text = reply.data[:4096].decode(errors="replace")
        if reply.status == 404 and (404 not in expected or re.search("NoSuchBucket|bucket does not exist", text)):
            raise Failure(f"there is no bucket `{self._bucket}`.", "Check its name, or make it.")
        if reply.status in expected:
            return False
        code = re.search(r"<Code>(\w+)<", text)
        cause = f"{self.address} answered {reply.status} {reply.reason}{f' ({code[1]})' if code else ''}."
        if reply.status in (408, 409, 429) or reply.status >= 500:
            raise Transient(cause, "Its server is busy, full or down.")
        if reply.status == 401 or re.search("ExpiredToken|RequestTimeTooSkewed", text):
            self._identity = None
            raise Transient(cause, self.permission)
        raise Failure(cause, self.permission if reply.status == 403 else "Check the address.")


def query(fields: Mapping[str, str | None]) -> str:
    """In the form that AWS signs."""
    return urlencode(sorted((name, value) for name, value in fields.items() if value), quote_via=quote)
