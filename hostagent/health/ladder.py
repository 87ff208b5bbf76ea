"""The remedies, as the gate's rules see them."""

from dataclasses import dataclass
from enum import IntEnum


class Impact(IntEnum):
    """What a remedy does to a host, mildest first."""

    # Routine, so it does not count towards `max_returns`.
    FILES = 1
    WORKER = 2
    HOST = 3
    # From here on, whatever else runs on the node must leave first.
    GPU = 4
    # From here on, it needs a place in `max_out`.
    REBOOT = 5
    REPLACE = 6


@dataclass(frozen=True)
class Rung:
    remedy: str
    impact: Impact
