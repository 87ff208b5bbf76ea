"""HTTP, with each failure sorted into what is worth another try and what is not."""

import http.client
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

from .errors import Failure
from .retry import Transient


class Refused(Failure):
    """The server answered with an error that another try would not mend."""

    def __init__(self, label: str, reply: urllib.error.HTTPError) -> None:
        super().__init__(f"{label} answered {reply.code} {reply.reason}.", "Check the address.")
        self.status, self.headers = reply.code, reply.headers
        self.text = reply.read(4096).decode(errors="replace")


class Body:
    """A reply that raises, and does not just end, when it is cut short."""

    def __init__(self, label: str, reply: http.client.HTTPResponse) -> None:
        self._label, self._reply = label, reply

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *_: object) -> None:
        self._reply.close()

    def read(self, size: int = 1 << 20) -> bytes:
        try:
            data = self._reply.read(size)
            if len(data) == size or not self._reply.length:
                return data
        except (OSError, http.client.HTTPException):
            pass
        raise Transient(f"the download of {self._label} was cut short.", "Check the server, and the host's network.")


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *details: Any) -> urllib.request.Request | None:
        allowed = ("https://",) if request.type == "https" else ("https://", "http://")
        return super().redirect_request(request, *details) if details[-1].startswith(allowed) else None


def public_form(url: str) -> str:
    """The address without its password or query, either of which may be a credential."""
    parts = urllib.parse.urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def request(
    url: str,
    headers: Mapping[str, str] | None = None,
    *,
    method: str = "GET",
    data: bytes | None = None,
    label: str = "",
    direct: bool = False,
) -> Body:
    """`direct` is for a metadata server: no proxy, and little patience."""
    label = label or public_form(url)
    asked = urllib.request.Request(url, data, {"User-Agent": "hostagent"}, method=method)
    for name, value in (headers or {}).items():
        asked.add_unredirected_header(name, value)  # credentials are for this server alone
    opener = urllib.request.build_opener(_Redirects, urllib.request.ProxyHandler({} if direct else None))
    try:
        return Body(label, opener.open(asked, timeout=5 if direct else 60))
    except urllib.error.HTTPError as reply:
        with reply:
            refusal = Refused(label, reply)
        if reply.code in (408, 429) or reply.code >= 500:
            raise Transient(refusal.cause, "The server is busy or down: run again later.") from None
        raise refusal from None
    except (OSError, http.client.HTTPException) as error:
        raise unreachable(label, error.reason if isinstance(error, urllib.error.URLError) else error) from None


def unreachable(label: str, reason: object) -> Failure:
    if isinstance(reason, ssl.SSLCertVerificationError):
        fix = "Check the host's clock and its ca-certificates package."
        return Failure(f"the certificate of {label} is refused: {reason.verify_message}.", fix)
    return Transient(f"cannot reach {label}: {reason}.", "Check the address, and the host's network.")
