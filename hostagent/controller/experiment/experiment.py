"""An experiment's life: submit, watch, stop, clean up."""

import contextlib
import importlib
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.values import Number, parameters
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.fleet.shell import Shells

from .backend import ACTIVE, ENDED, Attempt, Backend, Hopeless, Resource, Setting
from .jobs import Job, limits, plan_jobs, under_earlier_names
from .scripts import edits
from .spec import Machine, Spec, variable
from .state import State

_BACKENDS = {"local": "hosts.Local", "ssh": "hosts.Ssh", "slurm": "slurm.Slurm", "aws-batch": "aws.batch.AwsBatch"}
_STOP_SECONDS = 600
_PATIENCE_SECONDS = 300


def revised(saved: Mapping[str, Any] | None, written: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The state's document for a run of the table `written`. Jobs must stay where they can be found."""
    experiment, spelling = _variables_as_typed({**written, **flags})
    for key, flag, backend in ("hosts", "--hosts", "ssh"), ("aws", "--image", "aws-batch"):
        if key in flags and (chosen := _place(experiment)[0]) != backend:
            raise Failure(f"{flag} is for the {backend} back end, and this is {chosen}.", f"Add --backend {backend}.")
    if saved and _place(saved["experiment"]) != _place(experiment):
        if saved.get("in_use"):
            before = " ".join(filter(None, _place(saved["experiment"])))
            fix = "Run it there (--backend), run experiment.cleanup first, or give it another `name`."
            raise Failure(f"this experiment was last run on {before}.", fix)
        saved = {**saved, "memory": {}}
    first_limits = {"first_limits": limits((saved or {}).get("experiment", experiment))}
    return {**first_limits, **(saved or {}), "experiment": experiment, "spelling": spelling}


def _variables_as_typed(experiment: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The state's JSON would make 3.1 of 3.10, so that becomes text.

    1e-4 and 0.00001 are quantities, and stay numbers in names and results. The second value says how jobs get them.
    """
    spelling = {}

    def kept(value: Any, name: str, but: Collection[str]) -> Any:
        if isinstance(value, dict):
            return {key: item if key in but else kept(item, key, ()) for key, item in value.items()}
        if isinstance(value, list):
            return [kept(item, name, but) for item in value]
        if isinstance(value, Number) and "e" in f"{value.text}{float(value)}".lower():
            spelling.update({f"{each}={float(value)}": value.text for each in (name, variable(name))})
            return float(value)
        return value.text if isinstance(value, Number) else value

    typed = {"env": (), "matrix": (), "machines": parameters(Machine)}
    return experiment | {
        key: kept(experiment[key], key, but) for key, but in typed.items() if key in experiment
    }, spelling


def _place(experiment: Mapping[str, Any]) -> list[str]:
    backend, slurm = str(experiment.get("backend", Spec.backend)), experiment.get("slurm")
    cluster = slurm if backend == "slurm" and isinstance(slurm, dict) else {}
    return [backend, str(cluster.get("login", "")), str(cluster.get("folder", ""))]


class Experiment:
    """`saved` is the state's document: the [experiment] table, with the flags' changes, and what the back end noted."""

    def __init__(
        self, state: State, saved: Mapping[str, Any], inventory: Inventory, shells: Shells, tell: Callable[[str], None]
    ) -> None:
        self.state, self._tell = state, tell
        self._saved = {"token": secrets.token_hex(4), "memory": {}, **saved}
        self.spec = Spec.read(saved["experiment"])
        state.refresh()
        # The first `resources` and `timeout` are left out of the names, as they are in states of early releases.
        now = limits(saved["experiment"])
        new_limits = [] if saved.get("first_limits", now) == now else now
        self.jobs = under_earlier_names(plan_jobs(self.spec, [*new_limits, *edits(saved)]), state.attempts)
        if spelling := saved.get("spelling"):
            self.jobs = [
                replace(job, env={name: spelling.get(f"{name}={text}", text) for name, text in job.env.items()})
                for job in self.jobs
            ]
        setting = Setting(
            spec=self.spec,
            folder=state.folder,
            config_folder=Path(saved["config_folder"]),
            token=self._saved["token"],
            inventory=inventory,
            shells=shells,
            tell=tell,
            memory=self._saved["memory"],
        )
        module, _, name = _BACKENDS[self.spec.backend].rpartition(".")
        self.backend: Backend = getattr(importlib.import_module(f"{__package__}.backends.{module}"), name)(setting)

    def attempts(self) -> list[Attempt]:
        return [self.state.of(job.name) for job in self.jobs]

    def active(self) -> list[Attempt]:
        return [attempt for attempt in self.state.attempts.values() if attempt.state in ACTIVE]

    def counts(self) -> dict[str, int]:
        counts = Counter(attempt.state for attempt in self.attempts())
        return {state: counts[state] for state in ("pending", *ACTIVE, *ENDED) if counts[state]}

    def save(self, **changes: Any) -> None:
        self._saved |= changes
        self.state.save(self._saved)

    def run(self, again: Sequence[str], agree: Callable[[], None], follow: Callable[[], None]) -> None:
        """Submit the jobs that are pending or in a state of `again`, unless `agree` raises. Then call `follow`."""
        marked = False
        with contextlib.ExitStack() as locks:
            try:
                if resumed := self.state.folder.exists():
                    locks.enter_context(self.state.alone())
                    self.poll()
                due = [job for job in self.jobs if self.state.of(job.name).state in ("pending", *again)]
                marked = not due
                if due:
                    self.backend.check(due)
                    agree()
                    if not resumed:
                        self.state.make()
                        locks.enter_context(self.state.alone())
                        if self.state.load():
                            raise Failure("another command started this experiment meanwhile.", "Run this again.")
                    self._tell(f"Submitting {len(due):,} of {len(self.jobs):,} jobs to {self.spec.backend}.")
                    marked = True
                    self.submit(due)
                self.save()
                follow()
            except KeyboardInterrupt:
                # With the same flags, it would run again what ends meanwhile.
                flag = "--again" if "succeeded" in again else "--retry-failed"
                without = f" without {flag}" if again and marked else ""
                fix = f"Submitted jobs go on: the same command{without} resumes, and experiment.stop ends them."
                raise Failure("interrupted.", fix) from None

    def submit(self, jobs: Sequence[Job]) -> None:
        """Each group is in the journal before it is sent, so a resumed run asks about it and sends nothing twice."""
        state = self.state
        self.save(in_use=True)
        with state.turn():
            state.record(Attempt(job.name, state.of(job.name).number) for job in jobs)
        self.backend.create()
        for group in self.backend.group(jobs):
            with state.turn():
                if any(state.of(job.name).state != "pending" for job, _ in group):
                    return  # experiment.stop came between
                sent = [(job, Attempt(job.name, state.of(job.name).number + 1, "submitting", it)) for job, it in group]
                state.record(attempt for _, attempt in sent)
                state.record(self.backend.submit(sent))

    def poll(self) -> list[Attempt]:
        """The attempts that changed. A result is fetched before its job counts as ended."""
        self.state.refresh()
        if not self.state.folder.exists():
            return []
        with self.state.turn():
            seen = self.backend.poll(active) if (active := self.active()) else []
            for attempt, data in self.backend.results([it for it in seen if it.state in ENDED]):
                _keep(self.state.result(attempt), data)
            return self.state.record(seen)

    def watch(self, *, stopping: bool = False) -> Iterator[list[Attempt]]:
        """The changes of each poll, until no job is active. A service may be away for a few minutes."""
        began = answered = time.monotonic()
        complained = False
        while self.active() and not (stopping and time.monotonic() - began > _STOP_SECONDS):
            time.sleep(min(self.backend.poll_seconds, 0.05 + (time.monotonic() - began) / 4))
            try:
                yield self.poll()
                if not stopping and {attempt.state for attempt in self.active()} == {"queued"}:
                    self.backend.check_progress()
                answered, complained = time.monotonic(), False
            except Hopeless:
                raise
            except Failure as failure:
                if time.monotonic() - answered > _PATIENCE_SECONDS:
                    raise
                if not complained:
                    self._tell(f"{failure} Trying again for {_PATIENCE_SECONDS} s.")
                complained = True

    def stop(self) -> None:
        """End every job that has not ended, and wait until they have."""
        self.poll()
        with self.state.turn():
            self.state.record(replace(it, state="stopped") for it in self.attempts() if it.state == "pending")
            if active := self.active():
                self.backend.stop(active)
        for _ in self.watch(stopping=True):
            pass
        if left := self.active():
            raise Failure(f"{len(left)} jobs have not ended after {_STOP_SECONDS} s.", "Run this again.")

    def logs(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Attempt, bytes]]:
        kept = {attempt.id for attempt in attempts if self.state.log(attempt).exists()}
        yield from ((it, self.state.log(it).read_bytes()) for it in attempts if it.id in kept)
        if self._saved.get("in_use"):
            yield from self.backend.logs([it for it in attempts if it.id not in kept and it.handle])

    def clean_up(self, *, delete_results: bool, dry: bool) -> list[Resource]:
        folder = [Resource("folder", str(self.state.folder))] if delete_results and self.state.folder.exists() else []
        if dry or not self.state.folder.exists():
            return self.backend.remove(results=delete_results, dry=dry) + folder
        with self.state.alone():
            self.stop()
            if self._saved.get("in_use") and not delete_results:
                unkept = [it for it in self.state.sent.values() if not self.state.log(it).exists()]
                for attempt, data in self.backend.logs(unkept):
                    _keep(self.state.log(attempt), data)
            removed = self.backend.remove(results=delete_results, dry=False)
            if delete_results:
                shutil.rmtree(self.state.folder)
            else:
                self.save(in_use=False)
        return removed + folder


def _keep(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(data)
    draft.rename(path)
