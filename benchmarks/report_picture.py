"""Draw docs/report.png: the report's page for a simulated fleet, in Chromium. An argument names a folder to keep."""

import subprocess
import sys
import tempfile
from pathlib import Path

from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.html.fleet_page import fleet_page
from kit.browser import chromium
from kit.simulated_fleet import Fault, Simulation, write_verdict

_PICTURE = Path(__file__).parent.parent / "docs/report.png"


def _write_fleet(folder: Path) -> Path:
    updated = Fault(0.15, runs=9, driver="590.44")
    faults = {**dict.fromkeys(range(16, 28), updated), 41: Fault(0.4, disk="QL2000")}
    fleet = Simulation(64, 40, gpus=8, prefix="gpu", faults=faults)
    fleet.write(folder)
    for number in range(fleet.hosts):
        write_verdict(folder / fleet.name(number))
    link = {"name": "pcie_width", "status": "fail", "detail": "GPU 5: x4, expected x16", "action": "replace"}
    write_verdict(folder / fleet.name(19), link | {"fix": "Reseat the card or its riser first."})
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).absolute()
        (page := folder / "fleet.html").parent.mkdir(parents=True, exist_ok=True)
        page.write_text(fleet_page(FleetReport(_write_fleet(folder / "results"))), "utf-8")
        subprocess.run(chromium(page, Path(scratch, "profile"), "1200,1010", f"--screenshot={_PICTURE}"), check=True)


if __name__ == "__main__":
    main()
