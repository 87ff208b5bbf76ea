"""The scripts that an experiment's command names. When one is edited, the results so far are of other code."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_ENDINGS = ".py", ".sh", ".bash", ".r", ".jl", ".js", ".pl", ".rb", ".lua"


def with_scripts(saved: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The state's document, with each script's digest now and when it was first seen."""
    now = _digests(saved["experiment"], folder)
    return {**saved, "scripts": now, "first_scripts": now | saved.get("first_scripts", {})}


def edits(saved: Mapping[str, Any]) -> list[Any]:
    """What jobs' names must cover. Scripts as they first were are left out, so that a state keeps its names."""
    return sorted(saved.get("scripts", {}).items() - saved.get("first_scripts", {}).items())


def _digests(experiment: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Not data or programs, which the jobs themselves may write. On AWS the script is in the image."""
    if experiment.get("backend") == "aws-batch":
        return {}
    command = experiment.get("command", "")
    digests = {}
    for word in _words(command):
        with suppress(OSError, ValueError, RuntimeError):
            path = folder / Path(str(experiment.get("cwd") or "")).expanduser() / Path(word).expanduser()
            if path.is_file() and _is_script(path):
                digests[word] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return digests


def _words(command: object) -> list[str]:
    if isinstance(command, list):
        return list(map(str, command))
    quoted = [text for _, text in re.findall(r"""(["'])(.*?)\1""", str(command))]
    return quoted + re.findall(r"""[^\s;&|<>()"']+""", str(command))


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in _ENDINGS or file.read(2) == b"#!"
