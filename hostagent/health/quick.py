"""The quick level: the hardware's checks, the user's, and the expectations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ..base.errors import Failure, explain
from ..base.paths import STATE
from ..engine.secrets.past_secrets import PastSecrets
from ..system import commands
from ..system.facts import Facts
from . import expectations
from .checks import CHECKS, Finding, run_check
from .hardware import GPU_LOST, Hardware, hardware_checks
from .isolation import Work, run_apart
from .settings import Settings
from .verdict import Health


def check_names() -> list[str]:
    given = [name for kind in hardware_checks().values() for name in kind.gives]
    return [*expectations.KEYS, *given, "pcie_generation", "remapped_rows", *CHECKS.users_names()]


def quick_look(settings: Settings, memory: dict[str, Any], only: str = "", secret_files: Sequence[str] = ()) -> Health:
    """`memory` has what each check kept from its last run in this boot, and is brought up to date."""
    works: dict[str, Work] = {}
    names: dict[str, tuple[str, ...]] = {}
    for name, kind in hardware_checks().items():
        check = kind(Facts(), settings.dir, settings.expect, memory.get(name, {}))
        works[name], names[name] = partial(_of_hardware, check), kind.gives
    if "mounts" in settings.ignore or not settings.expect.get("mounts"):
        del works["mounts"]
    mask = partial(PastSecrets(STATE).masked, files=secret_files)
    own = {f"checks/{name}": partial(_of_users_check, name, settings.dir, mask) for name in CHECKS.users_names()}
    own |= {f"commands/{name}": partial(_of_command, name, text, mask) for name, text in settings.commands.items()}
    works |= {name: work for name, work in own.items() if name.partition("/")[2] not in settings.ignore}
    health = Health([])
    for name, said in run_apart({only: works[only]} if only else works, settings.timeout).items():
        findings = [Finding(**value["finding"]) for value in said.values if value.get("finding")]
        last = said.values[-1] if said.values else {}
        health.found |= last.get("found", {})
        memory |= {name: last["memory"]} if last.get("memory") else {}
        if trouble := [said.trouble, "Find out why, or raise `timeout`."] if said.trouble else last.get("trouble"):
            unsettled = names.get(name) or [name.partition("/")[2]]
            findings += [Finding(each, "unknown", *trouble) for each in unsettled]
        health.checks += findings
    health.checks[:0] = expectations.judge(settings.expect, health.found)
    health.checks = [each for each in health.checks if each.name not in settings.ignore]
    _tell_a_lost_gpu_once(health)
    return health


def _tell_a_lost_gpu_once(health: Health) -> None:
    """The driver, the kernel's log and the count each notice it. Its cause decides the action."""
    causes = [each for each in health.faults if each.code == GPU_LOST]
    if causes:
        first = [each for each in causes if each.name == causes[0].name]
        health.checks = [each for each in health.checks if each in first or not (each in causes or each.name == "gpus")]
        health.found.pop("gpus", None)  # or the peers, and the host's own past, would miss it too


def _of_hardware(check: Hardware) -> Iterator[dict[str, Any]]:
    kept = {"found": check.found, "memory": check.memory}
    try:
        for finding in check.findings():
            yield kept | {"finding": asdict(finding)}
        yield kept
    except Failure as failure:
        yield kept | {"trouble": [failure.cause, failure.fix]}
    except Exception as error:
        yield kept | {"trouble": [explain(error)]}


def _of_users_check(name: str, folder: str, mask: Callable[[str], str]) -> Iterator[dict[str, Any]]:
    try:
        kind = CHECKS.named(name)  # here, since its import may hang too
    except Failure as failure:
        yield {"trouble": [failure.cause, failure.fix]}
    else:
        for finding in run_check(kind(Facts(), folder)):
            yield {"finding": asdict(replace(finding, detail=mask(finding.detail), fix=mask(finding.fix)))}


def _of_command(name: str, script: str, mask: Callable[[str], str]) -> Iterator[dict[str, Any]]:
    done = commands.run(script, check=False, timeout=86400, as_typed=True)
    # Before the line is cut short, which could leave a part of a secret that nothing recognises.
    done = replace(done, stdout=mask(done.stdout), stderr=mask(done.stderr))
    said = f": {last[:200]}" if (last := done.tail(1)) else ""
    failed = Finding(name, "fail", f"its command exited {done.code}{said}", f"Try it by hand: {script}")
    yield {"finding": asdict(Finding(name, "ok", "its command succeeds") if done.ok else failed)}
