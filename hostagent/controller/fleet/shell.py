"""Shell scripts on hosts, as the user who logs in. The agent is no use here: it becomes root."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target

from .errors import Unreachable
from .fan_out import RETRY_SECONDS, FanOut, log_in
from .links import Link, Route
from .options import Options
from .ssh.prompts import Prompts
from .ssh.settings import SshSettings
from .ssh.sharing import own_master, users_master, users_master_is_live

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MARK = "@@hostagent-shell@@"
# The login shell may be csh or fish, so the script comes as the first line of standard input.
_READ_SCRIPT = f"""exec sh -c 'echo {_MARK}; IFS= read -r script; eval "$(printf %b "$script")"'"""
_CUT = 255


@dataclass(frozen=True)
class Output:
    code: int
    data: bytes
    errors: str
    # What the login scripts printed first.
    noise: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).strip()

    def complaint(self, lines: int = 4) -> str:
        said = [line.strip() for line in (self.errors.strip() or self.text).splitlines() if line.strip(" -")]
        return " ".join(said[:lines])[:600] or f"exit code {self.code}"


class Shell:
    """One host. Its scripts and rsync share one OpenSSH connection: the user's own if that is live."""

    def __init__(self, route: Route) -> None:
        self.target, self.name = route.target, route.target.name
        self._route, self._choosing = route, threading.Lock()
        self.refuse_impostor = route.refuse_impostor
        self._running: set[Link] = set()
        self._closed = False

    @property
    def is_local(self) -> bool:
        return self.target.address is None

    @property
    def settings(self) -> SshSettings:
        return self._route.settings

    def _shared_route(self) -> Route:
        with self._choosing:
            if not (self.is_local or self._route.ssh_options):
                live = users_master_is_live(self.settings)
                self._route.ssh_options = users_master(self.settings) if live else own_master()
        return self._route

    def ssh(self) -> list[str]:
        """The command that reaches this host from here, less the host's name."""
        return self.settings.ssh(*self._shared_route().ssh_options)

    def connect(self) -> Output:
        """The first login, which waits for a host that is booting."""
        boot_wait = self._route.options.boot_wait
        return log_in(partial(self.run, "true"), boot_wait, RETRY_SECONDS, lambda seconds, _: time.sleep(seconds))

    def run(
        self,
        script: str,
        data: bytes = b"",
        *,
        timeout: float | None = 120,
        on_output: Callable[[bytes], None] | None = None,
    ) -> Output:
        """`data` is the script's standard input. With `on_output`, the output goes there as it comes."""
        if self._closed:
            raise Failure("interrupted.")
        line = os.fsencode(script.replace("\\", "\\\\").replace("\n", "\\n"))
        self._running.add(link := self._shared_route().open(_READ_SCRIPT))
        threading.Thread(target=_feed, args=(link, line + b"\n" + data), daemon=True).start()
        try:
            noise, output = _read(link, timeout, on_output)
            code = link.exit_code()
            return Output(_CUT if code is None else code, output, link.errors().decode(errors="replace"), noise)
        finally:
            self._running.discard(link)
            link.cut()
            link.close()

    def must(self, script: str, data: bytes = b"") -> Output:
        done = self.run(script, data)
        if done.code:
            raise Failure(done.complaint())
        return done

    def close(self) -> None:
        self._closed = True
        for link in self._running.copy():
            link.cut()


def _feed(link: Link, data: bytes) -> None:
    with contextlib.suppress(OSError, ValueError):  # the script has ended without it
        link.send(data)
        link.finish_sending()


def _read(link: Link, timeout: float | None, on_output: Callable[[bytes], None] | None) -> tuple[str, bytes]:
    """What the login scripts printed, and then the output."""
    deadline = time.monotonic() + (timeout or float("inf"))
    noise, started, output = b"", False, bytearray()
    while (chunk := link.receive(0.2)) != b"":
        if chunk and not started:
            noise, mark, chunk = (noise + chunk).partition(f"{_MARK}\n".encode())
            started = bool(mark)
        if chunk:
            (on_output or output.extend)(chunk)
        if time.monotonic() > deadline:
            raise Unreachable(f"it did not answer within {timeout:g} s.", "Check its load and its mounts.")
    return noise.decode(errors="replace"), bytes(output)


class Shells(contextlib.ExitStack):
    """The connections of one command."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        # rsync and mpirun can only use OpenSSH, so `auto` lets everything share its connection.
        self.options = replace(options, transport="openssh") if options.transport == "auto" else options
        self._prompts = Prompts()
        self._open: dict[str, Shell] = {}
        self._opening = threading.Lock()

    def of(self, target: Target) -> Shell:
        with self._opening:
            if target.name not in self._open:
                self._open[target.name] = shell = Shell(Route(target, self.options, self._prompts))
                self.callback(shell.close)
            return self._open[target.name]

    def each(
        self, work: Callable[[Item], Answer], items: Iterable[Item], *, all_at_once: bool = False
    ) -> list[Answer | Failure]:
        """Every item's answer or failure, in order."""

        listed, answers = list(items), dict[int, Answer | Failure]()
        fan_out = FanOut(replace(self.options, parallel=len(listed)) if all_at_once else self.options, len(listed))

        def attempt(number: int) -> bool:
            try:
                fan_out.admit()
                answers[number] = work(listed[number])
            except Failure as failure:
                answers[number] = failure
            return not isinstance(answers[number], Failure)

        fan_out.run([partial(attempt, number) for number in range(len(listed))])
        return [answers[number] for number in range(len(listed))]

    def every(self, work: Callable[[Shell], Answer], shells: Sequence[Shell], fix: str = "") -> list[Answer]:
        """Every host's answer, or one failure that names all the hosts that had none."""
        answers = self.each(work, shells)
        pairs = zip(shells, answers, strict=True)
        if problems := [f"{shell.name}: {answer}" for shell, answer in pairs if isinstance(answer, Failure)]:
            raise Failure("\n".join(problems), fix)
        return [answer for answer in answers if not isinstance(answer, Failure)]
