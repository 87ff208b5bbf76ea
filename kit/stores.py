"""A real S3 server on loopback, and hosts that are only their view of a fleet."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
import urllib.request

import boto3

from hostagent.store import open_store
from hostagent.store.budget import Owner
from hostagent.store.fleet import Fleet, Folders
from hostagent.store.settings import FleetSettings
from kit import conda

MINIO_KEYS = {"AWS_ACCESS_KEY_ID": "for-the-tests", "AWS_SECRET_ACCESS_KEY": "for-the-tests-only"}


@contextlib.contextmanager
def minio(certificates=None):
    """Gives its address. It has the bucket `bots`. With a folder of public.crt and private.key, it speaks TLS."""
    program = conda.program("minio-server", "minio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    user, password = MINIO_KEYS.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory() as data:
        url, certificates = f"{'https' if certificates else 'http'}://{address}", certificates or f"{data}/none"
        command = [program, "server", "--quiet", "--address", address, "--certs-dir", certificates, f"{data}/data"]
        server = subprocess.Popen(command, env={"PATH": os.defpath, "HOME": data, **settings})
        try:
            while not _answers(f"{url}/minio/health/cluster"):
                assert server.poll() is None, "MinIO did not start"
                time.sleep(0.1)
            client("s3", url).create_bucket(Bucket="bots")
            yield url
        finally:
            server.kill()
            server.wait()


def _answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def client(service, url, **options):
    return boto3.Session(*MINIO_KEYS.values(), region_name="us-east-1").client(service, endpoint_url=url, **options)


def member(address, name, folder, max_out="10%", machine="first"):
    """Its own files are in `folder`."""
    own = folder / f"{name}-{machine}"
    folders = Folders(own / "run", own / "state", own / "results")
    return Fleet(FleetSettings(None, str(address), max_out), open_store(str(address)), Owner(name, machine), folders)


def standing(phase="in_service", fault=None, *, since="2027-01-05T10:00:00Z", remedies=()):
    """What a gate publishes."""
    check = {"name": "scratch", "status": "fail" if fault else "ok", "detail": fault or "", "fix": "", "action": "none"}
    health = {
        "verdict": "unfit" if fault else "fit",
        "level": "quick",
        "checked": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "checks": [check],
        "workers": [],
        "holds": [{"kind": "fault", "reason": fault}] if fault and phase != "waiting" else [],
        "found": {},
        "figures": [],
    }
    reason = fault and f"scratch: {fault}"
    episode = {"started": since, "ended": None, "reason": reason, "remedies": list(remedies), "outcome": None}
    return {"phase": phase, "reason": reason, "since": since, "health": health, "episodes": [episode] if fault else []}
