"""How often `report` flags a healthy fleet, and misses a slow host. The argument is the number of trials."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from hostagent.controller.report.fleet import FleetReport
from kit.simulated_fleet import Fault, Simulation

_FLEETS = {
    "5 hosts, 1 run": Simulation(5, 1),
    "10 hosts, 10 runs": Simulation(10, 10),
    "10 hosts, 10 runs, 6% noise": Simulation(10, 10, run_noise=0.06, host_noise=0.06),
    "10 hosts, 5 runs, 2% of them dips": Simulation(10, 5, dips=0.02),
    "10 hosts, 10 runs, 2% of them dips": Simulation(10, 10, dips=0.02),
    "10 hosts, 20 runs, 2% of them dips": Simulation(10, 20, dips=0.02),
    "50 hosts, 10 runs": Simulation(50, 10),
    "10 hosts, 10 runs, 8 GPUs each": Simulation(10, 10, gpus=8),
}
_LOSSES = (0.1, 0.2, 0.4)


def _flagged(simulation: Simulation) -> set[str]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        return set(FleetReport(simulation.write(Path(folder))).flagged)


def main() -> None:
    trials = int(sys.argv[1]) if sys.argv[1:] else 100
    losses = " / ".join(f"{loss:.0%}" for loss in _LOSSES)
    print(f"Reports with a false alarm, of {trials}; then misses, of {trials // 5}, of a host that lost {losses}")
    for name, fleet in _FLEETS.items():
        # The seeds are others than the tests use.
        fleets = [replace(fleet, seed=2000 + trial) for trial in range(trials)]
        line = [f"false alarms {sum(bool(_flagged(each)) for each in fleets)}"]
        for since, runs in [("always", fleet.runs), ("newest run", 1), ("last 3 runs", 3)][
            : 3 if fleet.runs > 3 else 1
        ]:
            faulty = (
                [replace(each, faults={0: Fault(loss, runs)}) for each in fleets[: trials // 5]] for loss in _LOSSES
            )
            misses = (sum(fleet.name(0) not in _flagged(each) for each in batch) for batch in faulty)
            line.append(f"{since} {' / '.join(map(str, misses))}")
        print(f"{name}: {'; '.join(line)}", flush=True)


if __name__ == "__main__":
    main()
