"""Requests to a Kubernetes API server."""

import http.client
import json
import socket
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure

from ._kubeconfig import log_in

_SECONDS = 10


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig, self._login = kubeconfig, log_in(kubeconfig)

    def ask(
        self, method: str, path: str, body: object = None, *, form: str = "json", unless: tuple[int, ...] = ()
    ) -> dict[str, Any]:
        """Every error is a Failure, but for the statuses in `unless`, which give an empty answer."""
        status, answer = self._send(method, path, body, form)
        if status == HTTPStatus.UNAUTHORIZED:  # a long drain outlasts a token
            self._login = log_in(self._kubeconfig)
            status, answer = self._send(method, path, body, form)
        if status in unless:
            return {}
        document = {}
        with suppress(ValueError, TypeError):
            document = dict(json.loads(answer))
        if status >= HTTPStatus.MULTIPLE_CHOICES or "kind" not in document:
            said = document.get("message", "that is no answer of an API server")
            raise Failure(f"Kubernetes answered {status}: {said}.", f"Check the cluster, and {self._kubeconfig}.")
        return document

    def _send(self, method: str, path: str, body: object, form: str) -> tuple[int, bytes]:
        login, server = self._login, self._login.server
        headers = {"Accept": "application/json", "Content-Type": f"application/{form}", "User-Agent": "hostagent"}
        if login.token:
            headers["Authorization"] = f"Bearer {login.token}"
        data = None if body is None else json.dumps(body)
        try:
            with closing(http.client.HTTPSConnection(server.netloc, context=login.tls)) as connection:
                plain = socket.create_connection((connection.host, connection.port), _SECONDS)
                connection.sock = login.tls.wrap_socket(plain, server_hostname=login.server_name)
                connection.request(method, server.path.rstrip("/") + path, data, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
        except (OSError, http.client.HTTPException) as error:
            fix = f"Check the network, the API server, and {self._kubeconfig}."
            raise Failure(f"cannot reach Kubernetes at {server.netloc}: {error}.", fix) from None
