"""Runs jobs where they are sent, and keeps their outcome in its folder. `python3 runner.py VERB`.

It is copied there alone, and a cluster's Python may be old: only the standard library of Python 3.8.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import glob
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
_GRACE_SECONDS = 5
_REPLY_BYTES = 32 << 20
# Set when this process must go: it ends its jobs, and starts no more.
_leaving = threading.Event()


def _write(path: Path, document: object) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(document, file)
    draft.rename(path)


def _claim(attempt: str) -> Path | None:
    """Whoever makes an attempt's folder owns it, so nothing runs twice."""
    (HERE / "jobs").mkdir(exist_ok=True)
    try:
        (HERE / "jobs" / attempt).mkdir()
    except FileExistsError:
        return None
    return HERE / "jobs" / attempt


def _groups(session: int) -> set[int]:
    """The living process groups of a job's session. `timeout` and mpirun make their own."""
    groups = set()
    for stat in glob.glob("/proc/[0-9]*/stat"):  # this file travels alone, without hostagent.system
        with contextlib.suppress(OSError):
            if os.getsid(int(stat.split("/")[2])) == session:
                state, _, group = Path(stat).read_bytes().rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    groups.add(int(group))
    return groups


def _end(living: Callable[[], set[int]]) -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        deadline, groups = time.monotonic() + _GRACE_SECONDS, living()
        for group in groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)
        while groups and time.monotonic() < deadline:
            time.sleep(0.05)
            groups = living()
        if not groups:
            break


def end_orphan(session: str) -> None:
    _end(lambda: _groups(int(session)) if os.path.isdir("/proc/self") else {int(session)})


@contextlib.contextmanager
def _ending(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """End the job and what it left running, which would disturb the next. If this process is killed, a guard does."""
    guarding = ["sh", "-c", 'read _ || exec "$@"', "-", sys.executable, "-I", __file__, "end-orphan", str(process.pid)]
    with subprocess.Popen(guarding, stdin=subprocess.PIPE, start_new_session=True) as guard:
        yield
        _end(lambda: _groups(process.pid) | ({process.pid} if process.poll() is None else set()))
        process.wait()
        guard.communicate(b"\n")


def _watch(process: subprocess.Popen[bytes], folder: Path, timeout: int | None) -> tuple[str, str | None]:
    deadline = time.monotonic() + (timeout or float("inf"))
    while folder.exists() and not (folder / "stop").exists() and not _leaving.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = process.wait(0.25)
            if code:
                return "failed", f"exited {code}" if code > 0 else f"killed by signal {-code}"
            return "succeeded", None
        if time.monotonic() > deadline:
            return "failed", f"ran past its timeout of {timeout} s"
    return "stopped", None


def _run(batch: dict[str, Any], task: dict[str, Any]) -> bool:
    if _leaving.is_set() or not (folder := _claim(task["id"])):
        return False
    began = ended = time.monotonic()
    code, result = None, folder / "result"
    environment = {**os.environ, **task["env"], "HOSTAGENT_RESULT": str(result)}
    try:
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                batch["argv"],
                cwd=os.path.expanduser(batch["cwd"]),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with _ending(process):
            state, reason = _watch(process, folder, batch["timeout"])
            ended = time.monotonic()
        code = process.returncode
    except OSError as error:
        state, reason = "failed", f"could not start: {error.filename}: {error.strerror}"
    if not folder.exists():
        _leaving.set()
    if _leaving.is_set():
        return False  # with no outcome, because only the back end knows the cause
    if state == "succeeded" and os.path.lexists(result) and not (os.access(result, os.R_OK) and result.is_file()):
        state, reason = "failed", "its result is not a file that this user can read"
    seconds = round(ended - began, 3)
    _write(folder / "end", {"state": state, "exit_code": code, "reason": reason, "seconds": seconds})
    return state == "succeeded"


def _batch(name: str) -> dict[str, Any]:
    return dict(json.loads((HERE / "batches" / name).read_text()))


def work(name: str) -> None:
    batch = _batch(name)
    with (HERE / f"queue-{batch['queue']}.lock").open("w") as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)  # a later batch waits, so that `parallel` holds
        with ThreadPoolExecutor(batch["parallel"]) as pool:
            jobs = [pool.submit(_run, batch, task) for task in batch["tasks"]]
            try:
                for job in jobs:
                    while not wait([job], 0.25).done:  # an endless wait can sleep through a signal
                        pass
                    job.result()
            finally:
                for job in jobs:
                    job.cancel()


def array_task(name: str) -> None:
    batch = _batch(name)
    sys.exit(not _run(batch, batch["tasks"][int(os.environ["SLURM_ARRAY_TASK_ID"])]))


def store(request: dict[str, Any]) -> None:
    (HERE / "batches").mkdir(exist_ok=True)
    _write(HERE / "batches" / request["name"], request)


def start(request: dict[str, Any]) -> None:
    """The worker outlives the connection. It inherits a lock, which shows for as long as it lives."""
    store(request)
    with (HERE / "batches" / f"{request['name']}.lock").open("w") as alive, (HERE / "errors").open("ab") as errors:
        fcntl.flock(alive, fcntl.LOCK_EX)
        argv = [sys.executable, "-I", __file__, "work", request["name"]]
        quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": errors, "stderr": errors}
        subprocess.Popen(argv, pass_fds=[alive.fileno()], start_new_session=True, **quiet)


def _is_alive(batch: str) -> bool:
    try:
        with (HERE / "batches" / f"{batch}.lock").open() as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _outcome(attempt: str) -> Any:
    """A power cut may have left the file empty."""
    try:
        return json.loads((HERE / "jobs" / attempt / "end").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def look(request: dict[str, Any]) -> dict[str, Any]:
    """Workers first: one that ends meanwhile has by then written every outcome."""
    alive = [batch for batch in request["batches"] if _is_alive(batch)]
    begun = set(os.listdir(HERE / "jobs") if (HERE / "jobs").exists() else ()).intersection(request["ids"])
    return {"alive": alive, "begun": {attempt: _outcome(attempt) for attempt in begun}}


def stop(request: dict[str, Any]) -> None:
    """Those that wait first, or a worker would start them as the others end."""
    claimed = {attempt: _claim(attempt) for attempt in reversed(request["ids"])}
    for attempt, folder in claimed.items():
        if folder:
            _write(folder / "end", {"state": "stopped"})
        else:
            (HERE / "jobs" / attempt / "stop").touch()


def read(request: dict[str, Any]) -> dict[str, str | None]:
    """The end of one file of each attempt, for as many as fit in a reply."""
    found: dict[str, str | None] = {}
    room = _REPLY_BYTES
    for attempt in request["ids"]:
        found[attempt] = None
        path = HERE / "jobs" / attempt / request["file"]
        if os.access(path, os.R_OK) and path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - request["most"]))
                found[attempt] = data = base64.b64encode(file.read(request["most"])).decode()
            if (room := room - len(data)) < 0:
                break
    return found


def main(verb: str, *arguments: str) -> None:
    if arguments:
        signal.signal(signal.SIGTERM, lambda *_: _leaving.set())
        {"work": work, "array-task": array_task, "end-orphan": end_orphan}[verb](*arguments)
    else:
        verbs: dict[str, Any] = {"store": store, "start": start, "look": look, "stop": stop, "read": read}
        json.dump(verbs[verb](json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"{error.filename or HERE}: {error.strerror}.")
