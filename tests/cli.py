"""Run the real `hostagent` command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
HOSTAGENT = [sys.executable, "-m", "hostagent"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def host(self):
        (host,) = self.json["hosts"]
        return host

    @property
    def changes(self):
        return [change for step in self.host["steps"] for change in step["changes"]]

    @property
    def notes(self):
        return self.host["notes"] + [note for step in self.host.get("steps", ()) for note in step["notes"]]

    @property
    def statuses(self):
        return {step["id"]: step["status"] for step in self.host["steps"]}

    def __repr__(self):
        return f"exit {self.code}\n{self.stderr or self.stdout}"


def start(*arguments, cwd=None, env=None, **options):
    """In a session of its own, so that it has no terminal to ask for a password on."""
    assert "provision" not in arguments or "--local" not in arguments, "never provision the machine that runs the tests"
    options = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        **options,
    }
    argv = [*HOSTAGENT, *map(str, arguments)]
    return subprocess.Popen(argv, cwd=cwd, env=os.environ | (env or {}), start_new_session=True, **options)


def finish(process, code=None, timeout=900):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    run = Run(process.returncode, stdout, stderr)
    assert "Traceback" not in stdout + stderr, repr(run)
    assert code is None or run.code == code, repr(run)
    return run


def hostagent(*arguments, code=0, cwd=None, env=None):
    return finish(start(*arguments, cwd=cwd, env=env), code)
