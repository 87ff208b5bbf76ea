"""The time and memory of `report --html --csv`. Arguments are fleets, as in 1000x100: hosts, and the runs of each."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from kit.browser import chromium
from kit.simulated_fleet import Fault, Simulation

from .timing import interleaved, ratio, seconds_of
from .workload_images import HOSTAGENT

_FAULTS = {3: Fault(0.4, pcie_width=8), 70: Fault(0.2, runs=5, kernel="6.12.9")}


def _command(folder: Path) -> list[str | Path]:
    return [HOSTAGENT, "report", folder / "in", "--html", folder / "page.html", "--csv", folder / "all.csv"]


def _seconds(folder: Path) -> float:
    began = time.perf_counter()
    if subprocess.run(_command(folder), stdout=subprocess.DEVNULL).returncode != 2:
        raise SystemExit(f"the report of {folder} did not find the faults")
    return time.perf_counter() - began


def _peak_mib(folder: Path) -> int:
    """Of all its processes, with a shared page counted once. Looking slows it down, so this run is not timed."""
    process, peak = psutil.Popen(_command(folder), stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children())))
            process.wait(0.2)
    return peak >> 20


def compare(folders: Sequence[Path]) -> None:
    peaks = {folder: _peak_mib(folder) for folder in folders}
    times = interleaved({folder.name: partial(_seconds, folder) for folder in folders}, 3)
    for folder in folders:
        seconds, page = times[folder.name], folder / "page.html"
        taken = f"{statistics.median(seconds):.1f} s, {ratio(seconds, times[folders[0].name])} times the first"
        print(f"{folder.name}: {taken}; {peaks[folder]} MiB; page {page.stat().st_size / 2**20:.1f} MiB", flush=True)
        if shutil.which("chromium"):
            browser = chromium(page, folder / "profile", "1280,1000", f"--screenshot={folder}/page.png")
            print(f"    Chromium starts and draws the page in {seconds_of(*browser):.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folders = [Path(scratch, size) for size in sys.argv[1:] or ("1000x10", "1000x100")]
        for folder in folders:
            hosts, runs = map(int, folder.name.split("x"))
            Simulation(hosts, runs, faults=_FAULTS).write(folder / "in")
        compare(folders)


if __name__ == "__main__":
    main()
