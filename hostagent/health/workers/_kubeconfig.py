"""Where a kubeconfig's API server is, and how to log in to it."""

import base64
import json
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from hostagent.base.errors import Failure, explain
from hostagent.system import commands

from . import _yaml

_FIX = "Mend it, or name another as `kubeconfig` in the `health` step."
_SECONDS_FOR_A_PLUGIN = 30


@dataclass(frozen=True)
class Login:
    server: SplitResult
    # The name that its certificate must have.
    server_name: str
    tls: ssl.SSLContext
    token: str = field(repr=False)


def log_in(path: Path) -> Login:
    try:
        return _login(_yaml.parse(path.read_text("utf-8-sig")), path.parent)
    except (Failure, OSError) as error:
        raise Failure(f"{path} cannot be used: {explain(error)}", _FIX) from None
    except ValueError as error:
        raise Failure(f"{path} cannot be used: {error}.", _FIX) from None
    except (LookupError, TypeError, AttributeError):
        raise Failure(f"{path} is not a kubeconfig.", _FIX) from None


def _login(config: dict[str, Any], folder: Path) -> Login:
    context = _named(config, "context", config.get("current-context"))
    cluster, user = _named(config, "cluster", context["cluster"]), _named(config, "user", context["user"])
    server = urlsplit(cluster["server"])
    if server.scheme != "https" or not server.hostname or cluster.get("proxy-url"):
        raise Failure("its `server` must be an https address, with no `proxy-url`.")
    authority = _pem(cluster, "certificate-authority", folder)
    certificate, key = _pem(user, "client-certificate", folder), _pem(user, "client-key", folder)
    token = (folder / user["tokenFile"]).read_text() if user.get("tokenFile") else user.get("token") or ""
    if user.get("exec"):
        given = _run_plugin(user["exec"], {"server": cluster["server"]}, authority, folder)
        certificate, key = given.get("clientCertificateData", certificate), given.get("clientKeyData", key)
        token = given.get("token", token)
    if not (token or certificate):
        raise Failure("its user has no client certificate, token or `exec` plugin.")
    if len(token.split()) > 1:  # or http.client's error would quote it
        raise Failure("its token is more than one word.")
    tls = _trusting(authority, verify=cluster.get("insecure-skip-tls-verify") is not True)
    if certificate:
        _present(tls, f"{certificate}\n{key}")
    return Login(server, cluster.get("tls-server-name") or server.hostname, tls, token.strip())


def _named(config: dict[str, Any], kind: str, name: str | None) -> dict[str, Any]:
    for entry in config[f"{kind}s"] or ():
        if entry["name"] == name:
            return dict(entry[kind] or {})
    raise Failure(f"it has no {kind} `{name}`." if name else f"it names no current {kind}.")


def _pem(section: dict[str, Any], key: str, folder: Path) -> str:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(data).decode("ascii", "ignore")
    return (folder / section[key]).read_text("ascii", "ignore") if section.get(key) else ""


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, str], authority: str, folder: Path) -> dict[str, str]:
    """As EKS and GKE log in. Gives the status of its ExecCredential."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster | {"certificate-authority-data": base64.b64encode(authority.encode()).decode()}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    program = str(folder / plugin["command"]) if "/" in plugin["command"] else plugin["command"]
    argv = [program, *(plugin.get("args") or ())]
    said = commands.run(argv, check=False, env=environment, timeout=_SECONDS_FOR_A_PLUGIN)
    try:
        return dict(json.loads(said.stdout)["status"])
    except (ValueError, KeyError, TypeError):
        last_words = said.stderr.strip().rpartition("\n")[2][:300]  # its output may hold a token
        raise Failure(f"{program} gave no credential: {last_words or f'it exited {said.code}'}.") from None


def _trusting(authority: str, *, verify: bool) -> ssl.SSLContext:
    # From Python 3.13, the default context refuses the authorities of older clusters, which Kubernetes accepts.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    elif authority:
        tls.load_verify_locations(cadata=authority)
    else:
        tls.load_default_certs()
    return tls


def _present(tls: ssl.SSLContext, certificate_and_key: str) -> None:
    """`ssl` reads a key only from a file. This one has no name, and is in memory, since the disk may be full."""
    with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
        file.write(certificate_and_key)
        file.flush()
        tls.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
