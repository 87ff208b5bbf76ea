"""`env:` and `cmd:` secrets, which are read where the command is typed and travel in the job."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from hostagent.agent.engine.secrets.references import command_failure
from hostagent.base.errors import Failure, failures_at

from . import vault


class LocalSecrets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outputs: dict[str, str] = {}

    def read(self, references: Mapping[str, str]) -> dict[str, str]:
        """The values, by an environment variable's name or a command's whole reference."""
        given = {}
        for name, reference in references.items():
            kind, _, place = reference.partition(":")
            if kind == "cmd":
                given[reference] = self._output(name, place)
            elif place in os.environ:
                given[place] = os.environ[place]
        return given

    def from_vault(self, name: str, value: str) -> str:
        if vault.is_encrypted(value) and value not in self._outputs:
            with failures_at(f"the variable `{name.removeprefix(vault.SCHEME)}`"):
                self._outputs[value] = vault.decrypted(value)
        return self._outputs[value] if vault.is_encrypted(value) else value

    def _output(self, name: str, command: str) -> str:
        """Once for all hosts. It keeps the user's environment and terminal, to ask for a passphrase."""
        if command not in self._outputs:
            argv = ["bash", "-eo", "pipefail", "-c", command]
            done = subprocess.run(argv, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode:
                cause = command_failure(f"exited {done.returncode}", done.stderr.decode(errors="replace"))
                raise Failure(cause, f"Try it by hand in {self._folder.absolute()}.").at(f"the secret `{name}`")
            self._outputs[command] = done.stdout.decode(errors="surrogateescape")
        return self._outputs[command]
