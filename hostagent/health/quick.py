"""The quick level: the hardware's checks, the user's, and the expectations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hostagent.agent.engine.secrets.past_secrets import PastSecrets
from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.system import commands
from hostagent.system.facts import Facts

from . import cleanup, expectations, of_workers
from .checks import CHECKS, Check
from .finding import Code, Finding
from .hardware import hardware_checks
from .running import Pending, run_checks
from .settings import Settings
from .verdict import Health
from .workers import Workers

_AT_ONCE = 32


@dataclass(frozen=True)
class Command(Check):
    """One of a `health` step's `commands`."""

    name: str
    script: str
    mask: Callable[[str], str]

    def findings(self) -> Iterator[Finding]:
        done = commands.run(self.script, check=False, timeout=86400, as_typed=True)
        if done.ok:
            yield Finding(self.name, "ok", "its command succeeds")
            return
        detail = f"its command exited {done.code}"
        # Masked before the line is cut short, which could leave a part of a secret that nothing recognises.
        if last_line := replace(done, stdout=self.mask(done.stdout), stderr=self.mask(done.stderr)).tail(1):
            detail += f": {last_line[:200]}"
        yield Finding(self.name, "fail", detail, f"Try it by hand: {self.script}")

    def on_failure(self, failure: Failure) -> list[Finding]:
        return [Finding(self.name, "unknown", failure.cause, failure.fix)]


def check_names() -> list[str]:
    given = [name for kind in hardware_checks().values() for name in kind.gives]
    of_the_gate = "pcie_generation", "remapped_rows", "strays", "workers", "alive"
    return [*expectations.KEYS, *given, *of_the_gate, *CHECKS.users_names()]


def quick_level(settings: Settings, memory: dict[str, Any], only: str = "", secret_files: Sequence[str] = ()) -> Health:
    """`memory` has what each check kept from its last run in this boot, and is brought up to date."""
    mask = partial(PastSecrets(STATE).masked, files=secret_files)
    checks = _checks(settings, memory, mask)
    health = run_checks({only: checks[only]} if only else checks, settings.timeout, _AT_ONCE, memory)
    users_own = set(CHECKS.users_names())
    findings = list(expectations.judge(settings.expect, health.found))
    gpu_users = health.found.pop("gpu_users", {})
    if not only:
        workers = Workers()
        health.checks += of_workers.failed_workers(workers, settings, memory.setdefault("misses", {}))
        health.checks += of_workers.held_gpus(workers, gpu_users, memory.setdefault("strays", []))
    for finding in health.checks:
        if finding.name in users_own:
            finding = replace(finding, detail=mask(finding.detail), fix=mask(finding.fix))
        findings.append(finding)
    health.checks = [finding for finding in findings if finding.name not in settings.ignore]
    _tell_a_lost_gpu_once(health)
    return health


def _checks(settings: Settings, memory: dict[str, Any], mask: Callable[[str], str]) -> dict[str, Pending]:
    facts, folder, checks = Facts(), settings.dir, {}
    for key, kind in hardware_checks().items():
        # A check that hangs is told under its first name.
        names = sorted(kind.gives, key=lambda name: name in settings.ignore)
        checks[key] = Pending(tuple(names), partial(kind, facts, folder, settings.expect, memory.get(key, {})))
    if "mounts" in settings.ignore or not settings.expect.get("mounts"):
        del checks["mounts"]
    if not cleanup.FOLDER.exists():
        del checks["cleanup"]
    for name in CHECKS.users_names():
        if name not in settings.ignore:
            checks[f"checks/{name}"] = Pending.named(name, facts, folder)
    for name, script in settings.commands.items():
        if name not in settings.ignore:
            checks[f"commands/{name}"] = Pending((name,), partial(Command, facts, folder, name, script, mask))
    return checks


def _tell_a_lost_gpu_once(health: Health) -> None:
    """The driver, the kernel's log and the count each notice it. Its cause decides the action."""
    causes = [fault for fault in health.faults if fault.code in (Code.GPU_LOST, Code.NO_DRIVER)]
    if not causes:
        return
    repeats = [cause for cause in causes if cause.name != causes[0].name]
    health.checks = [finding for finding in health.checks if finding not in repeats and finding.name != "gpus"]
    health.found.pop("gpus", None)  # or the peers, and the host's own past, would miss it too
