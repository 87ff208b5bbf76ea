"""What the gate can try on a host that is drained and idle."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from hostagent.base.errors import explain
from hostagent.base.registry import Registry
from hostagent.system import commands

from ..finding import Finding
from ..ladder import Impact, Rung
from ..settings import Settings

log = logging.getLogger(__name__)
SECONDS_FOR_A_COMMAND = 1800
# Before a check's name, it names the user's own command for that check.
_OWN = "remedies."


@dataclass(frozen=True)
class Remedy:
    # The findings' codes that it may cure. A check's code is its name, unless it gives another.
    codes: ClassVar[tuple[str, ...]] = ()
    impact: ClassVar[Impact] = Impact.HOST
    # How long the host is watched afterwards, before it counts as cured.
    seconds_to_settle: ClassVar[float] = 0

    settings: Settings

    def cures(self, fault: Finding) -> bool:
        return fault.code in self.codes

    def run(self, faults: Sequence[Finding]) -> None:
        """Try, or raise `Failure`. The checks then say whether it has helped."""
        raise NotImplementedError


REMEDIES = Registry(Remedy)


@dataclass(frozen=True)
class _OwnCommand(Remedy):
    check: str

    def run(self, faults: Sequence[Finding]) -> None:
        commands.run(self.settings.remedies[self.check], timeout=SECONDS_FOR_A_COMMAND)


def remedy_named(name: str, settings: Settings) -> Remedy:
    if name.startswith(_OWN):
        return _OwnCommand(settings, name.removeprefix(_OWN))
    return REMEDIES.named(name)(settings)


def ladder_of(settings: Settings, trouble: Finding) -> list[Rung]:
    """The user's own command, and then the mildest first."""
    rungs = []
    for name in settings.repair:
        try:
            remedy = remedy_named(name, settings)
            if remedy.cures(trouble):
                rungs.append(Rung(name, Impact(remedy.impact)))
        except (Exception, SystemExit) as error:  # a user's may be broken, and the host must still be drained
            log.warning("The remedy %s is left out: %s", name, explain(error))
    own = [Rung(_OWN + trouble.name, Impact.HOST)] if trouble.name in settings.remedies else []
    return own + sorted(rungs, key=lambda rung: rung.impact)
