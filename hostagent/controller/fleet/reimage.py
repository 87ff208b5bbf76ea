"""Re-image hosts with the user's own command: drain, wipe, wait for a new machine, provision, check, resume."""

import itertools
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hostagent.agent.engine.events import Change, Note, Output, Progress, RunEnded
from hostagent.agent.jobs import HealthCheck, Job, Provision, Resume, Retire
from hostagent.base.errors import Failure
from hostagent.base.paths import STATE
from hostagent.base.sysfs import process_identity
from hostagent.controller.config.inventory import Target
from hostagent.health.finding import reason_of
from hostagent.health.verdict import Health

from .errors import NotReady, Skipped, Unreachable
from .fan_out import next_pause
from .host_run import HostRun, ask
from .reimage_state import Machine, ReimageState, Stage
from .rollout import Rollout

# An installer on bare metal takes its time.
_NEW_MACHINE_SECONDS = 1800
_KEPT_OUTPUT = 1 << 16
_ASK = """sh -c 'echo "machine=$(cat /etc/machine-id),$(cat /proc/sys/kernel/random/boot_id),$(ls {mark} 2>&-);"'"""
_ANSWER = re.compile(r"machine=(\S*),([0-9a-f-]{36}),(\S*);")
_GO_ON = "Run the same command again to go on."
_STAYS_OUT = "It stays drained: run the same command again, or `hostagent resume`."


@dataclass(kw_only=True)
class Reimaging(Rollout):
    """Each host's job is the `provision` of its new machine."""

    state: ReimageState

    def idle_first(self, targets: Sequence[Target]) -> Sequence[Target]:
        """Those that an earlier run left out of service come before any other is taken out."""
        begun = [target for target in targets if self.state[target.name].since]
        waiting = [target for target in targets if not self.state[target.name].since]
        return [*begun, *Rollout(self.options, self.files, prompts=self.prompts).idle_first(waiting)]

    def host_run(self, *arguments: Any) -> HostRun:
        return _Reimage(self.state, *arguments)


class _Reimage(HostRun):
    def __init__(self, state: ReimageState, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._state, self._name = state, self._route.target.name
        assert isinstance(self._job, Provision)
        self._provision = self._job
        self._is_out = False

    @property
    def _stage(self) -> Stage:
        return self._state[self._name].stage

    def _admit(self) -> None:
        """Other hosts' failures do not strand one that has been taken out."""
        if not self._is_out:
            super()._admit()
        elif self._fan_out.stopping.is_set():
            raise Failure("interrupted.", _GO_ON)

    def _work(self) -> None:
        if self._stage == Stage.DONE:
            self.hear(Note(f"an unfinished run re-imaged it at {self._state[self._name].since}. --again wipes it anew"))
            self.hear(RunEnded("ok"))
            return
        self._admit()
        self._is_out = True
        while self._stage != Stage.ARRIVED:
            if self._stage == Stage.WAITING:
                self._wipe(self._retire())
            elif self._stage == Stage.WIPING:
                self._see_how_the_command_ended()
            else:
                self._wait_for_a_new_machine()
        self._put_to_work()
        self._state.advance(self._name, Stage.DONE)
        self.hear(RunEnded("changed"))

    def _do(self, job: Job) -> None:
        self._job = replace(job, by=self._provision.by, over_ssh=True, verbose=self._provision.verbose)
        super()._work()
        if not self._outcome.succeeded:
            raise Failure(self._outcome.error or "it gave no answer.")
        self._outcome.status = "running"

    def _retire(self) -> Machine:
        config = replace(self._provision.config, given_secrets={})
        try:
            self._do(Retire(False, reason="to be re-imaged", mark=f"retired-{os.urandom(8).hex()}", config=config))
        except Skipped:
            raise
        except Failure as failure:
            raise failure.at("not wiped, since it could not be drained") from None
        finally:
            if "workers" in self._outcome.answers:  # it is out of service, so the next run takes it first
                self._state.advance(self._name, Stage.WAITING)
        return Machine(**self._outcome.answers["old_machine"])

    def _wipe(self, old: Machine) -> None:
        self._admit()
        self._state.advance(self._name, Stage.WIPING, old=old, command=self._state.digest)
        self.hear(Progress("run the command"))
        with tempfile.TemporaryFile() as output:
            # In a session of its own, since Ctrl-C must not leave a machine half made.
            process = subprocess.Popen(
                ["bash", "-eo", "pipefail", "-c", self._state.command],
                env=os.environ | {"HOSTAGENT_HOST": host_of(self._route.target)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._state.advance(self._name, Stage.WIPING, process=process_identity(process.pid))
            code = process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _KEPT_OUTPUT, 0))
            said = output.read().decode(errors="replace").strip()
        self.hear(Output(said))
        self._state.advance(self._name, Stage.WAITING if code else Stage.WIPED)
        if code:
            tail = "".join(f"\n{line[:300]}" for line in said.splitlines()[-10:])
            raise Failure(f"the command exited {code}{':' if tail else '.'}{tail}", _STAYS_OUT)
        self.hear(Change("drained, and the command has run"))

    def _see_how_the_command_ended(self) -> None:
        """The run that started it was killed. It runs again only if the old machine is still there."""
        process = self._state[self._name].process
        while len(process) == 3 and process_identity(int(process[0])) == process:
            self.hear(Progress(f"wait for process {process[0]}, the command of the run that was killed"))
            self._fan_out.stopping.wait(0.5)
            self._admit()
        try:
            is_there = self._boot_of_the_old_machine() is not None
        except NotReady:
            is_there = False
        self._state.advance(self._name, Stage.WAITING if is_there else Stage.WIPED)

    def _wait_for_a_new_machine(self) -> None:
        old, seconds = self._state[self._name].old, self._options.boot_wait or _NEW_MACHINE_SECONDS
        deadline = time.monotonic() + seconds
        for tries in itertools.count(1):
            try:
                boot = self._boot_of_the_old_machine()
            except NotReady as failure:
                if time.monotonic() >= deadline:
                    fix = f"Look at its console, or re-image it by hand. {_GO_ON}"
                    raise Unreachable(f"no new machine answered within {seconds} s: {failure.cause}", fix) from None
                self.hear(Progress(f"wait for a new machine: {failure.cause}"))
            else:
                if boot is None:
                    break
                has_rebooted = old and boot != old.boot_id
                if has_rebooted or time.monotonic() >= deadline:
                    self._state.advance(self._name, Stage.WAITING)
                    how = "came back" if has_rebooted else f"is still up after {seconds} s"
                    raise Failure(f"the old machine {how}, so the command did not re-image it.", _STAYS_OUT)
                self.hear(Progress("wait for the old machine to go down"))
            self._fan_out.stopping.wait(next_pause(tries, deadline))
            self._admit()
        # The command may have given it another address, and no connection to the old machine is of use.
        self._route = replace(self._route, ssh_options=(), key_has_changed=False)
        is_as_asked = self._state[self._name].command == self._state.digest
        self._state.advance(self._name, Stage.ARRIVED if is_as_asked else Stage.WAITING)

    def _boot_of_the_old_machine(self) -> str | None:
        """None if another answers. Only here is a new host key taken: between the command and that first answer.

        The id alone does not tell. systemd gives a virtual machine the same one again, and so may an image.
        """
        old = self._state[self._name].old or Machine("", "")
        route = replace(self._route, options=replace(self._options, rekey=True))
        identity, boot, mark = ask(route, _ASK.format(mark=STATE / (old.mark or "none")), _ANSWER).groups()
        is_old = boot == old.boot_id or (identity == old.id and (bool(mark) or not old.mark))
        return boot if is_old else None

    def _put_to_work(self) -> None:
        self._do(self._provision)
        if not self._outcome.answers.get("health"):  # its image had it all, so `provision` did not check it
            self._do(HealthCheck("quick"))
            self._refuse_if_unfit()
        self._do(Resume(False))  # Slurm and Kubernetes remember the old machine's drain
        self._refuse_if_unfit()

    def _refuse_if_unfit(self) -> None:
        if faults := Health.from_json(self._outcome.answers["health"]).faults:
            raise Failure(f"the new machine is unfit: {reason_of(faults)}.", faults[0].fix)


def host_of(target: Target) -> str:
    """Its name in [hosts], or what was typed, less any user and port."""
    is_a_destination = target.address and re.search(r"[@:]", target.name)
    return str(target.address if is_a_destination else target.name)
