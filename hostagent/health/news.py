"""What the gate has to tell. Another unit sends it, so that no server can hold a check up."""

import hashlib
import time
from pathlib import Path

from hostagent.base.paths import RUN, STATE
from hostagent.base.sysfs import read_line
from hostagent.system import commands, units
from hostagent.system.files import Files

from .gate.state import State

UNIT = "hostagent-tell.service"
# Where notifications go. Root only, since a webhook's address is its password.
RECEIVER, SCHEMA = Path("/etc/hostagent/notify.json"), 1
_PUBLISHED, _ERRORS = RUN / "published", RUN / "untold"
_SECONDS_TO_ASK_AGAIN = 240


def pass_on(state: State, *, has_store: bool) -> None:
    if not (state.outbox or errors() or (has_store and _is_unpublished(state))):
        return
    if units.systemd_is_running():
        commands.run(["systemctl", "start", "--no-block", "--", UNIT], check=False)


def gist_of(state: State) -> str:
    checks = [(each.name, each.status) for each in state.last_check.checks] if state.last_check else []
    bundle = read_line(STATE / "pulled.json")
    return hashlib.sha256(repr((state.phase, state.episodes[-1:], checks, bundle)).encode()).hexdigest()


def _is_unpublished(state: State) -> bool:
    if read_line(_PUBLISHED) != gist_of(state):
        return True
    return abs(time.time() - _PUBLISHED.stat().st_mtime) > _SECONDS_TO_ASK_AGAIN


def note_sending(gist: str, problems: list[str]) -> None:
    Files().write(str(_PUBLISHED), gist, sync=False)
    Files().write(str(_ERRORS), "\n".join(" ".join(each.split()) for each in problems), sync=False)


def errors() -> list[str]:
    """Of the last sending."""
    return read_line(_ERRORS).splitlines()
