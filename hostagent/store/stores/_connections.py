"""HTTP over connections that stay open. urllib shakes hands for each request, and `fleet` makes thousands."""

import base64
import http.client
import queue
import ssl
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import SplitResult, unquote, urlsplit

from hostagent.base import web

# Of a reply, in bytes: more than any object may have, or a page of 1,000 names.
_LARGEST = 8 << 20
_TIMEOUT = 10


@dataclass(frozen=True)
class Reply:
    status: int
    reason: str
    headers: http.client.HTTPMessage
    data: bytes


class Connections:
    """To one server. Threads may share it. It follows no redirect, so credentials go nowhere else."""

    def __init__(self, server: str, label: str) -> None:
        self.server, self._label = server, label
        self._address = urlsplit(server)
        self._idle: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()
        self._proxy = _proxy_for(self._address)

    def request(self, method: str, path: str, headers: Mapping[str, str], data: bytes | None) -> Reply:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._connect()
        target, headers = self._address.path + path, {"User-Agent": "hostagent", **headers}
        if self._proxy and self._address.scheme == "http":
            target, headers = self.server + path, headers | _login(self._proxy)
        try:
            connection.request(method, target, data, headers)
            reply = connection.getresponse()
            content = reply.read(_LARGEST)
            if reply.length and len(content) < _LARGEST:
                raise http.client.IncompleteRead(content)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            self._idle = queue.SimpleQueue()  # the server may have closed those too
            raise web.unreachable(self._label, error) from None
        if len(content) == _LARGEST:
            connection.close()
        self._idle.put(connection)
        return Reply(reply.status, reply.reason, reply.headers, content)

    def _connect(self) -> http.client.HTTPConnection:
        first_hop = (self._proxy or self._address).netloc.rpartition("@")[2]
        if self._address.scheme == "http":
            return http.client.HTTPConnection(first_hop, timeout=_TIMEOUT)
        connection = http.client.HTTPSConnection(first_hop, timeout=_TIMEOUT, context=self._tls)
        if self._proxy:
            connection.set_tunnel(self._address.netloc, headers=_login(self._proxy))
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def _proxy_for(address: SplitResult) -> SplitResult | None:
    proxy = urllib.request.getproxies().get(address.scheme)
    if not proxy or urllib.request.proxy_bypass(address.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _login(proxy: SplitResult) -> dict[str, str]:
    login = unquote(proxy.netloc.rpartition("@")[0])
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
