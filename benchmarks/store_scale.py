"""The requests of each host as a fleet grows, their monthly cost, and the time of `fleet`. On MinIO, over TLS."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from botocore.config import Config

from hostagent.store import records
from hostagent.store.fleet import Purpose
from hostagent.store.stores._connections import Connections, Reply
from kit import stores

from .timing import interleaved, ratio, seconds_of
from .workload_images import HOSTAGENT

# Dollars for each request: S3 Standard in us-east-1. GCS's Standard class in one region costs the same.
_PRICES = {"PUT": 5e-6, "LIST": 5e-6, "GET": 4e-7, "DELETE": 0}
_MONTH = 30 * 86400
_SAMPLE = 20

Joined = Callable[[], Any]


def _requests(step: Callable[[Joined], object], hosts: list[Joined]) -> dict[str, float]:
    """For each host, by kind."""
    counts, request = Counter[str](), Connections.request

    def counting(connections: Connections, method: str, path: str, *rest: Any) -> Reply:
        counts["LIST" if "list-type" in path else method] += 1
        return request(connections, method, path, *rest)

    with mock.patch.object(Connections, "request", counting):
        for host in hosts:
            step(host)
    return {kind: count / len(hosts) for kind, count in sorted(counts.items())}


def _check(joined: Joined) -> None:
    joined().publish(stores.standing())


def _reboot(joined: Joined) -> None:
    """Each check, and each report of one, is a process of its own, and so joins anew."""
    for purpose, phase in (Purpose.DRAIN, "drained"), (Purpose.REPAIR, "repairing"):
        if not joined().take_slot(purpose, "a fault", share=0.5):
            raise SystemExit("a host got no slot")
        joined().publish(stores.standing(phase, "a fault"))
    host = joined()
    for purpose in Purpose.REPAIR, Purpose.DRAIN:
        host.free_slot(purpose)
    _check(joined)


def _read_with_boto3(url: str, prefix: str) -> float:
    began, s3 = time.perf_counter(), stores.client("s3", url, config=Config(max_pool_connections=64))
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket="bots", Prefix=prefix)
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda key: s3.get_object(Bucket="bots", Key=key)["Body"].read(), pages.search("Contents[].Key")))
    return time.perf_counter() - began


def measure(url: str, count: int, folder: Path) -> None:
    address = f"s3://bots/{count}"
    hosts: list[Joined] = [partial(stores.member, address, f"bot-{number:04}", folder) for number in range(count)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(_check, hosts))
    sample = hosts[-_SAMPLE:]
    quiet = _requests(_check, sample)
    for sent in folder.glob("*/run/fleet-sent.json"):  # as when a heartbeat is due
        sent.unlink()
    heartbeat = _requests(_check, sample)
    print(f"{count} hosts. A check: {quiet}. A heartbeat: {heartbeat}. A reboot: {_requests(_reboot, sample)}.")
    beats = _MONTH / records.HEARTBEAT
    dollars = beats * sum(_PRICES[kind] * each for kind, each in heartbeat.items())
    print(f"    A healthy host's month: {beats * sum(heartbeat.values()):,.0f} requests, ${dollars:.3f}.")
    tools = {
        "fleet": partial(seconds_of, HOSTAGENT, "fleet", "--store", address),
        "boto3": partial(_read_with_boto3, url, f"{count}/{records.HOSTS.prefix}"),
    }
    times = interleaved(dict(tools), 3)
    print(f"    fleet: {statistics.median(times['fleet']):.2f} s, {ratio(*times.values())} of boto3's.", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        public, subject = f"{scratch}/public.crt", ["-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{scratch}/private.key"]
        subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", public], check=True, capture_output=True)
        os.environ.update(stores.MINIO_KEYS, SSL_CERT_FILE=public, AWS_CA_BUNDLE=public)
        with stores.minio(scratch) as url:
            os.environ.update(AWS_ENDPOINT_URL_S3=url, AWS_EC2_METADATA_DISABLED="true")
            for count in sys.argv[1:] or ("20", "200", "2000"):
                measure(url, int(count), Path(scratch, count))


if __name__ == "__main__":
    main()
