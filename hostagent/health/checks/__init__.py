"""Quick looks at the host that change nothing. Each tries the real thing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from hostagent.base.errors import Failure
from hostagent.base.errors import explain as explain
from hostagent.base.registry import Registry, name_of
from hostagent.system.facts import Facts

from ..finding import Action, Code, Finding


class Lacking(Failure):
    """Many good hosts lack this: a warning, unless the check was asked for by name."""


@dataclass(frozen=True)
class Check:
    # Findings are shown by this, and then by name.
    order: ClassVar[int] = 100

    facts: Facts
    # The one that the user wants examined.
    folder: str

    def findings(self) -> Iterable[Finding]:
        """Raising `Failure` or `OSError` gives a `fail`. A fault in the check itself gives `unknown`."""
        raise NotImplementedError

    def on_failure(self, failure: Failure) -> list[Finding]:
        if isinstance(failure, Lacking):
            return [Finding(name_of(type(self)), "warn", failure.cause, failure.fix, code=Code.LACKING)]
        return [self.fail(failure.cause, failure.fix)]

    def on_silence(self) -> list[Finding]:
        return [self.unknown("the check gave no finding.")]

    def kept(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What it found that the host has, and what it keeps for its next run."""
        return {}, {}

    def ok(self, detail: str) -> Finding:
        return Finding(name_of(type(self)), "ok", detail)

    def warn(self, detail: str, fix: str = "") -> Finding:
        return Finding(name_of(type(self)), "warn", detail, fix)

    def fail(self, detail: str, fix: str = "", action: Action = "none") -> Finding:
        return Finding(name_of(type(self)), "fail", detail, fix, action)

    def unknown(self, detail: str, fix: str = "") -> Finding:
        return Finding(name_of(type(self)), "unknown", detail, fix)


CHECKS = Registry(Check)


def known_names(names: Iterable[str]) -> list[str]:
    def folded(name: str) -> str:
        return name.lower().replace("-", "_")

    known = {folded(name): name for name in CHECKS.names()}
    return list(dict.fromkeys(known.get(folded(name)) or CHECKS.known(name) for name in names))
