"""Put a worker's unit behind the gate, and leave one that is held for the gate to start."""

import os
from collections.abc import Iterator
from functools import partial

from hostagent import Change, Host, Role, Worker
from hostagent.health import conditions, news
from hostagent.health.gate import repairs
from hostagent.health.settings import ENDING_UNIT, FILE, FULL_UNIT, PROGRAM, Settings
from hostagent.health.workers._unit import UnitWorker

from ...absent import Absent
from ...file import File
from ..own_command import without_host_command
from . import systemd
from .own_units import without_unit

HEAD = "# Written by hostagent.\n"


def behind_gate(host: Host, worker: Worker, settings: Settings | None) -> Iterator[Change | Role]:
    is_unit = isinstance(worker, UnitWorker)
    condition = conditions.MAY_WORK if is_unit else conditions.CHECKED
    # No After=, since systemd would then hold every check back until a draining worker has stopped.
    at_boot = "" if is_unit else conditions.after_the_run_at_boot(worker.unit)  # or its own drop-in has this
    text = f"{HEAD}[Unit]\n{at_boot}ConditionPathExists={condition}\n"
    yield from drop_in(
        host, worker.unit, conditions.GATE_DROP_IN, text if settings and settings.gates(worker) else None
    )


def drop_in(host: Host, unit: str, name: str, text: str | None) -> Iterator[Change | Role]:
    """With no text, it goes."""
    path = f"{conditions.UNITS}/{unit}.d/{name}"
    if text is None and not host.files.stat(path):
        return
    yield Absent(path=path) if text is None else File(path=path, content=text, mode=0o644)
    folder = os.path.dirname(path)
    if text is None and unit.startswith("hostagent-") and set(os.listdir(folder)) <= {name}:
        yield Change(f"remove {folder}", partial(host.files.remove, folder))
    if host.systemd_running:
        # NeedDaemonReload misses a folder of drop-ins that is new.
        live = systemd.show(unit, "DropInPaths,NeedDaemonReload,LoadState")
        is_seen, is_wanted = f"/{name}" in live["DropInPaths"], text is not None
        if live["NeedDaemonReload"] == "yes" or (live["LoadState"] == "loaded" and is_seen != is_wanted):
            yield Change("reload systemd", partial(host.run, ["systemctl", "daemon-reload"]))


def without_gate(host: Host) -> Iterator[Change | Role]:
    """The units' conditions go with it, or no worker would start after the next boot."""
    for unit in "hostagent-health.timer", "hostagent-health-full.timer", repairs.UNIT, ENDING_UNIT:
        yield from without_unit(host, unit)
    if host.files.stat(str(FILE)):
        yield Change("resume the workers that the gate drained", partial(host.run, [str(PROGRAM), "open"]))
    for path in sorted(conditions.UNITS.glob(f"*.d/{conditions.GATE_DROP_IN}")):
        yield from drop_in(host, path.parent.stem, conditions.GATE_DROP_IN, None)
    for unit in FULL_UNIT, news.UNIT, "hostagent-health.service":  # last, since it admits the workers after a power cut
        yield from without_unit(host, unit)
    yield Absent(path=str(FILE))
    yield Absent(path=str(news.RECEIVER))
    yield from without_host_command(host, str(PROGRAM.parent))
    yield Absent(path=str(PROGRAM.parent), recursive=True)
