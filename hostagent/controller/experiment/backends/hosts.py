"""The local and ssh back ends: a worker on each host takes its share of the jobs."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.fleet.shell import Shell

from ..backend import Attempt, Hopeless, Setting, Submission
from ..jobs import Job
from ..spec import Machine
from .spool import SpoolBackend, by_host

_LOST = "its worker is gone: the host restarted, or the worker was killed"
_PATIENCE_SECONDS = 300


class Local(SpoolBackend):
    poll_seconds = 1.0

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._silent_since: dict[str, float] = {}

    def group(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, dict[str, Any]]]]:
        """Dealt out beforehand, so that the hosts go on when this machine sleeps."""
        choices = {id(machine): self.hosts_of(machine) for machine in self.spec.machines}
        shares: dict[str, list[Job]] = {}
        load: Counter[str] = Counter()
        for job in sorted(jobs, key=lambda job: len(choices[id(job.machine)])):
            host = min(choices[id(job.machine)], key=load.__getitem__)
            load[host] += 1
            shares.setdefault(host, []).append(job)
        for host, share in shares.items():
            handle = self.new_batch(host)
            yield [(job, handle) for job in share]

    def submit(self, group: Submission) -> list[Attempt]:
        self.hand_over("start", group)
        return [replace(attempt, state="queued") for _, attempt in group]

    def poll(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        shares, updated = by_host(attempts), []
        answers = self.setting.shells.each(lambda host: self.look(host, shares[host]), shares)
        for (host, own), answer in zip(shares.items(), answers, strict=True):
            if isinstance(answer, Failure):
                self._bear_with(host, answer)
            else:
                self._silent_since.pop(host, None)
                updated += [_as_seen(attempt, *answer) for attempt in own]
        return updated

    def _bear_with(self, host: str, failure: Failure) -> None:
        """A host that does not answer may still be running its jobs."""
        if host not in self._silent_since:
            self.setting.tell(f"{failure} Its jobs are shown as last seen.")
        if time.monotonic() - self._silent_since.setdefault(host, time.monotonic()) > _PATIENCE_SECONDS:
            raise Hopeless(failure.cause, "Its jobs may be going on. When it is back, experiment.run resumes.")


def _as_seen(attempt: Attempt, alive: set[str], begun: dict[str, Any]) -> Attempt:
    if outcome := begun.get(attempt.id):
        return replace(attempt, **outcome)
    if attempt.handle["batch"] in alive:
        return replace(attempt, state="running" if attempt.id in begun else "queued")
    if attempt.state == "submitting" and attempt.id not in begun:
        return replace(attempt, state="pending")
    return replace(attempt, state="failed", reason=_LOST)


class Ssh(Local):
    poll_seconds = 2.0

    def hosts_of(self, machine: Machine) -> list[str]:
        inventory = self.setting.inventory
        if not (self.spec.hosts or machine.hosts or inventory.hosts):
            raise Failure("the ssh back end has no hosts.", "Give --hosts, or add [hosts].")
        targets = inventory.select(machine.hosts or self.spec.hosts or ["*"])
        if machine.hosts and self.spec.hosts:
            allowed = {target.name for target in inventory.select(self.spec.hosts)}
            if not (targets := [target for target in targets if target.name in allowed]):
                raise Failure(f"none of the hosts of {machine.label} is among the experiment's.", "Widen --hosts.")
        # Remembered, so that a job can be found after its host has left [hosts].
        known = self.setting.memory.setdefault("hosts", {})
        known |= {target.name: [target.address, target.user, target.port] for target in targets}
        options = self.setting.memory.setdefault("ssh_options", {})
        options |= {each.name: list(each.ssh_options) for each in targets if each.ssh_options or each.name in options}
        return [target.name for target in targets]

    def shell_on(self, host: str) -> Shell:
        memory = self.setting.memory
        options = tuple(memory.get("ssh_options", {}).get(host, ()))
        return self.setting.shells.of(replace(Target(host, *memory["hosts"][host]), ssh_options=options))
