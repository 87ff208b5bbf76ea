import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from hostagent import AbsolutePath, Failure, Host, Require, Role
from hostagent.health import checks
from hostagent.health.running import examine


@dataclass(frozen=True, kw_only=True)
class Check(Role):
    """Fail unless the host is fit for work. It changes nothing."""

    require: tuple[str, ...] = ()
    """Names of `doctor`'s checks. A check that only warns gives a note."""
    exists: AbsolutePath | tuple[AbsolutePath, ...] = ()
    """A path, or paths, that must exist."""
    run: str | tuple[str, ...] | None = None
    """A command that must succeed. `plan` runs it too, so it must change nothing."""
    dir: AbsolutePath = "/var/tmp"
    """The folder that `o_direct` and `free_space` examine."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if not {"require", "exists", "run"} & set(given):
            raise Failure("there is nothing to check.", "Give `require`, `exists` or `run`.")

    def __post_init__(self) -> None:
        checks.known_names(self.require)

    def subject(self) -> str:
        command = [self.run] if isinstance(self.run, str) else self.run or []
        return ", ".join([*self.require, *self._paths()]) or " ".join(command)

    def changes(self, host: Host) -> Iterator[Require]:
        if self.require:
            yield Require(f"the host passes {', '.join(self.require)}", partial(self._passes_doctor, host))
        for path in self._paths():
            yield Require(f"{path} exists", partial(os.path.exists, path))
        if command := self.run:
            yield Require("the command succeeds", lambda: host.run(command, as_typed=True).ok)

    def _paths(self) -> tuple[str, ...]:
        return (self.exists,) if isinstance(self.exists, str) else self.exists

    def _passes_doctor(self, host: Host) -> bool:
        failed = []
        for finding in examine(host.facts, self.require, self.dir):
            message = f"{finding.name}: {finding.detail} {finding.fix}".strip()
            if not finding.passes:
                failed.append(message)
            elif finding.status == "warn":
                host.note(message)
        if failed:
            raise Failure("\n".join(failed))
        return True
