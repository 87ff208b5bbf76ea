"""What the gate can do. Applying an effect twice does what applying it once does."""

from dataclasses import dataclass

from .state import Limit


@dataclass(frozen=True)
class CloseGate:
    """systemd starts no gated unit."""

    reason: str


@dataclass(frozen=True)
class OpenGate:
    pass


@dataclass(frozen=True)
class DrainWorker:
    name: str
    reason: str


@dataclass(frozen=True)
class ResumeWorker:
    name: str


@dataclass(frozen=True)
class AdmitDaemons:
    """Let the daemons start that are drained from elsewhere, such as slurmd."""


@dataclass(frozen=True)
class StartUnit:
    unit: str


@dataclass(frozen=True)
class TakeSlot:
    limit: Limit
    reason: str
    # The host is out whatever the answer, so it counts even past the limit.
    is_forced: bool = False


@dataclass(frozen=True)
class FreeSlot:
    limit: Limit


Effect = CloseGate | OpenGate | DrainWorker | ResumeWorker | AdmitDaemons | StartUnit | TakeSlot | FreeSlot
