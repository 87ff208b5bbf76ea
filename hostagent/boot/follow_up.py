"""The timer that follows a pull up, while a bundle soaks or waits for its turn. A boot ends it, as a pull follows."""

import json
import secrets
import sys
from pathlib import Path

from hostagent.system import commands, units

_PREFIX = "hostagent-rollout-"
_PROPERTIES = (
    # As for `bootstrap` itself: at a shutdown the agent finishes its step.
    "KillMode=process",
    "TimeoutStopSec=300",
    "StartLimitIntervalSec=0",
    "SyslogIdentifier=hostagent",
    # Leaves out systemd's own lines about each run.
    "SyslogLevel=notice",
    "LogLevelMax=notice",
)


def seconds_between(soak: int) -> float:
    """Short enough to see each of the gate's verdicts."""
    return min(max(soak / 10, 1), 30)


def start(bundle: Path, soak: int) -> None:
    """No file of the configuration's holds it, so no bundle can break it."""
    if not units.systemd_is_running():
        return
    earlier, seconds = _timers(), seconds_between(soak)
    unit = [f"--unit={_PREFIX}{secrets.token_hex(4)}", "--description=Follow hostagent's new bundle up", "--collect"]
    timer = [f"--on-active={seconds:g}", f"--on-unit-inactive={seconds:g}", "--timer-property=AccuracySec=100ms"]
    python = [sys.executable, "-I", "-S", "-X", "utf8", f"{bundle}/hostagent/boot/start.py"]
    request = json.dumps({"by": "bootstrap", "follow_up": True})
    properties = [f"--property={each}" for each in _PROPERTIES]
    commands.run(["systemd-run", "--quiet", "--no-block", *unit, *timer, *properties, *python, request])
    _stop(earlier)


def stop() -> None:
    if units.systemd_is_running():
        _stop(_timers())


def _timers() -> list[str]:
    listed = commands.run(["systemctl", "list-units", "--plain", "--full", "--no-legend", f"{_PREFIX}*.timer"])
    return [line.split()[0] for line in listed.stdout.splitlines()]


def _stop(timers: list[str]) -> None:
    if timers:
        commands.run(["systemctl", "stop", "--no-block", *timers], check=False)
