"""How a host stands with its benchmark. The role, `status`, `report`, the metrics and the service all ask here."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from hostagent.base.paths import RESULTS
from hostagent.system import commands, stored
from hostagent.system.facts import Facts

from . import results, service_run
from .request import Installed, Request

SCHEMA = 1
# Beside the results, so that it travels with them.
FILE = ".standing.json"
# The timer's random delay, and time for the run itself.
_GRACE_SECONDS = 2 * 3600

State = Literal["passing", "disturbed", "failed", "silent", "unmeasured"]


@dataclass(frozen=True)
class Standing:
    state: State
    reasons: list[str] = field(default_factory=list)
    # The newest that this machine gave for this request.
    result: results.Document | None = None
    running: bool = False

    @property
    def passing(self) -> bool:
        return self.state == "passing"

    @property
    def is_at_fault(self) -> bool:
        return self.state not in ("passing", "disturbed")

    def as_json(self) -> dict[str, Any]:
        return {"state": self.state, "reasons": self.reasons, "running": self.running}

    def document(self) -> dict[str, Any]:
        """What FILE holds."""
        return {"schema": SCHEMA, "judged": stored.now(), "hostname": Facts().hostname, **self.as_json()}


def standing(installed: Installed, complain: Callable[[str], None], facts: Facts | None = None) -> Standing:
    run, result = service_run.last(), _newest_result(installed.request, facts or Facts(), complain)
    state, reasons = _judged(installed, run.error, result)
    return Standing(state, reasons, result, bool(run.running_in))


def _judged(installed: Installed, error: str | None, result: results.Document | None) -> tuple[State, list[str]]:
    if error:
        return "failed", [f"the newest run failed: {error}"]
    if not result:
        return "unmeasured", ["no result is of this machine as it is now, with these settings."]
    if complaints := installed.request.complaints(result):
        return "failed", complaints
    if _has_missed_two_runs(installed.schedule, stored.seconds(result["started"])):
        return "silent", [f"no result since {result['started']}, although the schedule is `{installed.schedule}`."]
    if doubts := installed.request.doubts(result):
        return "disturbed", doubts
    return "passing", []


def _newest_result(request: Request, facts: Facts, complain: Callable[[str], None]) -> results.Document | None:
    asked = (each for each in results.newest_first(RESULTS, complain) if each.get("request") == request.parameters())
    this = results.machine_identity({name: getattr(facts, name) for name in results.IDENTIFYING})
    return next((document for document in asked if results.machine_identity(document["host"]) == this), None)


def _has_missed_two_runs(schedule: str, since: float) -> bool:
    if not schedule or time.time() - since < _GRACE_SECONDS or not commands.which("systemd-analyze"):
        return False
    asked = ["systemd-analyze", "calendar", f"--base-time=@{since:.0f}", "--iterations=2", "--", schedule]
    runs = commands.run(asked, check=False).stdout.partition("Next elapse")[2]
    times = re.findall(r"(\d{4}-\d\d-\d\d) ([\d:]{8}) UTC", runs)
    return len(times) == 2 and stored.seconds("{}T{}Z".format(*times[1])) + _GRACE_SECONDS < time.time()
