# mypy: allow-untyped-calls
"""A startup script's own time, from a blank host to "worker is ready", beside Buildbot's own commands. Needs root."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable

from hostagent.controller.fleet.throwaway.image import base_image
from kit.buildbot_master import Master
from kit.cloud import Cloud
from kit.cloud_rig import PACKAGES, Instance

from .timing import ratio

_HOSTS, _CONVERGED_ROUNDS = 3, 5
_NOT_OURS = ("packages", "venv", "download")
_WORKER = "setpriv --reuid=buildbot --regid=buildbot --init-groups /opt/hostagent-worker/*/bin/buildbot-worker"


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _installing(host: Instance) -> float:
    """The time of the last run's apt, pip and download steps that did any work."""
    lines = (host.root / host.last_run["journal"].lstrip("/")).read_text().splitlines()
    events = [json.loads(line) for line in lines[1:]]
    theirs = {event["step"] for event in events if event.get("role") in _NOT_OURS}
    ended = (event for event in events if event["event"] == "step-ended" and event["status"] == "changed")
    return sum(event["seconds"] for event in ended if event["step"] in theirs)


def _measure(host: Instance, master: Master, samples: dict[str, list[float]]) -> None:
    variables = f'vars = {{ master = "{master.address}", password_from = "gs://bucket/password" }}'
    script = host.script_for(f'{variables}\nstep = [{{ include = "preset:buildbot-worker" }}]')
    whole = _seconds(lambda: host.run_script(script))
    samples["Blank host, apt and pip"].append(_installing(host))
    samples["Blank host, hostagent's own"].append(whole - _installing(host))
    converged = [_seconds(lambda: host.run_script(script)) for _ in range(_CONVERGED_ROUNDS)]
    samples["Converged, worker running"].append(statistics.median(converged))
    host.reboot_and_wait()
    samples["Converged, after a reboot, until the worker is ready"].append(_seconds(lambda: host.run_script(script)))
    host.sh("systemctl stop 'hostagent-worker-*'; install -d -o buildbot /srv/peer")
    peer = f"{_WORKER} create-worker /srv/peer {master.address} {host.name} word; {_WORKER} start /srv/peer"
    samples["create-worker and start"].append(_seconds(lambda: host.sh(peer)))
    host.sh(f"{_WORKER} stop /srv/peer")
    unit = f"hostagent-worker-{host.name}"
    alone = (
        f"rm /run/{unit}/health; systemctl start {unit}; until grep -qs ready /run/{unit}/health; do sleep .02; done"
    )
    samples["The worker's unit alone, until ready"].append(_seconds(lambda: host.sh(alone)))


def main() -> None:
    samples: dict[str, list[float]] = defaultdict(list)
    names = [f"bot-{number}" for number in range(_HOSTS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud() as cloud,
        Master(folder, dict.fromkeys(names, "word")) as master,
    ):
        cloud.files["password"] = "word"
        for name in names:
            with Instance(base_image("bookworm", PACKAGES), cloud.environment("gce"), name) as host:
                assert isinstance(host, Instance)
                _measure(host, master, samples)
    for label, seconds in samples.items():
        print(f"{label}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    own, peer = samples["Blank host, hostagent's own"], samples["create-worker and start"]
    print(f"hostagent's own time, to that of create-worker and start: {ratio(own, peer)}")


if __name__ == "__main__":
    main()
