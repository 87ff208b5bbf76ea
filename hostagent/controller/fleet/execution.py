"""One shell command on many hosts. It needs neither Python nor room on their disks."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import replace

from hostagent.agent.engine.outcome import HostOutcome
from hostagent.base.errors import Failure
from hostagent.controller.config.inventory import Target

from .errors import Skipped, Unreachable
from .links import MOST_ERRORS
from .options import Options
from .shell import Shell, Shells
from .ssh.prompts import SUDO_VARIABLE, Prompts

_ANSWERS = "code", "stdout", "stderr"
_MOST_OUTPUT = 1 << 20
# The exit code also comes last in the output, since ssh gives 255 for a cut connection too.
_ENDED = b"@@hostagent-exit@@"
_WAY_TO_ROOT = (
    '[ "$(id -u)" = 0 ] && echo root || { sudo -n true 2>/dev/null && echo free; } || '
    "{ command -v sudo >/dev/null && echo password; }"
)


def execute(targets: Sequence[Target], options: Options, command: str, *, sudo: bool) -> list[HostOutcome]:
    """In order. Ctrl-C leaves the commands that have not ended."""
    # Each outcome says at every moment what Ctrl-C would make of it.
    waiting = "interrupted before it was reached."
    outcomes = [HostOutcome(each.name, "skipped", error=waiting, answers=dict.fromkeys(_ANSWERS)) for each in targets]
    prompts = Prompts()

    def work(pair: tuple[Target, HostOutcome]) -> None:
        (target, outcome), began = pair, time.monotonic()
        outcome.status, outcome.error = "failed", "left at Ctrl-C: the command may go on there."
        try:
            shell = shells.of(target)
            shell.connect()
            prefix, password = _as_root(shell, prompts) if sudo else ("", b"")
            _run(shell, prefix, command, password, options.host_timeout, outcome)
            outcome.status, outcome.error = "ok", None
        except Failure as failure:
            status = "unreachable" if isinstance(failure, Unreachable) else "failed"
            outcome.status, outcome.error = status, str(failure)
            raise
        finally:
            outcome.seconds = time.monotonic() - began

    with Shells(options) as shells:
        try:
            answers = shells.each(work, zip(targets, outcomes, strict=True))
        except KeyboardInterrupt:  # what the other hosts have said is still wanted
            return [replace(outcome, answers=dict(outcome.answers)) for outcome in outcomes]
    for outcome, answer in zip(outcomes, answers, strict=True):
        if isinstance(answer, Skipped):
            outcome.status, outcome.error = "skipped", str(answer)
    return outcomes


def _as_root(shell: Shell, prompts: Prompts) -> tuple[str, bytes]:
    """What goes before the command, and what sudo reads."""
    way = shell.run(_WAY_TO_ROOT).text
    if way in ("root", "free"):
        return "sudo -n -- " * (way == "free"), b""
    if not way:
        raise Failure("root is needed, and sudo is not installed.", "Log in as root, or install sudo.")
    shell.refuse_impostor("the sudo password")
    if (password := prompts.sudo_password()) is None:
        raise Failure("sudo wants a password.", f"Run this in a terminal, set {SUDO_VARIABLE}, or log in as root.")
    return "sudo -S -p '' -- ", f"{password}\n".encode()


def _run(shell: Shell, prefix: str, command: str, password: bytes, timeout: int | None, outcome: HostOutcome) -> None:
    kept, size = bytearray(), 0

    def keep(chunk: bytes) -> None:
        nonlocal size
        size += len(chunk)
        kept.extend(chunk)
        del kept[:-_MOST_OUTPUT]

    wrapper = f'bash -c "$1" </dev/null; echo "{_ENDED.decode()}$?"'
    try:
        script = prefix + shlex.join(["sh", "-c", wrapper, "sh", command])
        done = shell.run(script, password, timeout=timeout, on_output=keep)
    except Unreachable as failure:
        outcome.answers["stdout"] = kept.decode(errors="replace")
        raise Failure(failure.cause, "The command may still be running there.") from None
    output, mark, code = kept.rpartition(_ENDED)
    if not (mark and (number := code.partition(b"\n")[0][:3]).isdigit()):
        if prefix and done.code == 1:
            raise Failure(f"sudo refused: {done.complaint()}", "Check the password, and that this user may use sudo.")
        outcome.answers |= {"stdout": kept.decode(errors="replace"), "stderr": done.errors}
        raise Failure("the connection ended before the command did.", "Check whether it did its work.")
    outcome.answers |= {"code": int(number), "stdout": output.decode(errors="replace"), "stderr": done.errors}
    errors_were_cut = len(done.errors.encode()) > MOST_ERRORS - 100
    outcome.notes += [f"only the last {_MOST_OUTPUT >> 20} MiB of the output is kept"] * (size > _MOST_OUTPUT)
    outcome.notes += [f"only the first {MOST_ERRORS >> 10} KiB of the errors is kept"] * errors_were_cut
    if int(number):
        raise Failure(f"the command exited {int(number)}.")
