"""`quiet`, for the Invoke task and for the `hostagent` command of a host."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from hostagent.base.errors import Failure, explain
from hostagent.base.terminal import Terminal
from hostagent.base.values import show
from hostagent.bench.exclusive import machine_to_itself
from hostagent.system import cpus, units
from hostagent.system.lock import is_held_by_an_ancestor

from . import HELP, shield
from .caller import Caller
from .child import SCHEMA, Outcome, run_watched
from .holding import has_workers_to_hold, hold_workers
from .journal import Journal, journal_of, lock_of
from .placement import choose
from .timers import pause_timers
from .undoing import MARK, Action, Step, identity

_FAILED, _DISTURBED = 1, 2


def _tell(text: str, colour: str | None = None) -> None:
    Terminal(sys.stderr).say(f"hostagent: {text}", colour)


def run_quietly(script: str | None, count: str | None, out: str | None, *, as_json: bool, dry: bool = False) -> int:
    """The flags as they were typed. Gives the exit code."""
    if not script or not script.strip():
        raise Failure("--run is missing.", "Give the command in quotes, such as --run 'cargo bench'.")
    if count is not None and not (count.isascii() and count.isdecimal() and len(count) < 9 and int(count)):
        raise Failure(f"--cpus is {show(count)}.", "Give a whole number, 1 or more.")
    caller, wanted = Caller.find(), int(count) if count else None
    given = _cpus_for(wanted)
    if dry:
        _tell(f"Would run `{script}` on CPUs {cpus.as_list(given)}.")
        return 0
    if out is not None:
        _save(caller, out, "")  # a bad path must not cost a run, nor an old outcome pass for this one
    with ExitStack() as stack:
        journals: list[Journal] = []
        given, obstacle = _make_quiet(stack, journals, caller, wanted)
        if obstacle:
            _tell(f"The command is watched, but not shielded: {obstacle}.", "yellow")
        options: dict[str, Any] = caller.popen_options() | ({"stdout": sys.stderr} if as_json else {})
        # Each journal has it, so that the command has ended before anything is put back.
        ending = Step(Action.END_COMMAND, identity(os.getpid()))
        with ExitStack() as running:
            for journal in journals:
                running.enter_context(journal.unless_it_ends_well(ending))
                options["env"] = options.get("env", os.environ) | {MARK: ending.subject}
            outcome = run_watched(script, given, not obstacle, options)
        _report(outcome, caller, out, as_json)
    return outcome.code or (_DISTURBED if outcome.disturbances else 0)


def _cpus_for(count: int | None) -> set[int]:
    if shield.obstacle() or is_held_by_an_ancestor(lock_of("host")):
        return choose(count, os.sched_getaffinity(0))
    return choose(count, os.sched_getaffinity(0), cpus.reserved())


def _make_quiet(
    stack: ExitStack, journals: list[Journal], caller: Caller, count: int | None
) -> tuple[set[int], str | None]:
    """Until `stack` closes. Fills `journals`. Gives the command's CPUs, and why they are not shielded, if so."""

    def open_journal(name: str) -> Journal:
        journals.append(stack.enter_context(journal_of(name, _tell)))
        return journals[-1]

    if is_held_by_an_ancestor(lock_of("host")):
        return _cpus_for(count), "another `quiet` has started this one"
    is_root = os.geteuid() == 0
    # A journal of its own, since a job that is being waited for may want the other.
    if is_root and has_workers_to_hold():
        hold_workers(open_journal("workers"), caller.name, _tell)
    stack.enter_context(machine_to_itself(_tell))
    obstacle, has_timers = shield.obstacle(), is_root and units.systemd_is_running()
    if obstacle and not has_timers:
        return _cpus_for(count), obstacle
    journal = open_journal("host")
    given = _cpus_for(count)
    if not obstacle:
        try:
            shield.raise_shield(journal, given)
        except (Failure, OSError) as error:
            journal.undo()
            obstacle = explain(error).rstrip(".")
            given = given - cpus.reserved() or choose(None, os.sched_getaffinity(0))
    if has_timers:
        pause_timers(journal, is_shielded=not obstacle)
    return given, obstacle


def _report(outcome: Outcome, caller: Caller, out: str | None, as_json: bool) -> None:
    for each in outcome.disturbances:
        _tell(f"Disturbed ({each.kind}): {each.detail}.", "red")
    if not outcome.disturbances:
        _tell(f"Undisturbed for {outcome.seconds:.2f} s on CPUs {cpus.as_list(outcome.cpus)}.", "green")
    document = json.dumps(outcome.as_json(), indent=2)
    if as_json:
        print(document, flush=True)
    if out is not None:
        _save(caller, out, f"{document}\n")


def _save(caller: Caller, out: str, text: str) -> None:
    with caller.rights():
        Path(out).expanduser().write_text(text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would exit with 2, which means a disturbed run."""
        raise Failure(f"{message}.", "`hostagent quiet --help` shows the flags.")


def main(argv: Sequence[str]) -> int:
    """`argv` is what follows the word `quiet`."""
    parser = _Parser("hostagent quiet", description="Run a benchmark undisturbed.", allow_abbrev=False)
    for name, text in HELP.items():
        parser.add_argument(f"--{name}", help=text)
    parser.add_argument("--json", action="store_true", help="Print one JSON document.")
    parser.add_argument("--dry", action="store_true", help="Only say which CPUs it would get.")
    try:
        flags = parser.parse_args(argv)
        code = run_quietly(flags.run, flags.cpus, flags.out, as_json=flags.json, dry=flags.dry)
        if flags.dry and flags.json:
            print(json.dumps({"schema": SCHEMA}))
        return code
    except (Failure, OSError, KeyboardInterrupt) as error:
        message = "interrupted." if isinstance(error, KeyboardInterrupt) else explain(error)
    _tell(message, "red")
    if "--json" in argv:
        print(json.dumps({"schema": SCHEMA, "error": message}, indent=2))
    return _FAILED
