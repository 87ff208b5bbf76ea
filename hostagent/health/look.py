"""A host's whole quick verdict. It changes nothing on the host."""

from collections.abc import Sequence

from ..base.errors import Failure, explain
from . import expectations
from .checks import Finding
from .hardware.gpus import Gpus
from .quick import quick_look
from .record import Record
from .settings import Settings
from .stored_figures import Standing, standings
from .verdict import Health


def look(
    settings: Settings, record: Record, *, with_figures: bool, secret_files: Sequence[str] = ()
) -> tuple[Health, list[Standing]]:
    """`record` is brought up to date, and not saved."""
    health, measured = quick_look(settings, record.memory, secret_files=secret_files), []
    try:
        measured = list(standings(settings, [each.name for each in record.findings()])) if with_figures else []
    except (Failure, OSError, ValueError, LookupError, TypeError) as error:
        names = {"figures", *settings.floor, *({"benchmark"} & {each.name for each in record.findings()})}
        health.checks += [Finding(name, "unknown", explain(error)) for name in sorted(names)]
    health.checks += [finding for each in measured for finding in each.findings]
    wrong = [Finding(**each) for each in record.memory.get("wrong data", ())]
    health.checks = [each for each in health.checks if each.name not in {it.name for it in wrong}] + wrong
    health.checks += expectations.losses(record.most, health.found, settings.expect)
    # That a check hangs now does not show that its fault is gone.
    unsettled = {each.name for each in health.checks if each.status == "unknown"}
    if any(each.name == "gpu_driver" and each.status != "ok" for each in health.checks):
        unsettled |= set(Gpus.gives)
    unsettled -= {each.name for each in health.faults}
    health.checks += [each for each in record.findings() if each.name in unsettled]
    for unit, since in record.due.items():
        what = "the benchmark" if unit == "hostagent-bench.service" else "the full check"
        detail = f"{what} has waited for an idle host since {since}"
        health.checks.append(Finding("idle", "warn", detail, "`hostagent drain` makes room for it."))
    if record.flapping:
        detail = f"it went out and came back {settings.max_returns} times within a day, and then went out again"
        health.checks.append(Finding("flapping", "fail", detail, "Find the cause, then run `hostagent resume`."))
    health.checks = [each for each in health.checks if each.name not in settings.ignore]
    return health, measured
