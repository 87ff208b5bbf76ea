"""One job on one host: wait until it lets us in, run the job, and follow it through reboots."""

import contextlib
import copy
import getpass
import itertools
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from hostagent.agent.engine.events import Event, Note, Progress, RunEnded, StepEnded, StepStarted
from hostagent.agent.engine.outcome import HostOutcome
from hostagent.agent.jobs import Job, Provision
from hostagent.base.errors import Failure, explain
from hostagent.controller.bundle.archive import Bundle
from hostagent.controller.bundle.launcher import launcher
from hostagent.system.commands import inherited_environment

from .conversation import Conversation
from .errors import NotAnswering, NotReady, Skipped, Unreachable
from .fan_out import RETRY_SECONDS, FanOut, log_in, next_pause
from .links import Link, Route

# `provision` often follows a power-on.
_RETRY_SECONDS_TO_PROVISION = 10
_REBOOT_SECONDS = 900
# The `reboot` role has a limit of its own, which a host that forgets its state at each boot would never reach.
_MOST_REBOOTS = 10
_ASK_BOOT_ID = "sh -c 'echo boot-id=$(cat /proc/sys/kernel/random/boot_id)'"
_BOOT_ID = re.compile(r"boot-id=([0-9a-f-]{36})")


class HostRun:
    def __init__(
        self, route: Route, job: Job, fan_out: FanOut, bundle: Callable[[], Bundle], listener: Callable[[Event], None]
    ) -> None:
        self._route = replace(route, tell=lambda text: self.hear(Note(text)))
        self._options = route.options
        self._is_remote = bool(route.target.address)
        # sudo would drop the proxy settings.
        environment = {} if self._is_remote else inherited_environment()
        self._job = replace(job, by=_who(), over_ssh=self._is_remote, environment=environment)
        self._fan_out = fan_out
        self._bundle = bundle
        self._listener = listener
        self._outcome = job.blank_outcome(route.target.name)
        self._before_reboot: HostOutcome | None = None
        self._began: float | None = None
        self._running_steps: list[str | None] = []
        # Of --host-timeout. It counts from the first login, and through reboots.
        self._deadline: float | None = None

    def run(self) -> HostOutcome:
        """The caller has taken a slot for it."""
        self._began = time.monotonic()
        try:
            self._work()
        except Unreachable as error:
            self.hear(RunEnded("unreachable", explain(error)))
        except Exception as error:
            status = "skipped" if isinstance(error, Skipped) and not self._before_reboot else "failed"
            self.hear(RunEnded(status, explain(error)))
        vars(self._route).pop("settings", None)  # a thousand hosts' would add up
        return self._whole(self._outcome)

    def abandon(self) -> HostOutcome:
        """How it stands, while `run` may be going on in another thread."""
        outcome = replace(self._outcome, steps=copy.deepcopy(self._outcome.steps.copy()))
        if self._began is None:
            return replace(outcome, status="skipped", error="interrupted before it was reached.")
        error = f"left at Ctrl-C: {self._standing()} `hostagent status` shows how it ends."
        return self._whole(replace(outcome, status="failed", error=error))

    def hear(self, event: Event) -> None:
        if isinstance(event, StepStarted):
            self._running_steps.append(event.step)
        elif isinstance(event, StepEnded):
            del self._running_steps[-1:]
        self._outcome.hear(event)
        self._listener(event)

    def _admit(self) -> None:
        self._fan_out.admit()

    def _work(self) -> None:
        self._admit()
        self._converse(self._first_link())
        while self._is_rebooting():
            self._follow_reboot()

    def _whole(self, outcome: HostOutcome) -> HostOutcome:
        outcome.seconds = time.monotonic() - (self._began or 0)
        return outcome.after(self._before_reboot) if self._before_reboot else outcome

    def _standing(self) -> str:
        if not self._running_steps:
            return "no step was running."
        return f"`{self._running_steps[0]}` was still running. The host finishes that step and starts no other."

    def _start_agent(self) -> Link:
        command = launcher(
            "required" if self._job.needs_root else "if-free",
            install_python=isinstance(self._job, Provision),
            more_pythons=[] if self._is_remote else [os.path.realpath(sys.executable)],
        )
        return self._route.open(command)

    def _first_link(self) -> Link:
        slots = self._fan_out.slots

        def connect() -> Link:
            with slots.lent_if_slow():
                return self._start_agent()

        def wait(seconds: float, reason: str) -> None:
            self.hear(Progress(f"waiting for it to boot: {reason}"))
            with slots.lent():
                self._fan_out.stopping.wait(seconds)
            self._admit()

        self.hear(Progress("connecting"))
        default = _RETRY_SECONDS_TO_PROVISION if isinstance(self._job, Provision) else RETRY_SECONDS
        return log_in(connect, self._options.boot_wait, default, wait)

    def _converse(self, link: Link) -> None:
        limit = self._options.host_timeout
        with contextlib.closing(link):
            if not self._before_reboot:
                self._admit()
                self._deadline = time.monotonic() + limit if limit else None
            conversation = Conversation(link, self._route, self._fan_out.stopping.is_set, self._deadline)
            try:
                for event in conversation.events(self._job, self._bundle()):
                    self.hear(event)
            except TimeoutError:
                fix = "`hostagent status` shows how it ends."
                raise Failure(f"left after --host-timeout {limit}: {self._standing()}", fix) from None
            except Failure:
                if not self._is_rebooting():  # if it is, the reboot has overtaken the agent's last words
                    raise

    def _is_rebooting(self) -> bool:
        return "rebooting" in self._outcome.answers and self._is_remote and self._outcome.status != "failed"

    def _follow_reboot(self) -> None:
        told = self._outcome.answers.pop("rebooting")
        if self._before_reboot and self._before_reboot.reboots + 1 >= _MOST_REBOOTS:
            cause = (
                f"the host has rebooted {_MOST_REBOOTS} times in this run and wants to again, so the run stops here."
            )
            raise Failure(cause, "Find what asks for a reboot again after each boot.")
        self._before_reboot = self._whole(self._outcome)
        self._outcome = self._job.blank_outcome(self._outcome.host)
        self._running_steps = []
        self.hear(Note("waiting for the host to reboot"))
        # The slot stays taken, so that a configuration that hosts do not survive takes down only a few.
        self._converse(self._link_after_reboot(str(told["boot_id"]), self._options.boot_wait or _REBOOT_SECONDS))

    def _link_after_reboot(self, old_boot: str, seconds: int) -> Link:
        deadline = time.monotonic() + seconds
        tries = itertools.count(3)
        while True:
            if self._fan_out.stopping.wait(next_pause(next(tries), deadline)):
                raise Failure("interrupted while the host reboots.", "Run again to do the rest.")
            if self._deadline and time.monotonic() > self._deadline:
                cause = f"left after --host-timeout {self._options.host_timeout}, while it reboots."
                raise Failure(cause, "Run again to do the rest.")
            try:
                if ask(self._route, _ASK_BOOT_ID, _BOOT_ID)[1] != old_boot:
                    return self._start_agent()
                last: Failure = Failure("it has not gone down.", "Look for a job that blocks its shutdown.")
            except NotReady as failure:
                last = Unreachable(failure.cause, "Look at its console. If it boots slowly, raise --boot-wait.")
            if time.monotonic() >= deadline:
                raise last.at(f"not back {seconds} s after it was told to reboot")


def ask(route: Route, command: str, answer: re.Pattern[str]) -> re.Match[str]:
    """A quick question to a host that may be going down or coming up. It needs no Python there."""
    said = ""
    deadline = time.monotonic() + 30
    with contextlib.closing(route.open(command)) as link:
        while time.monotonic() < deadline and (data := link.receive(1)) != b"":
            said = said[-4096:] + (data or b"").decode(errors="replace")
            if found := answer.search(said):
                return found
    raise NotAnswering("it let us in, but did not give its boot id.")


def _who() -> str:
    try:
        return f"{getpass.getuser()}@{os.uname().nodename}"
    except (KeyError, OSError):  # a container's user may have no name
        return os.uname().nodename
