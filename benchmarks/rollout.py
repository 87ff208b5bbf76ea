"""How many hosts a bad bundle reaches, and how many soaks a good one takes. The store is a real MinIO.

Simulated hosts are threads that ask for their turns with the hosts' own code, and apply nothing.
From one bundle they fall silent. Real ones have a gate and a runner, and pull real bundles: that one powers them off.
"""

import argparse
import contextlib
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from hostagent import Failure
from hostagent.boot.follow_up import seconds_between
from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.store import Store, open_store, rollout
from hostagent.store.budget import Purpose
from hostagent.store.turns import Answer, Pace, Turns
from hostagent.store.waves import Result
from hostagent.testing import step
from kit import cli, stores
from kit.cloud import Cloud
from kit.cloud_rig import Instance

T = TypeVar("T")
# The one from which no host comes back is last, since the real hosts are shared.
BUNDLES = "fails", "kills-the-runner", "good", "never-comes-back"
RUNNER = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
KILLER = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'sleep 60; exit 1'\n"
HARM = {
    "fails": step("check", exists="/nowhere"),
    "kills-the-runner": step("file", id="harm", path="/etc/systemd/system/runner.service.d/harm.conf", content=KILLER)
    + step("service", name="runner", watch=["harm"]),
    "good": "",
    "never-comes-back": step("command", run="systemctl poweroff; sleep 60", creates="/nowhere"),
}


def wait_for_the_end(
    store: Store, soak: int, most_soaks: int, has_reached_all: Callable[[], bool]
) -> tuple[str, float]:
    """Gives the state, and the time in soaks. After a halt, or a host's loss, the others get time to go on."""
    began = time.monotonic()
    while True:
        time.sleep(soak / 50)
        summary, soaks = rollout.summary(store) or {}, (time.monotonic() - began) / soak
        if summary["state"] == "halted" or soaks > most_soaks:
            time.sleep(soak / 2)
            return summary["state"], soaks
        if summary["state"] == "done" and has_reached_all():
            return summary["state"], soaks


def simulated(count: int, soak: int, bundle: str, folder: Path) -> None:
    address, over = f"s3://bots/{bundle}", threading.Event()
    reached, told, busy = list[Turns](), list[str](), list[object]()
    # As with the default soak, a host is lost after three.
    pace = Pace(1, seconds_between(soak), 3 * soak)
    hosts = [Turns(stores.member(address, f"bot-{it}", folder / bundle), bundle, "", pace) for it in range(count)]
    for host in hosts:
        host.fleet.publish(stores.standing())
    hosts[0].announce()

    def insisting(request: Callable[[], T]) -> T:
        """As a host's timer does, when the store is too busy or too slow."""
        while True:
            try:
                return request()
            except Failure:
                busy.append(request)
                time.sleep(pace.seconds_between)

    def live(host: Turns) -> None:
        over.wait(random.uniform(0, soak / 2))  # as with the default `spread` and `soak`
        while (answer := insisting(host.ask)) is not Answer.GO:
            if answer is Answer.HALTED:
                insisting(partial(host.tell_of_a_halt, told.append))
            if over.wait(pace.seconds_between):
                return
        reached.append(host)
        if bundle == "never-comes-back":
            return
        ends = time.monotonic() + {"fails": 0, "kills-the-runner": soak / 10, "good": soak}[bundle]
        while time.monotonic() < ends:
            time.sleep(pace.seconds_between)
            insisting(host.renew)
        insisting(partial(host.report, Result.PASSED if bundle == "good" else Result.FAILED, bundle))
        insisting(partial(host.fleet.free_slot, Purpose.ROLLOUT))

    with ThreadPoolExecutor(count) as threads:
        lives = [threads.submit(live, host) for host in hosts]
        try:
            state, soaks = wait_for_the_end(open_store(address), soak, 50, lambda: len(reached) == count)
        finally:
            over.set()
    for each in lives:
        each.result()
    line = f"{bundle}: reached {len(reached)} of {count}; {state} after {soaks:.1f} soaks; {len(told)} told"
    print(f"{line}; {len(busy)} requests were made again", flush=True)


def configuration(soak: int, bundle: str) -> str:
    gate = {"interval": soak // 5, "schedule": "", "ignore": ["file_systems"]}
    return (
        '[fleet]\nstore = "s3://bots/real"\nmax_out = 2\n'
        + step("bootstrap", url="gs://bucket/b.zip", soak=soak)
        + step("health", **gate, notify_command="grep rollout_halted >> /told || true")
        + step("worker", name="runner", unit="runner.service", busy="false")
        + step("service", name="runner", enabled=True, state="running", stay_up=0)
        + step("command", run=f"touch /had-{bundle}", creates=f"/had-{bundle}")
        + HARM.get(bundle, "")
    )


def real(count: int, soak: int, bundles: list[str], server: str) -> None:
    with Cloud() as cloud, contextlib.ExitStack() as ending:
        environment = cloud.environment("gce", aws=server) | stores.MINIO_KEYS
        hosts = [ending.enter_context(Instance(base_image("bookworm"), environment)) for _ in range(count)]
        for host in hosts:
            host.put("/etc/systemd/system/runner.service", RUNNER)
            host.provision(configuration(soak, "pushed"))
        for bundle in bundles:
            config = hosts[0].config(configuration(soak, bundle))
            cli.hostagent("bundle", "--config", config, "--out", config.with_name("b.zip"))
            cloud.files["b.zip"] = config.with_name("b.zip").read_bytes()
            _pull_and_watch(hosts, soak, bundle)


def _pull_and_watch(hosts: list[Instance], soak: int, bundle: str) -> None:
    def reached() -> list[Instance]:
        return [host for host in hosts if (host.root / f"had-{bundle}").exists()]

    for host in hosts:
        host.sh("rm -f /told; systemctl start --no-block hostagent-bootstrap")
    while not reached():
        time.sleep(0.2)
    state, soaks = wait_for_the_end(open_store("s3://bots/real"), soak, 10, lambda: reached() == hosts)
    alive = [host for host in hosts if bundle != "never-comes-back" or host not in reached()]
    working = sum(host.holds("systemctl is-active runner") for host in alive)
    told = sum(int(host.sh("cat /told 2>/dev/null | wc -l || true")) for host in alive)
    line = f"{bundle}: reached {len(reached())} of {len(hosts)}; {state} after {soaks:.1f} soaks; {told} told"
    print(f"{line}; {working} runners at work", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["simulated", "real"])
    parser.add_argument("--hosts", type=int, help="default: 200 simulated, 5 real")
    parser.add_argument("--soak", type=int, help="default: 20 s simulated, 75 s real")
    parser.add_argument("--bundles", nargs="+", choices=BUNDLES, default=BUNDLES)
    arguments = parser.parse_args()
    with stores.minio() as server, tempfile.TemporaryDirectory() as folder:
        os.environ.update(stores.MINIO_KEYS, AWS_ENDPOINT_URL=server, AWS_EC2_METADATA_DISABLED="true")
        if arguments.kind == "real":
            real(arguments.hosts or 5, arguments.soak or 75, arguments.bundles, server)
            return
        for bundle in arguments.bundles:
            simulated(arguments.hosts or 200, arguments.soak or 20, bundle, Path(folder))


if __name__ == "__main__":
    main()
