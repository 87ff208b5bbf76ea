import hashlib
import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hostagent import AbsolutePath, Change, CommandFailed, Completed, Failure, Host, Role, Transient

from ._support.files.unfinished import flush

_GUARDS = ("creates", "unless", "watch", "once_per_boot")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True, kw_only=True)
class Command(Role):
    """Run a command when one of `creates`, `unless`, `watch` and `once_per_boot` asks for it.

    Afterwards `creates` and `unless` must hold. A command that failed, or was cut off, runs again.
    Input is closed, and the environment is small and fixed.
    """

    run: str | tuple[str, ...]
    """A string goes to `bash -eo pipefail`; a list runs directly."""
    user: str | None = None
    """Who runs it and `unless`. Default: root."""
    cwd: AbsolutePath | None = None
    """Where they run. Default: `/`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """More environment variables."""
    timeout: float = 3600
    """Seconds for each try, after which the command and its children are stopped."""
    retries: int = 0
    """More tries after a failure, with back-off."""
    creates: AbsolutePath | None = None
    """Run if this path is missing."""
    unless: str | tuple[str, ...] | None = None
    """Run if this command fails. `plan` runs it too, so it must change nothing."""
    watch: tuple[str, ...] = ()
    """Run after a change in one of these earlier steps."""
    once_per_boot: bool = False
    """Run if it has not succeeded since the host booted."""

    @classmethod
    def check_given(cls, given: Collection[str]) -> None:
        if not set(_GUARDS) & set(given):
            raise Failure(
                "nothing says when this command is needed, so it would not be safe to run twice.",
                "Add `creates`, `unless`, `watch` or `once_per_boot`.",
            )

    def __post_init__(self) -> None:
        self.check_given([guard for guard in _GUARDS if getattr(self, guard)])
        if not self.run:
            raise Failure("`run` is empty.", "Give a command.")
        if self.timeout <= 0 or self.retries < 0:
            raise Failure("`timeout` must be above 0, and `retries` 0 or more.", "Mend the number.")

    def subject(self) -> str:
        return self.run if isinstance(self.run, str) else shlex.join(self.run)

    def changes(self, host: Host) -> Iterator[Change]:
        if self.once_per_boot:
            host.leave_for_first_boot("it runs at each boot")
        if reason := self._reason(host):
            first_line, _, more = self.subject().strip().partition("\n")
            yield Change(f"run `{first_line}{' ...' if more else ''}` because {reason}", partial(self._apply, host))

    def _reason(self, host: Host) -> str | None:
        if self.creates and not os.path.lexists(self.creates):
            return f"{self.creates} does not exist"
        if self.watch and host.triggered:
            return "a watched step changed"
        if self.once_per_boot and host.files.read_text(self._boot_mark()) != _BOOT_ID.read_text():
            return "it has not run since the host booted"
        if self.unless and not self._execute(host, self.unless, acting=False).ok:
            return "`unless` fails"
        if host.recall(self._unfinished):
            return "it did not finish last time"
        return None

    @property
    def _unfinished(self) -> str:
        """A key that stays the same when `run` is mended."""
        guard = self.creates or repr((self.unless or self.run, self.user, self.cwd))
        return f"unfinished command {hashlib.sha256(os.fsencode(guard)).hexdigest()[:16]}"

    def _apply(self, host: Host) -> None:
        # What it leaves half-way may satisfy these two. The other guards are met only by its success.
        host.remember(self._unfinished, True if self.creates or self.unless else None)
        host.retry(partial(self._try_once, host), self.retries + 1)
        if self.creates and not os.path.lexists(self.creates):
            raise Failure(f"the command succeeded, but did not make {self.creates}.", "Mend `run` or `creates`.")
        if self.creates:
            flush(host, os.path.dirname(self.creates))
        host.remember(self._unfinished, None)
        if self.once_per_boot:
            host.files.remove(self._boot_mark())
            host.files.write(self._boot_mark(), _BOOT_ID.read_text())

    def _try_once(self, host: Host) -> None:
        try:
            self._execute(host, self.run, acting=True)
        except CommandFailed as failure:
            raise Transient(failure.cause, failure.fix) from None

    def _execute(self, host: Host, command: str | tuple[str, ...], *, acting: bool) -> Completed:
        return host.run(
            command,
            check=acting,
            stream=acting,
            as_typed=not acting,
            user=self.user,
            cwd=self.cwd,
            env=self.env,
            timeout=self.timeout,
        )

    def _boot_mark(self) -> str:
        identity = repr((self.run, self.user, self.cwd, sorted(self.env.items())))
        return f"/run/hostagent/ran-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
