"""Pause systemd's timers."""

import json

from hostagent.system import commands, units

from .journal import Journal
from .undoing import ALONE, Action, Step

# A host must go on checking itself.
_KEPT = ("hostagent-health.timer",)
# It would move the interrupts back.
_BALANCER = "irqbalance.service"


def pause_timers(journal: Journal, *, is_shielded: bool) -> None:
    paused = []
    for timer in json.loads(commands.run(["systemctl", "list-timers", "--output=json"]).stdout or "[]"):
        about = units.show(timer["unit"], "SubState,Transient,RefuseManualStop,Persistent,TimersCalendar")
        # Once stopped, a transient timer would be gone for good. One that has elapsed would fire again.
        can_pause = about["SubState"] in ("waiting", "running") and about["Transient"] == "no"
        if not can_pause or about["RefuseManualStop"] == "yes" or timer["unit"] in _KEPT:
            continue
        paused.append(timer["unit"])
        if timer["next"] and about["TimersCalendar"] and about["Persistent"] == "no":  # the others catch up alone
            journal.note(Step(Action.CATCH_UP, timer["activates"], str(timer["next"] / 1e6)))
    if is_shielded and units.show(_BALANCER, "ActiveState")["ActiveState"] == "active":
        paused.append(_BALANCER)
    if paused:
        journal.note(Step(Action.START, " ".join(paused)))
        commands.run(["systemctl", "stop", ALONE, "--", *paused])
