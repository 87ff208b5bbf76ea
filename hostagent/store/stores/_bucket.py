"""What S3 and GCS have in common."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cached_property
from urllib.parse import quote, urlencode

from hostagent.base import web
from hostagent.base.errors import Failure
from hostagent.base.retry import Transient
from hostagent.base.values import show

from . import LARGEST, Store, Version

# Both clouds hand out a new identity five minutes before the old one ends.
_SECONDS_TO_KEEP_AN_IDENTITY = 240
# Of a listing, in bytes. It has 1,000 objects at most.
LARGEST_PAGE = 16 << 20


class Bucket(Store):
    # The header of a reply that has the object's tag.
    tag_header: str
    # What to do about a request that is forbidden.
    permission: str

    def __init__(self, address: str) -> None:
        super().__init__(address)
        scheme, _, rest = self.address.partition("://")
        self._bucket, *folders = rest.split("/")
        if not re.fullmatch(r"[\w.-]+", self._bucket, re.ASCII) or {"", ".", ".."} & set(folders):
            raise Failure(f"{show(address)} is not the address of a store.", f"Write {scheme}://BUCKET/NAME.")
        self._prefix = "".join(f"{folder}/" for folder in folders)
        # The server's time, less the monotonic clock's.
        self._offset: float | None = None
        self._identity: tuple[float, dict[str, str]] | None = None

    def new_identity(self) -> dict[str, str]:
        """Empty for none."""
        raise NotImplementedError

    def get(self, name: str) -> web.Body:
        """`name` is the object's whole name in the bucket, as in the next three."""
        raise NotImplementedError

    def upload(self, name: str, data: bytes, *, conditional: bool, tag: str | None = None) -> web.Body:
        raise NotImplementedError

    def remove(self, name: str) -> web.Body:
        raise NotImplementedError

    def objects(self, prefix: str) -> Iterator[tuple[str, float]]:
        raise NotImplementedError

    def read(self, key: str) -> Version | None:
        with self._unless(404), self.get(self._prefix + key) as body:
            if not (tag := body.headers[self.tag_header]):
                raise Failure(f"{self.place(key)} came with no {self.tag_header}.", "Use another store.")
            return Version(body.read(LARGEST + 1), tag)
        return None

    def write(self, key: str, data: bytes, tag: str | None) -> bool:
        lost = (412, 404) if tag else (412,)
        with self._unless(*lost), self.upload(self._prefix + key, data, conditional=True, tag=tag):
            return True
        return False

    def put(self, key: str, data: bytes) -> None:
        with self._unless(), self.upload(self._prefix + key, data, conditional=False):
            pass

    def delete(self, key: str) -> None:
        with self._unless(404), self.remove(self._prefix + key):
            pass

    def written(self, prefix: str) -> dict[str, float]:
        with self._unless():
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

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """To load the authorities takes far longer than a request."""
        return ssl.create_default_context()

    def _send(self, method: str, url: str, headers: Mapping[str, str], data: bytes | None) -> web.Body:
        try:
            body = web.request(url, headers, method=method, data=data, label=self.address, tls=self._tls)
        except web.Refused as refusal:
            self._set_clock(refusal.headers)
            raise
        self._set_clock(body.headers)
        return body

    def _set_clock(self, headers: Message) -> None:
        with suppress(TypeError, ValueError):
            self._offset = parsedate_to_datetime(headers["Date"]).timestamp() - time.monotonic()

    @contextmanager
    def _unless(self, *expected: int) -> Iterator[None]:
        """Ends the block at a refusal that is expected, and explains any other."""
        try:
            yield
        except web.Refused as refusal:
            if refusal.status == 404 and (not expected or re.search("NoSuchBucket|bucket does not", refusal.text)):
                raise Failure(f"there is no bucket `{self._bucket}`.", "Check its name, or make it.") from None
            if refusal.status in expected:
                return
            if code := re.search(r"<Code>(\w+)<", refusal.text):
                refusal.cause = f"{refusal.cause.removesuffix('.')} ({code[1]})."
            if refusal.status == 409:
                raise Transient(refusal.cause, "Another host wrote at the same time: try again.") from None
            if refusal.status in (401, 403):
                refusal.fix = self.permission
            if refusal.status == 401 or re.search("ExpiredToken|RequestTimeTooSkewed", refusal.text):
                self._identity = None
                raise Transient(refusal.cause, self.permission) from None
            raise


def query(fields: Mapping[str, str | None]) -> str:
    """In the form that AWS signs."""
    return urlencode(sorted((name, value) for name, value in fields.items() if value), quote_via=quote)
