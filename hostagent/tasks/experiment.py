"""experiment.plan, .run, .status, .logs, .stop, .report and .cleanup."""

import contextlib
import os
import sys
import time
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostagent.base.errors import Failure, nearest

from ._command import FAILED, FINE, Call, command, flag, whole_number
from ._hosts import ConfigFlags, SshFlags

if TYPE_CHECKING:
    from hostagent.controller.experiment.experiment import Experiment

NO_JOBS: dict[str, Any] = {"jobs": []}


@dataclass(frozen=True)
class PlanFlags:
    backend: str | None = flag("local, ssh, slurm or aws-batch, in place of the file's.")
    image: str | None = flag("The container image, for aws-batch.")
    parallel: str | None = flag("Jobs at once on each host, or in each Slurm array.")


@dataclass(frozen=True)
class RunFlags:
    retry_failed: bool = flag("Run the failed and the stopped jobs again.", False)
    again: bool = flag("Run every job again that has ended.", False)
    detach: bool = flag("Submit, and do not wait.", False)
    yes: bool = flag("On a terminal, do not ask before making what costs money.", False)


@dataclass(frozen=True)
class LogFlags:
    job: str | None = flag("A job's name, a part of it, or a glob. Default: all.")
    failed: bool = flag("Only the failed jobs.", False)
    tail: str | None = flag("Only the last lines of each.")


@dataclass(frozen=True)
class ReportFlags:
    out: str = flag("The folder for the dated CSV file and page. Default: the working directory.", ".")
    csv: str | None = flag("The CSV file's own path.")
    html: str | None = flag("The page's own path.")


@dataclass(frozen=True)
class CleanupFlags:
    delete_results: bool = flag("Also delete the results, the logs and the state.", False)


def _opened(
    call: Call, source: ConfigFlags, login: SshFlags, plan: PlanFlags | None = None, *, must_have_run: bool = True
) -> contextlib.AbstractContextManager["Experiment"]:
    from hostagent.controller.experiment.opening import open_experiment

    path, document, inventory = source.read(optional=False)
    flags = None
    if plan:
        parallel = None if plan.parallel is None else whole_number("parallel", plan.parallel)
        flags = {
            "backend": plan.backend,
            "hosts": login.selectors(inventory),
            "parallel": parallel,
            "image": plan.image,
        }
    folder = Path.cwd() if source.preset else path.absolute().parent
    return open_experiment(path, document, folder, flags, login.options(), call.terminal.say, must_have_run)


@command(NO_JOBS)
def plan(call: Call, source: ConfigFlags, login: SshFlags, flags: PlanFlags) -> int:
    """Show the jobs, and what a run would create. Calls no service."""
    with _opened(call, source, login, flags) as experiment:
        return _plan(call, experiment)


def _plan(call: Call, experiment: "Experiment") -> int:
    from hostagent.controller.experiment import view

    spec, resources = experiment.spec, experiment.backend.resources()
    jobs = [job.as_json() for job in experiment.jobs] if call.as_json else []
    call.answer(name=spec.name, backend=spec.backend, jobs=jobs, resources=list(map(asdict, resources)))
    view.show_plan(call.terminal, experiment)
    view.show_resources(call.terminal, resources)
    return FINE


@command(NO_JOBS)
def run(call: Call, source: ConfigFlags, login: SshFlags, flags: PlanFlags, own: RunFlags) -> int:
    """Submit the jobs that have not run, and wait for them. It resumes. Exits 1 if a job failed."""
    from hostagent.controller.experiment import view

    again = ["failed", "stopped", *["succeeded"] * own.again] if own.again or own.retry_failed else []
    with _opened(call, source, login, flags) as experiment:
        if call.dry:
            return _plan(call, experiment)
        follow = (lambda: None) if own.detach else lambda: view.follow(call.terminal, experiment)
        experiment.run(again, lambda: _agree_to_costs(call, experiment, own.yes), follow)
        return _conclude(call, experiment, listing=False, must_succeed=not own.detach)


def _agree_to_costs(call: Call, experiment: "Experiment", agreed: bool) -> None:
    from hostagent.controller.experiment import view

    if not any(resource.cost for resource in experiment.backend.resources()):
        return
    view.show_resources(call.terminal, experiment.backend.resources())
    if not agreed and sys.stdin.isatty() and call.terminal.interactive:
        call.terminal.say("Go on? [y/N]", "bold")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was created.", "Answer y, or give --yes.")


def _conclude(call: Call, experiment: "Experiment", *, listing: bool, must_succeed: bool = False) -> int:
    from hostagent.controller.experiment import view

    counts = experiment.counts()
    call.answer(
        name=experiment.spec.name, backend=experiment.spec.backend, counts=counts, jobs=view.entries(experiment)
    )
    view.show_status(call.terminal, experiment, listing=listing)
    return FAILED if "failed" in counts or (must_succeed and set(counts) != {"succeeded"}) else FINE


@command(NO_JOBS)
def status(call: Call, source: ConfigFlags, login: SshFlags) -> int:
    """Show each job's state. Exits 1 if a job failed."""
    with _opened(call, source, login) as experiment:
        experiment.poll()
        return _conclude(call, experiment, listing=True)


@command(NO_JOBS)
def logs(call: Call, source: ConfigFlags, login: SshFlags, flags: LogFlags) -> int:
    """Show what the jobs printed."""
    tail = 0 if flags.tail is None else whole_number("tail", flags.tail)
    with _opened(call, source, login) as experiment:
        experiment.poll()
        chosen = [it for it in experiment.attempts() if not flags.job or fnmatchcase(it.job, f"*{flags.job}*")]
        if not chosen:
            raise Failure(
                f"no job matches `{flags.job}`.", nearest(str(flags.job), [it.name for it in experiment.jobs])
            )
        entries = []
        for attempt, data in experiment.logs([it for it in chosen if it.state == "failed" or not flags.failed]):
            text = "".join(data.decode(errors="replace").splitlines(keepends=True)[-tail:])
            if call.as_json:
                entries.append({"name": attempt.job, "status": attempt.state, "log": text})
            else:
                call.terminal.say(f"== {attempt.job} ({attempt.state})", "bold")
                call.terminal.say(text.removesuffix("\n").replace("\r\n", "\n").replace("\r", "\n"))
    call.answer(jobs=entries)
    return FINE


@command(NO_JOBS)
def stop(call: Call, source: ConfigFlags, login: SshFlags) -> int:
    """End the jobs that are waiting or running."""
    with _opened(call, source, login) as experiment:
        if not call.dry:
            experiment.stop()
        _conclude(call, experiment, listing=False)
    return FINE


@command({"rows": []})
def report(call: Call, source: ConfigFlags, login: SshFlags, flags: ReportFlags) -> int:
    """Join the results with the jobs' parameters, in a dated CSV file and an HTML page."""
    from hostagent.controller.experiment import view
    from hostagent.controller.experiment.report import Report, show_report
    from hostagent.controller.report.output import write_output

    with _opened(call, source, login) as experiment:
        experiment.poll()
        joined, counts = Report(experiment), experiment.counts()
    stem = _free_stem(Path(flags.out).expanduser(), experiment.spec.name)
    paths = {"csv": flags.csv or f"{stem}.csv", "html": flags.html or f"{stem}.html"}
    if not call.dry:
        write_output(paths["csv"], joined.csv())
        write_output(paths["html"], joined.html())
    call.answer(counts=counts, rows=joined.rows, problems=joined.problems, notes=joined.notes, **paths)
    show_report(call.terminal, joined)
    call.terminal.say(
        f"{view.summary(counts)}. {'Would write' if call.dry else 'Wrote'} {' and '.join(paths.values())}"
    )
    return FAILED if "failed" in counts or joined.problems else FINE


def _free_stem(folder: Path, name: str) -> Path:
    """An earlier report is never overwritten."""
    stem, number = (first := folder / f"{name}-report-{time.strftime('%Y%m%d%H%M')}"), 1
    while any(os.path.lexists(f"{stem}.{kind}") for kind in ("csv", "html")):
        stem = Path(f"{first}-{(number := number + 1)}")
    return stem


@command({"removed": []})
def cleanup(call: Call, source: ConfigFlags, login: SshFlags, flags: CleanupFlags) -> int:
    """Stop the jobs, and remove what hostagent made for them. The results stay."""
    with _opened(call, source, login, must_have_run=False) as experiment:
        removed = experiment.clean_up(delete_results=flags.delete_results, dry=call.dry)
    call.answer(removed=list(map(asdict, removed)), dry_run=call.dry)
    for resource in removed:
        call.terminal.say(f"{'would remove' if call.dry else 'removed'} the {resource.kind} {resource.name}")
    if not removed:
        call.terminal.say("There is nothing to remove.")
    if not flags.delete_results and experiment.state.folder.exists():
        also = ", and in the bucket" if experiment.spec.backend == "aws-batch" else ""
        call.terminal.say(f"The results stay in {experiment.state.folder}{also}. --delete-results removes them.")
    return FINE
