"""What ten times the steps cost, up to the most that a configuration may have. Needs root, to boot a host."""

import json
import os
import subprocess
import sys
import tempfile
import time

from hostagent.controller.fleet.throwaway.host import PORT, ThrowawayHost
from hostagent.controller.fleet.throwaway.image import base_image

from .converged import _PEAK_ROLE, provision

_SIZES = 200, 2_000, 20_000


def _step(number: int) -> str:
    """Folders, templated files and links. One step in ten is watched by a later one."""
    path, kind = f'path = "/srv/{number // 100}/{number}"', number % 10
    if kind == 0:
        return f'role = "file"\nid = "watched {number}"\n{path}\ncontent = "plain"'
    if kind == 9:
        return f'role = "notice"\nwatch = ["watched {number - 9}"]\nid = "watcher {number}"'
    if kind % 3 == 0:
        return f'role = "file"\n{path}\ncontent = "{{{{ facts.hostname }}}} {number}"'
    return f'role = "directory"\n{path}' if kind % 3 == 1 else f'role = "symlink"\n{path}\ntarget = "/"'


_NOTICE_ROLE = """
from dataclasses import dataclass
from hostagent import Change, Role

@dataclass(frozen=True, kw_only=True)
class Notice(Role):
    watch: tuple[str, ...]

    def changes(self, host):
        if host.triggered:
            yield Change("notice", lambda: None)
"""


def _run(host: ThrowawayHost) -> tuple[float, float, float]:
    """Seconds, and the peak MiB of the controller and of the agent."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        command = [*provision(host, PORT, host.folder / "hostagent.toml"), "--json"]
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        (entry,) = json.load(output)["hosts"]
    if status:
        raise SystemExit(entry["error"])
    return seconds, usage.ru_maxrss / 1024, int(entry["steps"][-1]["notes"][0]) / 1024


def main() -> None:
    last: dict[str, tuple[float, ...]] = {}
    for size in map(int, sys.argv[1:] or _SIZES):
        with ThrowawayHost(base_image("bookworm")) as host:
            (host.folder / "roles").mkdir()
            (host.folder / "roles/peak.py").write_text(_PEAK_ROLE)
            (host.folder / "roles/notice.py").write_text(_NOTICE_ROLE)
            steps = [*map(_step, range(size - 1)), 'role = "peak"']
            (host.folder / "hostagent.toml").write_text("".join(f"[[step]]\n{step}\n" for step in steps))
            for label, costs in ("first run", _run(host)), ("converged", min(_run(host) for _ in range(3))):
                growth = ", ".join(f"{now / then:.1f}x" for now, then in zip(costs, last.get(label, ()), strict=False))
                figures = "{:.2f} s, controller {:.0f} MiB, agent {:.0f} MiB".format(*costs)
                print(f"{size:>6} steps, {label}: {figures}  {growth}", flush=True)
                last[label] = costs


if __name__ == "__main__":
    main()
