"""The README's first command on this machine's GPU, in a throwaway systemd host; then the service beside `bench`.

It needs root. Exits 1 unless the job works and the service is within 10% of the same run outside its sandbox.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from hostagent.base.toml import read_toml
from hostagent.system import gpus

from .overlay_host import OverlayHost
from .repack import repack

_ROOT = Path(__file__).parent.parent
_CHECKOUT = ("hostagent", "roles", "systemd", "run", "tasks.py", "pyproject.toml", "README.md")
_DISK, _TMPFS = "/var/lib/hostagent-bench", "/mnt/hostagent-tmpfs"
_PROVISION = "cd /root/hostagent; ./run provision --preset bench-host --local"
_TOLERANCE = 0.1


def _expect(holds: object, what: str) -> None:
    print(f"{'yes' if holds else 'NO '}  {what}", flush=True)
    if not holds:
        sys.exit(1)


def _show(host: OverlayHost, command: str) -> str:
    said = host.sh(command, check=False)
    print(f"$ {command}\n{said}\n", flush=True)
    return said


def _prepare(host: OverlayHost, wheels: Path | None) -> None:
    (checkout := host.root / "root/hostagent").mkdir()
    for name in _CHECKOUT:
        shutil.copytree(_ROOT / name, checkout / name) if (_ROOT / name).is_dir() else shutil.copy(
            _ROOT / name, checkout
        )
    if wheels:
        found, project = gpus.find_gpus(), read_toml(_ROOT / "pyproject.toml")
        needed = [*project["project"]["dependencies"], *project["build-system"]["requires"], "editables"]
        shutil.copytree(wheels, host.root / "wheels")
        portable = [text for text in needed if "python_version" not in text or sys.version_info < (3, 11)]
        repack([*portable, *(gpus.python_packages(found) if found else ())], host.root / "wheels")
        os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS="/wheels")  # the host's commands inherit these
    host.sh("ldconfig")


def _status(host: OverlayHost) -> Any:
    return json.loads(host.sh("hostagent status --json 2>/dev/null"))["hosts"][0]


def _main_job(host: OverlayHost, target: str) -> None:
    _expect(_show(host, f"{_PROVISION}; echo exit $?").endswith("exit 0"), "the first run succeeds")
    status = _status(host)
    ran = {(each["target"], each["source"], each["verified"]) for each in status["benchmark"]["results"]}
    _expect(ran == {(target, "device", True)}, f"each case reads the disk into {target} memory, and is verified")
    unit = host.sh("systemctl show -P Result -P User -P ProtectSystem hostagent-bench").split()
    _expect(set(unit) == {"success", "hostagent-bench", "strict"}, "the sandboxed service ran it")
    _expect("seq_4m" in _show(host, "hostagent status"), "`status` shows the result")
    again = json.loads(host.sh(f"{_PROVISION} --json 2>/dev/null"))["hosts"][0]
    _expect(again["status"] == "ok", f"a second run changes nothing ({again['seconds']:.1f} s)")
    _show(host, "du -sh /opt/hostagent/venv; hostagent doctor")


def _compare(host: OverlayHost, folder: str, rounds: int) -> list[float]:
    """The service's median over that of `bench`, for each case. The two take turns."""
    host.sh(f"{_PROVISION} --var bench_dir={folder}")  # which measures only if the folder is a new one
    measured = shlex.quote(_status(host)["benchmark"]["request"]["dir"])
    speeds: dict[str, tuple[list[float], list[float]]] = {}
    for number in range(rounds):
        if number:  # provisioning has just run the first
            host.sh("systemctl start hostagent-bench")
        inside = _status(host)["benchmark"]
        outside = json.loads(host.sh(f"hostagent bench --dir {measured} --json 2>/dev/null"))
        for side, document in enumerate((inside, outside)):
            for result in document["results"]:
                speeds.setdefault(result["case"], ([], []))[side].append(result["mib_per_s"])
                settings = (result[key] for key in ("case", "mib_per_s", "engine", "threads", "queue_depth"))
                print(number + 1, ("service", "bench")[side], *settings, flush=True)
    for case, (service, plain) in speeds.items():
        ratio = median(service) / median(plain)
        print(f"{folder} {case}: service {service}, bench {plain} MiB/s; ratio of medians {ratio:.2f}", flush=True)
    return [median(service) / median(plain) for service, plain in speeds.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default="/var/tmp", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tmpfs", action="store_true", help="compare on the host's tmpfs too")
    parser.add_argument("--debs", type=Path, help="with no network: a folder of systemd's and the headers' packages")
    parser.add_argument("--wheels", type=Path, help="with no network: the wheels that this Python has not installed")
    flags = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        disk = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hostagent-disk-", dir=flags.dir))
        cleanup.enter_context(host := OverlayHost(Path(disk), _DISK, flags.debs))
        Path(disk).chmod(0o755)
        _prepare(host, flags.wheels)
        _main_job(host, "gpu" if gpus.find_gpus() else "host")
        ratios = [
            ratio for folder in (_DISK, _TMPFS)[: 1 + flags.tmpfs] for ratio in _compare(host, folder, flags.rounds)
        ]
        _expect(all(abs(ratio - 1) <= _TOLERANCE for ratio in ratios), "the service is within 10% of `bench`")


if __name__ == "__main__":
    main()
