"""A run that changes nothing, beside the floor; round trips; and the agent's memory. Needs root, to boot a host."""

import json
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from hostagent.controller.fleet.throwaway.host import PORT, ThrowawayHost

from .relay import relay
from .timing import interleaved, ratio, seconds_of
from .workload_images import HOSTAGENT, WORKLOAD, workload_images

_ROUNDS = 9
_FLOOR = """
import sys, fabric
address, port, key = sys.argv[1:]
options = {"key_filename": key, "look_for_keys": False, "allow_agent": False}
fabric.Connection(address, "root", int(port), connect_kwargs=options).run("python3 -I -S -c pass", in_stream=False)
"""
_PEAK_ROLE = """
from dataclasses import dataclass
from hostagent import Role

@dataclass(frozen=True, kw_only=True)
class Peak(Role):
    def changes(self, host):
        host.note(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
        yield from ()
"""


def provision(host: ThrowawayHost, port: int, config: Path) -> list[str | Path]:
    where: list[str | Path] = ["--hosts", f"{host.name}:{port}", "--ssh-config", host.ssh_config, "--accept-new-keys"]
    return [HOSTAGENT, "provision", "--config", config, *where]


def floor(host: ThrowawayHost, port: int) -> float:
    return seconds_of(sys.executable, "-c", _FLOOR, host.address, str(port), host.key)


def _agent_mib(host: ThrowawayHost) -> float:
    (host.folder / "roles").mkdir(exist_ok=True)
    (host.folder / "roles/peak.py").write_text(_PEAK_ROLE)
    (config := host.folder / "peak.toml").write_text(f'step = [{{ include = "{WORKLOAD}" }}, {{ role = "peak" }}]')
    run = subprocess.run([*provision(host, PORT, config), "--json"], capture_output=True, check=True)
    return int(json.loads(run.stdout)["hosts"][0]["steps"][-1]["notes"][0]) / 1024


def _round_trips(host: ThrowawayHost, steps: int, delay: float = 0.5) -> float:
    """How much longer a run takes on a slow link, in units of that link's delay."""
    config = host.folder / f"{steps}.toml"
    config.write_text("".join(f'[[step]]\nrole = "directory"\npath = "/srv/{n}"\n' for n in range(steps)))
    with relay((host.address, PORT), 0) as near, relay((host.address, PORT), delay) as far:
        times = interleaved({str(port): partial(seconds_of, *provision(host, port, config)) for port in (near, far)}, 3)
    return (min(times[str(far)]) - min(times[str(near)])) / delay


def _much_output(host: ThrowawayHost) -> str:
    """A million lines, 50 MB."""
    command = "touch /ran; seq -f %049.0f 1000000"
    (config := host.folder / "output.toml").write_text(
        f'[[step]]\nrole = "command"\nrun = "{command}"\nunless = "rm /ran"'
    )
    ours = partial(seconds_of, *provision(host, PORT, config))
    plain = partial(seconds_of, "ssh", "-F", host.ssh_config, host.name, command)
    times = interleaved({"ours": ours, "plain": plain}, 5)
    return f"hostagent {statistics.median(times['ours']):.2f} s, ratio to plain ssh {ratio(*times.values())}"


def main() -> None:
    with ThrowawayHost(workload_images()[1]) as host:
        print(f"Agent's peak memory: {_agent_mib(host):.1f} MiB on a first run, {_agent_mib(host):.1f} MiB converged")
        with relay((host.address, PORT), 0.05) as delayed:
            for label, port in ("loopback", PORT), ("50 ms round trip", delayed):
                tools = {
                    "ours": partial(seconds_of, *provision(host, port, WORKLOAD)),
                    "floor": partial(floor, host, port),
                }
                interleaved(tools, 1)
                ours, floors = interleaved(tools, _ROUNDS).values()
                medians = f"hostagent {statistics.median(ours):.2f} s, floor {statistics.median(floors):.2f} s"
                print(f"Converged, {label}: {medians}, ratio {ratio(ours, floors)}")
        print(f"A command that prints a million lines: {_much_output(host)}")
        print(f"Round trips: {_round_trips(host, 2):.1f} for 2 steps, {_round_trips(host, 200):.1f} for 200")


if __name__ == "__main__":
    main()
