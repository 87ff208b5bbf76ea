"""pod.sync beside a loop of one rsync after another, to 8 hosts with a limited uplink on each. Needs root."""

import argparse
import random
import shlex
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from .timing import interleaved, ratio, seconds_of

HOSTAGENT = Path(sys.executable).with_name("hostagent")
# For each folder: how many files, and their size.
_TREES = {"public_examples": (300, 8 << 10), "venvs": (600, 24 << 10), "sdks": (16, 3 << 20)}


def _fill(home: Path) -> None:
    for folder, (count, size) in _TREES.items():
        for number in range(count):
            (path := home / folder / f"part{number // 30}" / f"file{number}").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(random.randbytes(size))


def _compare(cluster: Any, home: Path, rounds: int) -> None:
    names = [node.name for node in cluster.nodes]
    rsync = f"rsync --stats -av -e 'ssh -F {cluster.ssh_config}' {home}/$folder $host:{home}/"
    loop = f"for host in {shlex.join(names)}; do for folder in {shlex.join(_TREES)}; do {rsync}; done; done"
    flags = [f"--hosts={','.join(names)}", f"--ssh-config={cluster.ssh_config}", f"--home={home}"]
    commands: dict[str, list[str | Path]] = {
        "pod.sync": [HOSTAGENT, "pod.sync", *flags, *(f"--folder={folder}" for folder in _TREES)],
        "loop": ["sh", "-ec", loop],
    }

    def sample(name: str, first: bool) -> float:
        for node in cluster.nodes if first else ():
            node.sh(f"rm -rf {home}; mkdir -p {home}")
        seconds = seconds_of(*cluster.desk.enter, *commands[name])
        for node in cluster.nodes:
            arrived = sum(map(int, node.sh(f"find {home} -type f -printf '%s '").split()))
            assert arrived == sum(count * size for count, size in _TREES.values()), f"{name} left {node.name} short"
        return seconds

    for label, first, count in ("First copy", True, rounds), ("No change", False, rounds + 2):
        ours, theirs = interleaved({name: partial(sample, name, first) for name in commands}, count).values()
        medians = f"pod.sync {statistics.median(ours):.2f} s, loop {statistics.median(theirs):.2f} s"
        print(f"{label}: {medians}; times as fast: {ratio(theirs, ours)}", flush=True)


def main() -> None:
    from kit.pod_rig import Cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="100mbit", help="each host's uplink, as tc writes it")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rig: Any = Cluster
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home, rig(8) as cluster:
        _fill(Path(home))
        for network in cluster.desk, *(node.network for node in cluster.nodes):
            network.limit_uplink(options.rate)
        _compare(cluster, Path(home), options.rounds)


if __name__ == "__main__":
    main()
