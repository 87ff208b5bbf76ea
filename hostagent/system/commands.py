"""The one gateway to other programs: argument lists, a fixed locale, closed input, a deadline, bounded output."""

import contextlib
import os
import pwd
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from hostagent.base.errors import Failure, Missing

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KEPT_BYTES = 4 << 20
# Runs the script that the environment holds.
SCRIPT = "HOSTAGENT_SCRIPT"
EVAL = f'eval "unset {SCRIPT}; ${SCRIPT}"'
_LONGEST_LINE = 4096
# How this host reaches its mirrors, and whether units may start. Nothing else of the caller's environment counts.
_INHERITED = re.compile(
    r"(?i:(https?|ftp|all|no)_proxy)|PIP_\w+|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|GIT_SSL_CAINFO|SYSTEMD_OFFLINE"
)
# Each is told the process id and the deadline of every command.
observers: list[Callable[[int, float], None]] = []


@dataclass(frozen=True)
class Completed:
    """A finished command. Each stream holds its last 4 MiB."""

    argv: Sequence[str]
    code: int
    stdout: str
    stderr: str
    stdout_was_cut: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0

    def tail(self, lines: int = 12) -> str:
        """The end of the output, errors last."""
        written = [line[:500] for line in f"{self.stdout}\n{self.stderr}".splitlines() if line.strip()]
        return "\n".join(written[-lines:])


class CommandFailed(Failure):
    """A command exited with an error or ran out of time."""

    def __init__(self, result: Completed, outcome: str = "", fix: str = "") -> None:
        script = result.argv[-1] if list(result.argv[:4]) == _SHELL else shlex.join(result.argv)
        shown = " ".join(script.split())
        ended = f"exited {result.code}" if result.code >= 0 else f"was killed by signal {-result.code}"
        tail = result.tail()
        if "No space left on device" in tail:
            fix = fix or "The disk is full: free some space and run again."
        headline = f"`{shown if len(shown) <= 100 else shown[:97] + '...'}` {outcome or ended}"
        super().__init__(f"{headline}:\n{tail}" if tail else f"{headline}.", fix)
        self.result = result


_SHELL = ["bash", "-eo", "pipefail", "-c"]


def which(program: str) -> str | None:
    return shutil.which(program, path=PATH)


def account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        raise Missing(f"there is no user `{user}`.", "Add a `user` step before this one.") from None


def run(
    command: str | Sequence[str],
    *,
    check: bool = True,
    user: str | None = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 300,
    on_lines: Callable[[str], None] | None = None,
    as_typed: bool = False,
) -> Completed:
    """`as_typed` is for a script that answers yes or no: it exits as it does by hand, with no `-e` or `pipefail`."""
    argv = [*_SHELL, command] if isinstance(command, str) else list(command)
    if as_typed and isinstance(command, str):
        # Not as an argument, where a `pgrep -f` in it would find its own shell.
        process = _start(["bash", "-c", EVAL], user, cwd, {**(env or {}), SCRIPT: command})
    else:
        process = _start(argv, user, cwd, env or {})
    deadline, output, errors = time.monotonic() + timeout, _Stream(on_lines), _Stream(on_lines)
    with process:
        try:
            for observer in observers:
                observer(process.pid, deadline)
            finished = _collect(process, deadline, (output, errors))
        finally:
            _end_group(process)
    result = Completed(argv, process.returncode, output.finish(), errors.finish(), output.cut)
    if not finished:
        raise CommandFailed(result, f"was stopped after {timeout:g} s", "Raise `timeout`, or find out why it hangs.")
    if check and not result.ok:
        raise CommandFailed(result)
    return result


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}


def _start(argv: list[str], user: str | None, cwd: str | None, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    environment = inherited_environment() | {"PATH": PATH, "LC_ALL": "C.UTF-8", "HOME": os.path.expanduser("~")}
    identity: dict[str, Any] = {}
    if user or os.geteuid() == 0:
        who = account(user or "0")
        environment |= {"HOME": who.pw_dir, "USER": who.pw_name, "LOGNAME": who.pw_name}
        if who.pw_uid != os.geteuid():
            groups = os.getgrouplist(who.pw_name, who.pw_gid)
            identity = {"user": who.pw_uid, "group": who.pw_gid, "extra_groups": groups}
    if cwd and not os.path.isdir(cwd):
        raise Missing(f"the folder {cwd} does not exist.", "Make it in an earlier step.")
    try:
        # A session of its own keeps Ctrl-C and a hang-up away from a half-done install.
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd or "/",
            env=environment | dict(env),
            start_new_session=True,
            **identity,
        )
    except FileNotFoundError:
        raise Missing(f"the program `{argv[0]}` is not installed.", "Install it in an earlier step.") from None
    if identity:
        for pipe in _pipes(process):
            os.fchown(pipe.fileno(), identity["user"], -1)  # or the script's `> /dev/stderr` is refused
    return process


def _pipes(process: subprocess.Popen[bytes]) -> list[IO[bytes]]:
    return [pipe for pipe in (process.stdout, process.stderr) if pipe]


class _Stream:
    def __init__(self, on_lines: Callable[[str], None] | None) -> None:
        self._kept = bytearray()
        self._partial = b""
        self._on_lines = on_lines
        self.cut = False

    def add(self, data: bytes) -> None:
        self._kept += data
        self.cut |= len(self._kept) > KEPT_BYTES
        del self._kept[:-KEPT_BYTES]
        if self._on_lines:
            lines, _, partial = (self._partial + data).replace(b"\r", b"\n").rpartition(b"\n")
            self._partial = partial[:_LONGEST_LINE]
            if lines := lines.strip(b"\n"):
                self._on_lines(lines.decode(errors="replace"))

    def finish(self) -> str:
        if self._on_lines and self._partial:
            self._on_lines(self._partial.decode(errors="replace"))
        return self._kept.decode(errors="replace")


def _collect(process: subprocess.Popen[bytes], deadline: float, streams: Sequence[_Stream]) -> bool:
    """Whether the command ended in time."""
    with selectors.DefaultSelector() as selector:
        for pipe, stream in zip(_pipes(process), streams, strict=True):
            selector.register(pipe, selectors.EVENT_READ, stream)
        exited = False
        # A daemon may keep the pipes open for ever, so one last read follows the command's own exit.
        while selector.get_map() and not exited and time.monotonic() < deadline:
            exited = process.poll() is not None
            for key, _ in selector.select(0 if exited else 0.1):
                if data := os.read(key.fd, 1 << 20):
                    key.data.add(data)
                else:
                    selector.unregister(key.fileobj)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline - time.monotonic()))
    return process.returncode is not None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        os.killpg(process.pid, signal.SIGKILL)
