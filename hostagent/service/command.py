"""The `hostagent` command on a host, for that host. It runs the same jobs as the user's machine would send."""

import argparse
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Sequence

from hostagent.agent import jobs
from hostagent.agent.engine.events import Event, Events, Note
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.views.health import show_health
from hostagent.agent.views.runs import show_history
from hostagent.agent.views.status import show_status, show_workers
from hostagent.base.paths import PACKAGE
from hostagent.base.sysfs import host_name
from hostagent.base.terminal import Terminal, plain
from hostagent.base.version import __version__

_FINE, _FAILED, _DIFFERENT = 0, 1, 2


class _PlainTerminal(Terminal):
    """A host has no Rich."""

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
        lines = [[" ".join(plain(cell).split()) for cell in row] for row in (headings, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
        for line in filter(any, lines):
            self.say("  ".join(map(str.ljust, line, widths)).rstrip())


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise argparse.ArgumentTypeError(f"give a whole number, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    about = "These commands are for this host. The others run from your own machine."
    parser = argparse.ArgumentParser("hostagent", description=about, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"hostagent {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        own.add_argument("--json", action="store_true", help="Print one JSON document.")
        own.add_argument("--local", action="store_true", help=argparse.SUPPRESS)
        return own

    command("status", "Show the last run, the verdict and the workers.")
    health = command("health", "Say whether this host is fit for work.")
    health.add_argument("--level", choices=["quick", "full"], default="quick")
    health.add_argument("--gate", action="store_true", help="Also act, and exit 0 only if the host may take work.")
    command("history", "Show past runs, and each time that the host was out.").add_argument(
        "--last", type=_count, default=100
    )
    drain = command("drain", "Let the jobs finish, and keep the workers out until resume.")
    drain.add_argument("--reason", default="", help="Shown wherever the drain is.")
    drain.add_argument("--timeout", type=_count, default=0, help="Seconds to wait for the jobs. Default: no limit.")
    resume = command("resume", "Undo drain, and end a quarantine.")
    resume.add_argument("--mended", action="store_true", help="Forget the errors that were counted so far.")
    command("quiet", "Run a benchmark on CPUs of its own, and say whether it was disturbed.")
    return parser


def _job(given: argparse.Namespace) -> jobs.Job:
    match given.command:
        case "health":
            return jobs.Admission() if given.gate else jobs.HealthCheck(given.level)
        case "history":
            return jobs.History(given.last)
        case "drain":
            return jobs.Drain(False, given.timeout, given.reason)
        case "resume":
            return jobs.Resume(False, mended=given.mended)
    return jobs.Status()


def _run(job: jobs.Job, errors: Terminal) -> HostOutcome:
    began, outcome, stopping = time.monotonic(), job.blank_outcome(host_name()), threading.Event()

    def show(event: Event) -> None:
        if isinstance(event, Note):
            errors.say(event.text)

    if job.needs_root and os.geteuid():
        outcome.status, outcome.error = "failed", "this needs root. Run it with sudo."
        return outcome
    signal.signal(signal.SIGINT, lambda *_: stopping.set())
    job.by = f"{os.environ.get('SUDO_USER') or os.environ.get('LOGNAME') or 'root'}@{outcome.host}"
    jobs.run_job(job, jobs.Session(Events(outcome.hear, show), PACKAGE.parent, stopping.is_set))
    outcome.seconds = time.monotonic() - began
    return outcome


def _show(job: jobs.Job, outcome: HostOutcome, terminal: Terminal) -> None:
    if isinstance(job, jobs.Drain):
        show_workers(terminal, [outcome])
    elif not outcome.succeeded:
        return
    elif isinstance(job, jobs.History):
        show_history(terminal, outcome)
    elif isinstance(job, jobs.Status):
        show_status(terminal, outcome)
    elif isinstance(job, jobs.HealthCheck):
        show_health(terminal, outcome.host, outcome.answers["health"])


def _exit_code(job: jobs.Job, outcome: HostOutcome) -> int:
    verdict = (outcome.answers.get("health") or {}).get("verdict")
    if not outcome.succeeded:
        return _FAILED
    if isinstance(job, jobs.Admission):
        return _FINE if outcome.answers["may_work"] else _DIFFERENT
    if isinstance(job, jobs.HealthCheck | jobs.Resume) and verdict == "unfit":
        return _DIFFERENT
    return _FAILED if isinstance(job, jobs.HealthCheck) and verdict == "unknown" else _FINE


def main(argv: list[str]) -> int:
    if argv[:2] == ["--dry", "quiet"]:
        argv = ["quiet", "--dry", *argv[2:]]
    if argv[:1] == ["quiet"]:
        from hostagent.quiet.command import main as quiet

        return quiet(argv[1:])
    try:
        given = _parser().parse_args(argv)
    except SystemExit as ending:  # argparse's own 2 would say that the host differs
        return _FAILED if ending.code else _FINE
    job, errors = _job(given), Terminal(sys.stderr)
    outcome = _run(job, errors)
    if given.json:
        print(json.dumps({"schema": 1, "hosts": [outcome.as_json()]}, indent=2))
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # the reader may leave, as `head` does
        _show(job, outcome, _PlainTerminal(sys.stdout))
    if outcome.error:
        errors.say(f"hostagent: {outcome.error}", "red")
    return _exit_code(job, outcome)
