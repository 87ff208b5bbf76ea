"""The slurm back end: a job array for each machine row. It needs no accounting database."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hostagent.base.errors import Failure, nearest
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.shell import Shell

from ..backend import Attempt, Resource, Setting, Submission, chunks
from ..jobs import Job
from ..spec import MIB, Machine, read_table
from .spool import HERE, SpoolBackend, batches_of, shell_path

# Every task reads its whole batch, so arrays stay small even where Slurm allows more.
_LARGEST_ARRAY = 1000
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_SLURM_ENDED_IT = ("TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE")
_OWN_OPTIONS = re.compile(r"--(array|job-name|wrap|wait|output|chdir)\b(?!-)|-[aDJWo]")


@dataclass(frozen=True)
class SlurmSettings:
    login: str | None = None
    folder: str | None = None
    partition: str | None = None
    account: str | None = None
    options: Sequence[str] = ()


class Slurm(SpoolBackend):
    poll_seconds = 10.0

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._own = own = read_table(SlurmSettings, self.spec.slurm, "[experiment.slurm]")
        if own.folder and not own.folder.startswith(("/", "~/")):
            raise Failure(f"[experiment.slurm] `folder` is {own.folder}.", "Start it with / or ~/.")
        logins = setting.inventory.select([own.login]) if own.login else [Target(HERE)]
        if len(logins) != 1:
            raise Failure(f"[experiment.slurm] `login` names {len(logins)} hosts.", "Name one.")
        self._shell, self.parent = setting.shells.of(logins[0]), own.folder
        self._array_size = _LARGEST_ARRAY

    def hosts_of(self, machine: Machine) -> list[str]:
        return [self._shell.name]

    def shell_on(self, host: str) -> Shell:
        return self._shell

    def resources(self) -> list[Resource]:
        arrays = [Resource("job array", " ".join([it.label, *self._options(it)])) for it in self.spec.machines]
        return [*super().resources(), *arrays]

    def _slurm(self, script: str, data: bytes = b"") -> str:
        # The user's SQUEUE_* and SINFO_* defaults would hide jobs and partitions.
        clean = "unset $(env | sed -n 's/^\\(S\\(QUEUE\\|INFO\\|CANCEL\\)_[A-Z_]*\\)=.*/\\1/p') SBATCH_WAIT; "
        done, program = self._shell.run(clean + script, data), script.split()[0]
        if done.code == 127:
            fix = "Run this on a login node, or name one as `login` under [experiment.slurm]."
            raise Failure(f"Slurm's `{program}` is not installed on {self._shell.name}.", fix)
        if done.code:
            raise Failure(f"{program} failed: {done.complaint()}")
        return done.text

    def _options(self, machine: Machine) -> list[str]:
        if taken := next(filter(_OWN_OPTIONS.match, self._own.options), None):
            raise Failure(f"[experiment.slurm] `options` has {taken}, which hostagent sets.", "Remove it.")
        needs, timeout = machine.resources, self.spec.timeout
        options = {
            "partition": machine.partition or self._own.partition,
            "constraint": machine.constraint,
            "account": self._own.account,
            "cpus-per-task": needs.vcpus and math.ceil(needs.vcpus),
            "mem": needs.memory and f"{math.ceil(needs.memory / MIB)}M",
            "gres": machine.gpus and f"gpu:{machine.gpus}",
            "time": timeout and math.ceil(timeout / 60) + 1,
        }
        return [*(f"--{name}={value}" for name, value in options.items() if value), *self._own.options]

    def check(self, jobs: Sequence[Job]) -> None:
        options = [self._options(machine) for machine in self.spec.machines]
        super().check(jobs)
        partitions = self._slurm("sinfo --all --noheader --format=%R").split()
        for machine, own in zip(self.spec.machines, options, strict=True):
            for name in filter(None, (machine.partition or self._own.partition or "").split(",")):
                if name not in partitions:
                    raise Failure(f"Slurm has no partition `{name}`.", nearest(name, partitions))
            try:
                self._slurm(shlex.join(["sbatch", "--test-only", *own, "--wrap=true"]))
            except Failure as failure:
                fix = "Mend `resources`, the row or [experiment.slurm]."
                raise Failure(f"Slurm would refuse the jobs of {machine.label}: {failure.cause}.", fix) from None
        if limit := re.search(r"^MaxArraySize\s*=\s*([0-9]+)", self._slurm("scontrol show config"), re.MULTILINE):
            self._array_size = min(int(limit[1]), _LARGEST_ARRAY)
        if not self._array_size:
            raise Failure("this cluster has job arrays switched off.", "Ask for a MaxArraySize above 0.")

    def group(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, dict[str, Any]]]]:
        for machine in self.spec.machines:
            for array in chunks([job for job in jobs if job.machine is machine], self._array_size):
                handle = self.new_batch(self._shell.name)
                yield [(job, handle | {"index": index}) for index, job in enumerate(array)]

    def submit(self, group: Submission) -> list[Attempt]:
        self.hand_over("store", group)
        name = group[0][1].handle["batch"]
        array = f"--array=0-{len(group) - 1}{f'%{self.spec.parallel}' if self.spec.parallel else ''}"
        options = [f"--job-name={name}", array, "--no-requeue", *self._options(group[0][0].machine)]
        # Slurm reads % and \ in an output file's whole path as patterns, and starts in /tmp where a folder is missing.
        where = f"--chdir={shell_path(self.folder_on(self._shell))} --output=/dev/null"
        script = f"#!/bin/sh\n[ -e batches/{name} ] && exec python3 -I runner.py array-task {name} >>slurm.log 2>&1\n"
        said = self._slurm(f"sbatch --parsable {where} {shlex.join(options)}", script.encode())
        number = said.splitlines()[-1].partition(";")[0]
        return [
            replace(it, state="queued", handle={**it.handle, "id": f"{number}_{it.handle['index']}"}) for _, it in group
        ]

    def poll(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Arrays are found by name, which is saved before sbatch runs. Slurm first: it forgets ended jobs."""
        asked = f"squeue --all --noheader --array --states=all --name={','.join(batches_of(attempts))}"
        rows = [line.split("|", 3) for line in self._slurm(f"{asked} --format='%j|%K|%T|%r'").splitlines()]
        queue = {(row[0], row[1]): (row[2], row[3]) for row in rows if len(row) == 4}
        _, begun = self.look(self._shell.name, attempts)
        return [_as_seen(it, queue.get((it.handle["batch"], str(it.handle["index"]))), begun) for it in attempts]

    def stop(self, attempts: Sequence[Attempt]) -> None:
        super().stop(attempts)
        for name in batches_of(attempts):
            self._slurm(f"scancel --name={name}")


def _as_seen(attempt: Attempt, in_queue: tuple[str, str] | None, begun: dict[str, Any]) -> Attempt:
    state, why = in_queue or ("", "")
    outcome = begun.get(attempt.id) or {}
    if outcome.get("state") != "succeeded":
        if state in _SLURM_ENDED_IT:
            return replace(attempt, **outcome | {"state": "failed", "reason": f"Slurm ended it: {state}"})
        if state == "CANCELLED":
            return replace(attempt, **outcome | {"state": "stopped", "reason": "cancelled in Slurm"})
    if outcome:
        return replace(replace(attempt, reason=None), **outcome)
    if state in _WAITING:
        return replace(attempt, state="queued", reason=None if why == "None" else why)
    if state not in ("", "FAILED"):  # COMPLETED too: a network file system may show the outcome and the result late
        return replace(attempt, state="running", reason=None)
    if attempt.id in begun:
        return replace(attempt, state="failed", reason="it left Slurm's queue without an outcome")
    if attempt.state == "submitting" and not state:
        return replace(attempt, state="pending")
    reason = (
        "it never began: it was cancelled, or the node lacks python3 or the experiment's folder (see slurm.log there)"
    )
    return replace(attempt, state="failed", reason=reason)
