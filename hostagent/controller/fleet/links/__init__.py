"""A two-way byte stream to a command on a host."""

import contextlib
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hostagent.base.errors import Failure
from hostagent.base.registry import Registry
from hostagent.controller.config.inventory import Target

from ..errors import NeedsOpenssh
from ..options import Options
from ..ssh.prompts import Prompts
from ..ssh.settings import SshSettings

MOST_ERRORS = 1 << 16
# For which a host may take nothing of what is sent.
SEND_SECONDS = 120


@dataclass
class Route:
    """The way to one host. A target with no address is this machine."""

    target: Target
    options: Options
    prompts: Prompts = field(default_factory=Prompts)
    tell: Callable[[str], None] = lambda _: None
    # For OpenSSH, before the user's own settings.
    ssh_options: Sequence[str] = ()
    # What the links have found. A shared connection of OpenSSH's does not say whether the key has changed.
    key_has_changed: bool = False
    uses_openssh: bool = False

    @cached_property
    def settings(self) -> SshSettings:
        return SshSettings.of(self.target, self.options.ssh_config)

    def open(self, command: str) -> "Link":
        """The command must print something at once, which shows that the login worked."""
        name = self.options.transport if self.target.address else "local"
        if name not in ("auto", "fabric"):
            return LINKS.named(name)(self, command)
        if not (self.settings.has_certificate or (name == "auto" and self.settings.need_openssh)):
            with contextlib.suppress(NeedsOpenssh):
                return LINKS.named("fabric")(self, command)
        return LINKS.named("openssh")(self, command)

    def refuse_impostor(self, secret: str) -> None:
        """With StrictHostKeyChecking off, a host whose key has changed still lets us in. It may be anyone."""
        is_lax = self.uses_openssh and self.settings.get("stricthostkeychecking") == "false"
        if self.key_has_changed or (is_lax and self.settings.key_has_changed()):
            fix = f"If it was re-imaged, run again with `--hosts {self.target.name} --rekey`."
            raise Failure(f"its host key has changed, so {secret} was not sent.", fix)


class Link:
    def __init__(self, route: Route, command: str) -> None:
        """Start a shell command on `route.target.address`, or raise `Failure`."""
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        """Raises BrokenPipeError if the command has gone."""
        raise NotImplementedError

    def finish_sending(self) -> None:
        raise NotImplementedError

    def receive(self, timeout: float) -> bytes | None:
        """Its standard output. None if nothing came in time; empty at the end."""
        raise NotImplementedError

    def errors(self) -> bytes:
        """The start of its standard error."""
        raise NotImplementedError

    def exit_code(self) -> int | None:
        """None if the link was cut."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def cut(self) -> None:
        """End it now, from any thread."""
        self.close()


class ProcessLink(Link):
    """A link through a program, such as ssh. A subclass needs only `argv`."""

    # Ctrl-C must not cut the link before the host has said where it stands.
    needs_terminal = False

    def __init__(self, route: Route, command: str) -> None:
        self.route = route
        self.start(self.argv(command))

    def argv(self, command: str) -> Sequence[str]:
        raise NotImplementedError

    def start(self, argv: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the link
        pipe, alone = subprocess.PIPE, not self.needs_terminal
        self._process = subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, stderr=self._errors, start_new_session=alone)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        self._arrival = select.poll()  # select() fails beyond 1,024 open files
        self._arrival.register(self._output, select.POLLIN)

    def send(self, data: bytes) -> None:
        left, room = memoryview(data), select.poll()
        room.register(self._input, select.POLLOUT)
        while left:
            if not room.poll(SEND_SECONDS * 1000):
                raise BrokenPipeError
            left = left[self._input.write(left) or 0 :]

    def finish_sending(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def receive(self, timeout: float) -> bytes | None:
        return os.read(self._output.fileno(), 1 << 16) if self._arrival.poll(timeout * 1000) else None

    def errors(self) -> bytes:
        return os.pread(self._errors.fileno(), MOST_ERRORS, 0)

    def exit_code(self) -> int | None:
        return self._process.wait()

    def close(self) -> None:
        self.finish_sending()
        self._output.close()
        self._errors.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def cut(self) -> None:
        with contextlib.suppress(PermissionError):  # it has become sudo
            self._process.terminate()


LINKS = Registry(Link)
