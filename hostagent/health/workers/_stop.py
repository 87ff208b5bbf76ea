"""Every worker's ExecStop. It returns once the unit's jobs have ended, and it can take no other.

Hosts get this one file, so it imports only the standard library. Its arguments are --signal NAME and --busy FILE.
"""

import argparse
import contextlib
import functools
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

SECONDS_TO_ANSWER = 20
# A `busy` that asks the runner itself gets no answer from a frozen one.
_SECONDS_TO_ANSWER_FROZEN = 3
# As systemd's own default.
_SECONDS_TO_EXIT = 90
_SECONDS_TO_EXIT_IF_HUNG = 10
# After this long with no job, a runner that never sleeps is taken to be idle.
_SECONDS_OF_SPINNING = 10
# A runner that has just started has not yet set its signals up.
_SECONDS_TO_SET_UP = 2
_PAUSE = 0.05
_SHELLS = ("sh", "dash", "bash", "ash", "zsh", "ksh", "busybox")
# These take a signal, and then kill their child.
_IMPATIENT = ("su", "runuser")
_HIERARCHIES = "/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"
# The command's own exit code, unless a part of its last pipeline could not run.
_EXIT_CODE = """
set -- $? "${PIPESTATUS[@]}"
for code; do (($1 && (code == 126 || code == 127))) && exit "$code"; done
exit "$1"
"""
_DID_NOT_RUN = re.compile(rb"(?m)^bash: .*(command not found|syntax error|unexpected EOF)")


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    program: str
    # Masks of signals.
    caught: int
    blocked: int

    def handles(self, number: int) -> bool:
        bit = 1 << number - 1
        if self.program in _IMPATIENT:
            return False
        if self.program in _SHELLS:
            return bool(self.caught & bit) and (not self._has_exit_trap() or self._script_traps(number))
        return bool((self.caught | self.blocked) & bit) or "sigtimedwait" in _read(f"/proc/{self.pid}/wchan")

    def _has_exit_trap(self) -> bool:
        """With one, bash catches every signal that would end it, even those that no script traps."""
        return all(self.caught & 1 << number - 1 for number in (signal.SIGXFSZ, signal.SIGVTALRM))

    def _script_traps(self, number: int) -> bool:
        script = _read(f"/proc/{self.pid}/cmdline") + "\n" + _read(f"/proc/{self.pid}/fd/255")
        name = signal.Signals(number).name.removeprefix("SIG")
        action = r"""('[^']*'|"[^"]*"|[^\s;]+)"""
        return bool(re.search(rf"(?i)\btrap +(-- +)?{action}( +\w+)*? +((SIG)?{name}|{number})\b", script))

    def threads(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [f"/proc/{self.pid}/task/{each}" for each in sorted(os.listdir(f"/proc/{self.pid}/task"))]
        return []

    def states(self) -> set[str]:
        """Of its threads, as `ps` shows them."""
        return {_read(f"{thread}/stat").rpartition(") ")[2][:1] for thread in self.threads()}

    def calls(self) -> list[str]:
        """The system call that each thread is in, with its arguments and its place in the program."""
        return [_read(f"{thread}/syscall") for thread in self.threads()]

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _process(pid: int) -> Process | None:
    """None once it has exited."""
    status = dict(re.findall(r"(?m)^(\w+):\s*(.*)", _read(f"/proc/{pid}/status")))
    if not status or (status["State"].startswith("Z") and status["Threads"] == "1"):
        return None
    program = ""
    with contextlib.suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
    return Process(pid, int(status["PPid"]), program, int(status["SigCgt"], 16), int(status["SigBlk"], 16))


def pids_in(group: str) -> set[int]:
    """The processes of a control group, less this one."""
    folders = [Path(top + group) for top in _HIERARCHIES if group]
    lists = [f"{inner}/cgroup.procs" for folder in folders for inner, _, _ in os.walk(folder)]
    return {int(pid) for path in lists for pid in _read(path).split()} - {0, os.getpid()}


def has_job(busy: str, pids: Iterable[int], seconds: float = SECONDS_TO_ANSWER) -> bool | None:
    """What a `busy` command says. None if it could not run, or did not end."""
    environment = {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LC_ALL": "C.UTF-8",
        "HOME": "/root",
        "HOSTAGENT_PIDS": ",".join(map(str, sorted(pids))),
        # Not an argument, where a `pgrep -f` would find its own shell.
        "HOSTAGENT_SCRIPT": busy + _EXIT_CODE,
    }
    with open(os.memfd_create("errors"), "rb") as errors:
        argv = ["bash", "-c", 'eval "$HOSTAGENT_SCRIPT"']
        nothing = subprocess.DEVNULL
        shell = subprocess.Popen(
            argv, stdin=nothing, stdout=nothing, stderr=errors, env=environment, cwd="/", start_new_session=True
        )
        try:
            code = shell.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            return None
        if code == 0:
            return True
        errors.seek(0)
        did_run = 0 < code < 126 and not _DID_NOT_RUN.search(errors.read(1 << 16))
        return False if did_run else None


def killed_idle_mark(unit: str) -> Path:
    """Says that the unit's last stop ended in a kill that cost no job."""
    return Path(f"/run/hostagent/{unit}.killed-idle")


def deaf_mark(unit: str) -> Path:
    """Says that the unit's stop finds no process that handles the drain signal."""
    return Path(f"/run/hostagent/{unit}.deaf")


def hung_mark(unit: str) -> Path:
    """Says that the runner's `alive` command keeps failing."""
    return Path(f"/run/hostagent/{unit}.hung")


class Unit:
    """The unit that this process is in."""

    def __init__(self, drain_signal: int | None, busy: str) -> None:
        self._signal, self._busy = drain_signal, busy
        self._group = re.findall(r"(?m)^\d+:(?:name=systemd)?:(/.*\.service)", _read("/proc/self/cgroup"))[0]
        self._mark = killed_idle_mark(os.path.basename(self._group))
        self._hung = hung_mark(os.path.basename(self._group))
        self._traffic: list[list[str]] = []
        self._idle_since = time.monotonic()
        self._wrappers: list[Process] = []

    def stop(self) -> None:
        self._mark.unlink(missing_ok=True)
        self._wait_for_exit(self._tell_runner())
        self._end_wrappers()
        while self._busy and not self._is_idle():  # a job may outlive its runner
            time.sleep(_PAUSE)

    def _tell_runner(self) -> list[Process]:
        """Gives the processes that will then exit."""
        deaf, began = deaf_mark(os.path.basename(self._group)), time.monotonic()
        try:
            while runner := self._runner():
                if told := self._send_drain_signal(runner):
                    return told
                if self._signal_if_idle(signal.SIGTERM, runner, self._is_safe_to_end):
                    return runner
                if not (self._busy or deaf.exists()) and time.monotonic() - began > _SECONDS_TO_SET_UP:
                    print("No process handles the drain signal, so it goes on taking jobs.", flush=True)
                    deaf.parent.mkdir(exist_ok=True)
                    deaf.touch()
                time.sleep(_PAUSE)
            return []
        finally:
            deaf.unlink(missing_ok=True)

    def _end_wrappers(self) -> None:
        """Only now, since an EXIT trap may remove what the job needed."""
        for wrapper in self._wrappers:
            wrapper.send(signal.SIGTERM)
        for process in self._processes() if self._wrappers else ():  # su stops itself when its child stops
            process.send(signal.SIGCONT)
        self._wait_for_exit(self._wrappers)

    def _wait_for_exit(self, told: list[Process]) -> None:
        self._idle_since, pause = time.monotonic(), _PAUSE
        while told := [each for each in told if _process(each.pid)]:
            patience, is_idle = _SECONDS_TO_EXIT, self._is_idle
            if self._hung.exists():
                patience = _SECONDS_TO_EXIT_IF_HUNG
                is_idle = self._is_idle if self._busy else functools.partial(self._is_lifeless, told)
            is_overdue = is_idle() and time.monotonic() - self._idle_since > patience
            if is_overdue and self._signal_if_idle(signal.SIGKILL, self._with_descendants(told), is_idle):
                print(f"Killed: it had no job for {patience} s, and did not exit.", flush=True)
                self._mark.parent.mkdir(exist_ok=True)
                self._mark.touch()
            time.sleep(pause)
            pause = min(pause * 1.2, 1)

    def _processes(self) -> list[Process]:
        return list(filter(None, map(_process, sorted(pids_in(self._group)))))

    def _runner(self) -> list[Process]:
        """The main process and all that it started, parents first."""
        processes = self._processes()
        if "MAINPID" in os.environ:
            return self._with_descendants([each for each in processes if str(each.pid) == os.environ["MAINPID"]])
        if "EXIT_CODE" in os.environ:  # it has exited by itself
            return []
        pids = {each.pid for each in processes}
        return self._with_descendants([each for each in processes if each.parent not in pids])

    def _with_descendants(self, parents: list[Process]) -> list[Process]:
        family, known = list(parents), {each.pid for each in parents}
        others = [each for each in self._processes() if each.pid not in known]
        for parent in family:
            family += [each for each in others if each.parent == parent.pid]
        return family

    def _handlers(self, runner: list[Process]) -> list[Process]:
        """The outermost processes that handle the drain signal. Those around them only started the runner."""
        handlers: list[Process] = []
        covered: set[int] = set()
        for process in runner:
            if process.parent in covered:
                covered.add(process.pid)
            elif self._signal and process.handles(self._signal):
                covered.add(process.pid)
                handlers.append(process)
        return handlers

    def _send_drain_signal(self, runner: list[Process]) -> list[Process]:
        handlers = self._handlers(runner)
        if not (handlers and self._signal):
            return []
        by_pid = {each.pid: each for each in runner}
        for handler in handlers:
            wrapper = by_pid.get(handler.parent)
            while wrapper:
                if wrapper.program in _SHELLS and not wrapper.handles(signal.SIGTERM):
                    wrapper.send(signal.SIGSTOP)  # or its loop would start the runner again
                    self._wrappers.append(wrapper)
                wrapper = by_pid.get(wrapper.parent)
            handler.send(self._signal)
        # A script that passes the signal on may exit before its runner has.
        scripts = {each.pid for each in handlers if each.program in _SHELLS}
        return handlers + [each for each in runner if each.parent in scripts and each.handles(self._signal)]

    def _is_idle(self) -> bool:
        is_idle = bool(self._busy) and has_job(self._busy, pids_in(self._group)) is False
        if not is_idle:
            self._idle_since = time.monotonic()
        return is_idle

    def _is_lifeless(self, runner: list[Process]) -> bool:
        """With no `busy` to ask: it has started nothing, and has read and written nothing since the last look."""
        before, self._traffic = self._traffic, [_read(f"/proc/{each.pid}/io").split()[:4] for each in runner]
        is_lifeless = self._traffic == before and len(self._with_descendants(runner)) == len(runner)
        if not is_lifeless:
            self._idle_since = time.monotonic()
        return is_lifeless

    def _is_safe_to_end(self) -> bool:
        """Without `busy`, only a runner that is alone and has not yet set its signal up."""
        if self._busy:
            return self._is_idle()
        runner = self._runner()
        return len(runner) == 1 and not self._handlers(runner)

    def _signal_if_idle(self, number: int, runner: list[Process], is_idle: Callable[[], bool]) -> bool:
        """The runner is frozen while it is asked again, so no job can start between the answer and the signal."""
        if not is_idle():
            return False
        # One that is awake, or wakes before it is frozen, may be half-way through taking a job.
        calls = [each.calls() for each in runner]
        is_spinning = time.monotonic() - self._idle_since > _SECONDS_OF_SPINNING
        if not (is_spinning or all(each.states() <= {"S", "Z", ""} for each in runner)):
            return False
        with _frozen(runner):
            if not is_spinning and calls != [each.calls() for each in runner]:
                return False
            if {each.pid for each in self._with_descendants(runner)} != {each.pid for each in runner}:
                return False
            if self._busy and has_job(self._busy, pids_in(self._group), _SECONDS_TO_ANSWER_FROZEN):
                return False
            if not self._busy and not is_idle():
                return False
            for process in runner:
                process.send(number)
        return True


@contextlib.contextmanager
def _frozen(processes: list[Process]) -> Iterator[None]:
    """Parents stop first and go on last, so that none sees its child stopped."""
    try:
        for process in processes:
            process.send(signal.SIGSTOP)
        deadline = time.monotonic() + 1
        while any(each.states() & {"R", "S"} for each in processes) and time.monotonic() < deadline:
            time.sleep(0.001)
        yield
    finally:
        for process in reversed(processes):
            process.send(signal.SIGCONT)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--signal", type=lambda name: signal.Signals[name])
    parser.add_argument("--busy", type=Path)
    given = parser.parse_args()
    Unit(given.signal, given.busy.read_text() if given.busy else "").stop()


if __name__ == "__main__":
    main()
