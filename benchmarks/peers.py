"""The workload beside Ansible and pyinfra, on real hosts. Needs root.

Arguments: any of `loopback`, `delayed`, `blank` and `fleet` (default: all), and a number of rounds.
`prepare` only installs the peers and builds the images.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from hostagent.bench.storage.core.build import cache_folder
from hostagent.controller.fleet.throwaway.host import PORT, ThrowawayHost

from .converged import floor
from .relay import relay
from .timing import interleaved, ratio, seconds_of
from .workload_images import HOSTAGENT, PACKAGES, WORKLOAD, check_outcome, on_host, workload_images

_PEERS = cache_folder() / "peers"
_REQUIREMENTS = {"pyinfra": ["pyinfra"], "ansible": ["ansible", "mitogen"]}
_FLEET = 30
# hostagent over a live ControlMaster, which pyinfra cannot use.
_SHARED = "shared"
# Where the peers look to see whether the package lists are fresh. With stale ones they would refresh them.
_LISTS_ARE_FRESH = "mkdir -p /var/lib/apt/periodic; touch /var/lib/apt/lists /var/lib/apt/periodic/update-success-stamp"

Tools = dict[str, Callable[[], float]]


def _install_peers() -> None:
    for name, packages in _REQUIREMENTS.items():
        if not (_PEERS / name / "bin" / name).exists():
            seconds_of(sys.executable, "-m", "venv", _PEERS / name)
            seconds_of(_PEERS / name / "bin/pip", "install", *packages)
        listed = subprocess.run([_PEERS / name / "bin/pip", "freeze"], capture_output=True, text=True).stdout.split()
        print(*(line for line in listed if line.startswith(("pyinfra=", "ansible-core=", "mitogen="))))


def _tools(hosts: Sequence[ThrowawayHost], folder: Path, port: int = PORT) -> Tools:
    """Each with its best settings. Ansible keeps its SSH connection open from one run to the next."""
    names, config = [host.name for host in hosts], Path(tempfile.mkdtemp(dir=folder), "ssh_config")
    known_hosts = config.with_name("known_hosts")
    known_hosts.write_text("".join(host.known_hosts.read_text().replace(f":{PORT} ", f":{port} ") for host in hosts))
    settings = "".join(host.ssh_config.read_text().replace(str(host.known_hosts), str(known_hosts)) for host in hosts)
    config.write_text(settings.replace(f"Port {PORT}", f"Port {port}"))
    variables = {"packages": PACKAGES, "ansible_python_interpreter": "/usr/bin/python3"}
    ansible: list[str | Path] = [
        *("ANSIBLE_PIPELINING=1", f"ANSIBLE_SSH_CONTROL_PATH_DIR={config.parent}", f"ANSIBLE_FORKS={len(hosts)}"),
        f"ANSIBLE_SSH_ARGS=-F {config} -o ControlMaster=auto -o ControlPersist=60s",
        *(_PEERS / "ansible/bin/ansible-playbook", "-i", ",".join(names) + ",", "-e", json.dumps(variables)),
        WORKLOAD.with_name("playbook.yml"),
    ]
    (strategies,) = _PEERS.glob("ansible/lib/*/site-packages/ansible_mitogen/plugins/strategy")
    pyinfra: list[str | Path] = [
        *(_PEERS / "pyinfra/bin/pyinfra", "-y", "--parallel", str(len(hosts))),
        *("--data", f"ssh_config_file={config}", "--data", f"packages={' '.join(PACKAGES)}"),
        *(",".join(f"@ssh/{name}" for name in names), WORKLOAD.with_name("deploy.py")),
    ]
    commands: dict[str, list[str | Path]] = {
        "hostagent": [HOSTAGENT, "provision", "--config", WORKLOAD, "--hosts", ",".join(names), "--ssh-config", config],
        "pyinfra": pyinfra,
        "Ansible": ["env", *ansible],
        "Mitogen": ["env", "ANSIBLE_STRATEGY=mitogen_linear", f"ANSIBLE_STRATEGY_PLUGINS={strategies}", *ansible],
    }
    (shared := config.with_name("shared")).write_text(
        f"ControlMaster auto\nControlPath {config.parent}/%n\nControlPersist 60\n{config.read_text()}"
    )
    commands[_SHARED] = [*commands["hostagent"][:-1], shared]
    return {name: partial(seconds_of, *command) for name, command in commands.items()}


def _show(title: str, samples: Mapping[str, Sequence[float]]) -> None:
    print(f"{title}: seconds, and times hostagent's")
    for name, times in samples.items():
        spread = f"{statistics.median(times):6.2f} ({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:10}{spread}  {ratio(times, samples['hostagent'])}", flush=True)
    if _SHARED in samples:
        print(f"  pyinfra takes {ratio(samples['pyinfra'], samples[_SHARED])} times as long as {_SHARED}")


def _converged(image: Path, folder: Path, rounds: int, round_trip: float) -> None:
    with ThrowawayHost(image) as host, relay((host.address, PORT), round_trip) as delayed:
        on_host(host, _LISTS_ARE_FRESH)
        port = delayed if round_trip else PORT
        tools = _tools([host], folder, port) | {"floor": partial(floor, host, port)}
        interleaved(tools, 1)
        tools["hostagent"]()  # the peers write the tmpfs's line of fstab in their own way
        _show(f"Converged, {round_trip * 1000:.0f} ms round trip", interleaved(tools, rounds))
        check_outcome(host)


def _blank(image: Path, folder: Path, rounds: int) -> None:
    def first_run(name: str) -> float:
        with ThrowawayHost(image) as host:
            seconds = _tools([host], folder)[name]()
            check_outcome(host)
            return seconds

    names = "hostagent", "pyinfra", "Ansible"  # under Mitogen, the apt module fails on a host without python3-apt
    _show("Blank", interleaved({name: partial(first_run, name) for name in names}, rounds))


def _fleet(image: Path, folder: Path, rounds: int) -> None:
    with contextlib.ExitStack() as booted:
        hosts = [booted.enter_context(ThrowawayHost(image)) for _ in range(_FLEET)]
        for host in hosts:
            on_host(host, _LISTS_ARE_FRESH)
        tools = {name: tool for name, tool in _tools(hosts, folder).items() if name in ("hostagent", "pyinfra")}
        tools["hostagent"]()
        _show(f"{_FLEET} converged hosts", interleaved(tools, rounds))
        for host in hosts:
            check_outcome(host)


def main() -> None:
    wanted = [word for word in sys.argv[1:] if not word.isdecimal()]
    rounds = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 3)
    _install_peers()
    converged, blank = workload_images()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        comparisons: dict[str, Callable[[], None]] = {
            "prepare": lambda: None,
            "loopback": partial(_converged, converged, folder, rounds, 0),
            "delayed": partial(_converged, converged, folder, rounds, 0.05),
            "blank": partial(_blank, blank, folder, rounds),
            "fleet": partial(_fleet, converged, folder, rounds),
        }
        for comparison in [comparisons[word] for word in wanted or comparisons]:
            comparison()


if __name__ == "__main__":
    main()
