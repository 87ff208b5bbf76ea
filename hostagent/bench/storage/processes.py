"""The parent's side of a worker process."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.paths import PACKAGE

from .case import Unavailable

# The child must import this very copy of hostagent, wherever it came from, and nothing from the working directory.
_START = "import sys; sys.path[0] = sys.argv[1]; from {} import Worker, serve; serve(Worker())"


class WorkerProcess:
    def __init__(self, environment: Mapping[str, str], module: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by end()
        # Numbers GPUs as nvidia-smi does, and keeps cufile.log out of the user's folder.
        defaults = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUFILE_LOGFILE_PATH": os.devnull, "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START.format(module), str(PACKAGE.parent)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**defaults, **os.environ, **environment},
            start_new_session=True,
        )
        self.pid = self._process.pid

    def send(self, method: str, **arguments: Any) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `answer` says why
            os.write(self._process.stdin.fileno(), json.dumps([method, arguments]).encode() + b"\n")

    def answer(self, timeout: float) -> Any:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise Failure(f"the engine did not answer for {timeout:.0f} s.", "See `dmesg` for a stuck disk or GPU.")
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise self._crash()
        answer = json.loads(line)
        if "error" in answer:
            raise (Unavailable if answer["unavailable"] else Failure)(answer["error"])
        return answer["value"]

    def end(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process stuck in a driver cannot die
            self._process.communicate(timeout=10)
        self._log.close()

    def _crash(self) -> Failure:
        code = self._process.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 500, 0))
        said = " ".join(self._log.read().decode(errors="replace").split())
        ended = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited {code}"
        return Failure(f"the engine's process {ended}{f': {said}' if said else ''}.", "`dmesg` may say why.")
