from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from hostagent import AbsolutePath, Change, CommandFailed, Failure, Host, Missing, Role


@dataclass(frozen=True, kw_only=True)
class Capture(Role):
    """Make a command's output, without the white space around it, a variable for the later steps.

    The output stays text: it is never read as a template. `plan` runs the command too, so it must change nothing.
    """

    var: str
    """The output becomes `vars.<var>`."""
    run: str | tuple[str, ...]
    """A string goes to `bash -eo pipefail`; a list runs directly."""
    user: str | None = None
    """Who runs it. Default: root."""
    cwd: AbsolutePath | None = None
    """Where it runs. Default: `/`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """More environment variables."""
    timeout: float = 300
    """Seconds after which it is stopped."""

    def __post_init__(self) -> None:
        if not self.var.isidentifier():
            raise Failure(f"`{self.var}` cannot name a variable.", "Use letters, digits and `_`, without `vars.`.")
        if not self.run:
            raise Failure("`run` is empty.", "Give a command.")

    def changes(self, host: Host) -> Iterator[Change]:
        host.leave_for_first_boot("the output may differ from host to host")
        host.capture(self.var, partial(self._output, host))
        yield from ()

    def _output(self, host: Host) -> str:
        try:
            done = host.run(self.run, user=self.user, cwd=self.cwd, env=self.env, timeout=self.timeout)
        except CommandFailed as failure:  # it may work once the earlier steps have run
            raise Missing(failure.cause, failure.fix) from None
        if done.stdout_was_cut:
            raise Failure("the output is longer than 4 MiB, the most that a variable holds.", "Send it to a file.")
        return done.stdout.strip()
