"""Quick looks at the host that change nothing. Each tries the real thing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from ...base.errors import Failure, explain
from ...base.registry import Registry, name_of
from ...system.facts import Facts

Status = Literal["ok", "warn", "fail", "unknown"]
Action = Literal["none", "reset", "reboot", "replace"]


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str
    fix: str = ""
    action: Action = "none"
    # What went wrong, as a stable word. Empty where the name says it.
    code: str = ""

    @property
    def passes(self) -> bool:
        return self.status in ("ok", "warn")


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
        """Raising `Failure` gives a `fail`. A fault in the check itself gives `unknown`."""
        raise NotImplementedError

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


def examine(facts: Facts, names: Iterable[str], folder: str) -> list[Finding]:
    """Run the named checks, or all of them."""
    asked, kinds, unloaded = known_names(names), [], []
    for name in asked or CHECKS.names():
        try:
            kinds.append(CHECKS.named(name))
        except Failure as failure:
            unloaded.append(Finding(name, "unknown", failure.cause, failure.fix))
    kinds = kinds if asked else sorted(kinds, key=lambda kind: kind.order)
    return [finding for kind in kinds for finding in run_check(kind(facts, folder), by_name=bool(asked))] + unloaded


def run_check(check: Check, *, by_name: bool = False) -> Iterator[Finding]:
    silent = True
    try:
        for finding in check.findings():
            silent = False
            if not _is_sound(finding):
                yield check.unknown(f"the check gave {finding!r}.", "Yield self.ok(), warn() or fail().")
                return
            yield finding
    except Failure as failure:
        judge = check.warn if isinstance(failure, Lacking) and not by_name else check.fail
        yield judge(failure.cause, failure.fix)
    except (Exception, SystemExit) as error:
        yield check.fail(explain(error)) if isinstance(error, OSError) else check.unknown(explain(error))
    else:
        if silent:
            yield check.unknown("the check gave no finding.")


def _is_sound(finding: object) -> bool:
    known = isinstance(finding, Finding) and finding.status in get_args(Status) and finding.action in get_args(Action)
    return known and all(isinstance(text, str) for text in vars(finding).values())
