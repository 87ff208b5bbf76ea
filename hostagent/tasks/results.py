"""collect and report."""

import gc
import os
import tempfile
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hostagent.base.errors import Failure

from ._command import DIFFERENT, FINE, Call, command, flag, warn
from ._hosts import NO_HOSTS, ConfigFlags, HostFlags, answer, run_on_hosts, show_what_is_left

if TYPE_CHECKING:
    from hostagent.controller.report.fleet import FleetReport


@dataclass(frozen=True)
class CollectFlags:
    out: str = flag("The folder to fill, with a folder for each host. Default: results.", "results")


@dataclass(frozen=True)
class ReportFlags:
    path: str = flag("A result file, a folder of them, or a fleet's store.", MISSING)
    html: str | None = flag("Write one self-contained page to this file.")
    csv: str | None = flag("Write every result, one a row, to this file.")
    show: str | None = flag("Show these hosts' figures: names, ranges, globs, a state such as flagged, or all.")


@command(NO_HOSTS)
def collect(call: Call, source: ConfigFlags, where: HostFlags, flags: CollectFlags) -> int:
    """Fetch the benchmark results that are not here yet."""
    from hostagent.controller.fleet.collection import Collection
    from hostagent.controller.report.analysis.history import COLLECTED

    targets = where.targets(inventory := source.inventory())
    if call.dry:
        raise Failure("collect has no dry run.", "It changes nothing on the hosts: run it without --dry.")
    collection = Collection(Path(flags.out).expanduser().resolve(), COLLECTED)
    outcomes = run_on_hosts(call, where, targets, collection.job_for, listener=collection.hear)
    code = answer(call, outcomes)
    had = sum(count for outcome in outcomes if type(count := outcome.answers["already_had"]) is int)
    reached = f"{sum(outcome.succeeded for outcome in outcomes):,} of {len(outcomes):,} hosts"
    call.terminal.say(f"{collection.fetched.total():,} new, {had:,} already in {flags.out}, from {reached}", "bold")
    show_what_is_left(call, "collect", inventory, outcomes, source, where, flags)
    return code


@command(NO_HOSTS)
def report(call: Call, flags: ReportFlags) -> int:
    """Say which hosts are fit, which are not, and why. Exits 2 if one is unfit or flagged."""
    from hostagent.controller.report.fleet_csv import fleet_csv
    from hostagent.controller.report.output import Pieces, write_output
    from hostagent.controller.report.terminal.fleet import show_fleet

    outputs = [name for name in (flags.html, flags.csv) if name is not None]
    for name in outputs:
        if not name or name.lower().endswith(".json") or os.path.isdir(name) or outputs.count(name) > 1:
            raise Failure(f"the report cannot be written to `{name}`.", "Name a file of its own, such as fleet.html.")
    gc.disable()  # a large fleet's history is millions of small tuples, and none is garbage
    fleet = _read(flags.path)
    if not fleet.states and len(fleet.skipped) == 1:
        raise Failure(fleet.skipped[0]["error"])
    for skipped in fleet.skipped:
        warn(f"skipped: {skipped['error']}")
    if not fleet.states:
        fix = "Check the address." if fleet.view else "Fetch some with `hostagent collect --out DIR`."
        raise Failure(f"{flags.path} holds no results.", fix)
    chosen = () if flags.show is None else set(fleet.chosen(flags.show))
    # The files first, so that `| head` costs none of them.
    if flags.csv and not call.dry:
        write_output(flags.csv, Pieces(fleet_csv(fleet)))
    if flags.html and not call.dry:
        from hostagent.controller.report.html.fleet_page import fleet_page

        write_output(flags.html, fleet_page(fleet))
    if call.as_json:
        call.answer(**fleet.document())
    terminal = call.terminal_beside(*outputs)
    show_fleet(terminal, fleet, chosen)
    for name in outputs:
        terminal.say(f"{'Would write' if call.dry else 'Wrote'} {name}")
    return DIFFERENT if fleet.has_faults else FINE


def _read(place: str) -> "FleetReport":
    from hostagent.controller.report.fleet import FleetReport
    from hostagent.controller.report.store_access import is_store, open_as_user
    from hostagent.controller.report.store_view import StoreView

    if not is_store(place):
        return FleetReport(Path(place).expanduser())
    ConfigFlags().extensions()  # the kind of store may be the user's own
    with tempfile.TemporaryDirectory(prefix="hostagent-") as folder:
        return FleetReport(Path(folder), StoreView(open_as_user(place), copy_to=Path(folder)))
