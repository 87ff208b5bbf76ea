"""Run the `hostagent` command in a fork of a process that has imported it, since importing is most of a short run.

Each command is still a process of its own, with its own session, environment, folder and pipes.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

from hostagent import tasks
from hostagent.agent.engine.loader import RoleLoader
from hostagent.tasks._command import leave
from hostagent.tasks._program import main
from hostagent.testing._command import spare_this_machine, start
from kit.cli import ROOT

# Beside the commands and the built-in roles: what a run imports on its way.
_IMPORTED = (
    "encodings.idna",
    "hostagent.agent.engine.jinja",
    "hostagent.controller.fleet.ssh.client",
    "rich.console",
    "rich.table",
)
# Python, or the C library, reads these only when it starts.
_READ_AT_START = "PYTHON", "LANG", "LC_", "LD_", "TZ"
# Their output must be the same with any seed of Python's hashes, and forks share one.
_REPRODUCIBLE = {"bundle", "startup-script"}


class Server:
    def __init__(self):
        self._settings = _settings(os.environ)
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            argv = [sys.executable, "-m", __name__]
            self._process = subprocess.Popen(argv, stdin=theirs, stdout=subprocess.DEVNULL, cwd=ROOT)

    def close(self):
        self._requests.close()
        self._process.wait()

    def start(self, *arguments, env=None, cwd=None, **other_options):
        spare_this_machine(arguments)
        environment = {**os.environ, **{name: os.fspath(value) for name, value in (env or {}).items()}}
        if other_options or _settings(environment) != self._settings or _REPRODUCIBLE & set(arguments):
            return start(*arguments, env=env, cwd=cwd, **other_options)
        request = {"argv": list(map(str, arguments)), "env": environment, "cwd": os.path.abspath(cwd or ".")}
        readers, writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._requests, [json.dumps(request).encode()], writers)
        for writer in writers:
            os.close(writer)
        return Command(*readers)


class Command:
    """As much of a Popen as `finish` needs."""

    def __init__(self, stdout, stderr, news):
        self._streams = [open(each) for each in (stdout, stderr, news)]  # noqa: SIM115
        self.pid, self.returncode = int(self._streams[-1].readline()), None

    def communicate(self, timeout):
        with ThreadPoolExecutor() as pool:
            readings = [pool.submit(_read_and_close, stream) for stream in self._streams]
            try:
                stdout, stderr, code = (reading.result(timeout) for reading in readings)
                self.returncode = int(code)
            finally:
                self.kill()
        return stdout, stderr

    def kill(self):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)


def _settings(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _read_and_close(stream):
    with stream:
        return stream.read()


def _serve():
    roles = RoleLoader()
    for name in roles.names():
        roles.load(name)
    for name in *_IMPORTED, *(f"{tasks.__name__}.{each.name}" for each in pkgutil.iter_modules(tasks.__path__)):
        importlib.import_module(name)
    gc.freeze()  # or a collection in each fork would copy every page
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, pipes, _, _ = socket.recv_fds(requests, 1 << 20, 3)
        if not request:
            return
        if not os.fork():
            requests.close()
            _supervise(json.loads(request), *pipes)
        for pipe in pipes:
            os.close(pipe)


def _supervise(request, stdout, stderr, news):
    """Tells the command's process id, and then its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.setsid()
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for pipe in stdout, stderr, news:
            os.close(pipe)
        try:
            _run(**request)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.write(news, b"%d\n" % pid)
    os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(argv, env, cwd):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["hostagent", *argv]
    main()
    leave(0)


if __name__ == "__main__":
    _serve()
