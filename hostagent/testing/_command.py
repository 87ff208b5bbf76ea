"""Run the real `hostagent` command."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

HOSTAGENT = [sys.executable, "-m", "hostagent"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def host(self) -> Any:
        """The one host's entry in the JSON document."""
        (host,) = self.json["hosts"]
        return host

    @property
    def changes(self) -> list[str]:
        return [change for step in self.host["steps"] for change in step["changes"]]

    @property
    def notes(self) -> list[str]:
        return [note for entry in (self.host, *self.host.get("steps", ())) for note in entry["notes"]]

    @property
    def statuses(self) -> dict[str, str]:
        return {step["id"]: step["status"] for step in self.host["steps"]}

    def __repr__(self) -> str:
        return f"exit {self.code}\n{self.stderr or self.stdout}"


def expect(condition: object, message: object) -> None:
    """An `assert` that -O does not remove."""
    if not condition:
        raise AssertionError(message)


def spare_this_machine(arguments: Sequence[object]) -> None:
    is_changing = "provision" in arguments or "bake" in arguments
    expect(not (is_changing and "--local" in arguments), "never provision or bake the machine of the tests")


def start(*arguments: object, env: Mapping[str, str] | None = None, **options: Any) -> "subprocess.Popen[str]":
    """In a session of its own, so that it has no terminal to ask for a password on."""
    spare_this_machine(arguments)
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    argv, options = [*HOSTAGENT, *map(str, arguments)], streams | {"text": True} | options
    return subprocess.Popen(argv, env={**os.environ, **(env or {})}, start_new_session=True, **options)


def finish(process: "subprocess.Popen[str]", code: int | None = None, timeout: float = 900) -> Run:
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    run = Run(process.returncode, stdout, stderr)
    expect("Traceback" not in stdout + stderr and code in (None, run.code), run)
    return run


def hostagent(*arguments: object, code: int | None = 0, **options: Any) -> Run:
    return finish(start(*arguments, **options), code)
